"""The change in a metric between two samples: its interval, and the test of there being none."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fourfold.metrics import jackknife, student
from fourfold.metrics.intervals import UNDEFINED, z_score
from fourfold.metrics.jackknife import Replicates

Ends = Callable[[float], tuple[float, float]]
"""An interval, given its level."""


class Paired(NamedTuple):
    change: float
    error: float
    freedom: int

    def interval(self, level: float) -> tuple[float, float]:
        half = student.t_score(level, self.freedom) * self.error
        return self.change - half, self.change + half

    def p_value(self) -> float:
        return student.two_sided(self.change / self.error, self.freedom)


def paired(before: Replicates, after: Replicates, counted: bool) -> Paired:
    """Leave each fold out of both. A metric is `counted` if a row is right or wrong, with nothing between.

    A few rows that differ, all one way, then look surer than they are, so the variance of one more is added.
    """
    if math.isnan(change := after.estimate - before.estimate):
        return Paired(math.nan, math.nan, 1)
    freedom, folds = min(before.freedom(), after.freedom()), np.union1d(before.folds, after.folds)
    size = max(abs(before.estimate), abs(after.estimate))
    spread = jackknife.variance(after.over(folds) - before.over(folds), size)
    if counted or not spread:
        spread += min(before.trials, after.trials) ** -2
    return Paired(change, math.sqrt(spread), freedom)


class Independent(NamedTuple):
    """Newcombe's method: the distances to the ends of each sample's own interval are added in squares."""

    before: float
    after: float
    ends_before: Ends
    ends_after: Ends

    def interval(self, level: float) -> tuple[float, float]:
        if math.isnan(change := self.after - self.before):
            return UNDEFINED
        (a_low, a_high), (b_low, b_high) = self.ends_before(level), self.ends_after(level)
        return (
            change - math.hypot(self.after - b_low, a_high - self.before),
            change + math.hypot(b_high - self.after, self.before - a_low),
        )

    def p_value(self) -> float:
        """The standard error is read off the 95% interval, on the side that faces 0."""
        change = self.after - self.before
        reach = abs(self.interval(0.95)[change < 0] - change)
        if not change or not reach:
            return float(not change)
        return math.erfc(abs(change) / reach * z_score(0.95) / math.sqrt(2))
