"""How strongly counts speak for or against a rule."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fourfold import Confusion
from fourfold._types import Array
from fourfold.accumulators.interface import Parts
from fourfold.metrics.formulas import Counts, averaged
from fourfold.metrics.intervals import z_score
from fourfold.monitor.alerts.rules import Rule
from fourfold.monitor.shares import class_counts, trials

OVERALL = ()
"""Stands for all the slices together. No slice has this key."""
_FEWEST_ROWS = 30  # Below this, an interval is no guide to the tails.


def share_evidence(successes: float, trials: float, limit: float) -> float:
    """The log-likelihood ratio of a share against `limit`.

    By Chernoff's bound, a true share of `limit` reaches `x` on one side with a chance below exp(-x), however
    few the trials. A normal approximation would raise alarms over two misses in a tiny slice.
    """
    sides = ((successes, limit), (trials - successes, 1 - limit))
    return sum(count * math.log(count / (trials * share)) for count, share in sides if count)


class Evidence:
    """A rule's metric over one span, in every slice or else overall."""

    def __init__(self, rule: Rule, parts: Parts, sliced: bool) -> None:
        self._rule, self._parts = rule, parts
        self._keys: list[Any] = parts.keys if sliced else [OVERALL]
        self._places = {key: at for at, key in enumerate(self._keys)}

    @cached_property
    def _counts(self) -> Counts | None:
        return class_counts(self._parts, self._rule.metric, self._rule.positive)

    @cached_property
    def _trials(self) -> "Array | None":
        return trials(self._parts, self._rule.metric, self._counts)

    @cached_property
    def _values(self) -> Array:
        if self._keys == [OVERALL] and self._rule.metric.definition.basis == "ranking":
            # Unlike `values`, this warns if binning leaves the metric uncertain.
            return np.array([*self._parts.part(0).compute(self._rule.name).values()])
        if not self._rule.assumes_positive or self._counts is None:
            return self._parts.values(self._rule.name)
        one_class = Counts(*(count[:, None] for count in self._counts))
        with np.errstate(all="ignore"):
            return np.asarray(averaged(self._rule.metric.apply, one_class, "binary", None))

    def past_limit(self) -> set[Any]:
        return {self._keys[at] for at in np.flatnonzero(self._rule.holds(self._values)).tolist()}

    def value(self, key: Any) -> float:
        return float(self._values[self._places[key]]) if key in self._places else math.nan

    def rows(self, key: Any) -> int:
        return int(self._parts.counts[self._places[key]]) if key in self._places else 0

    def lacks_binary_labels(self) -> bool:
        """Whether there are rows, but the rule's assumed positive class and its opposites never occur."""
        if not self._rule.assumes_positive or not self._parts.counts.any():
            return False
        for number in (1, 0, -1):
            label = str(number) if isinstance(self._rule.positive, str) else number
            counts = class_counts(self._parts, self._rule.metric, label)
            if counts is None or (counts.tp + counts.fp + counts.fn).any():
                return False
        return True

    def strength(self, key: Any) -> float:
        """A log-likelihood ratio: above 0 if the rule seems to hold, and below if not."""
        if math.isnan(value := self.value(key)):
            return 0.0
        at, limit = self._places[key], self._rule.limit
        if self._trials is not None:
            rows = float(self._trials[at])
            strength = share_evidence(round(value * rows), rows, limit)
        elif self._parts.counts[at] < _FEWEST_ROWS:
            strength = 0.0
        else:  # The standard error on the limit's side, from the interval.
            error = abs(self._interval(at)[value < limit] - value) / z_score(0.95)
            strength = ((value - limit) / error) ** 2 / 2 if error > 0 else 0.0
        return strength if self._rule.holds(value) else -strength

    def _interval(self, at: int) -> tuple[float, float]:
        if self._counts is None:
            return self._parts.part(at).interval(self._rule.name)
        tp, fp, fn, tn = (count[at] for count in self._counts)
        name = self._rule.name.partition("[")[0].removesuffix("_micro")  # The class is now the positive one.
        return Confusion.from_matrix(np.array([[tn, fp], [fn, tp]])).interval(name)
