"""The same few metrics for each slice, or for each stretch of time."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.accumulators.base import Accumulator
from fourfold.metrics.formulas import PROPORTIONS, Counts
from fourfold.metrics.intervals import wilson
from fourfold.metrics.names import parse
from fourfold.reporting import evidence
from fourfold.reporting.classifier import LEVEL, Classifier, Estimate


class Breakdown:
    """Parts go by their position in `keys`."""

    def __init__(self, whole: Classifier, parts: Mapping[Any, Accumulator], names: Sequence[str]) -> None:
        self.keys, self._parts, self._named = list(parts), list(parts.values()), bool(names)
        self._weighted, self._has_positive = whole.weighted, whole.target is not None
        ranked = ("roc_auc",) if whole.scores is not None and self._has_positive else ()
        if whole.binary:
            # Unlike precision and accuracy, these do not move with a part's mix of classes.
            self.tested = ("recall", "specificity", *ranked)
            usual = ("recall", "specificity", "precision", "accuracy", *ranked)
        else:
            self.tested = ("accuracy", "recall") if self._has_positive else ("accuracy",)
            usual = (*self.tested, "f1_micro" if whole.multilabel else "f1_macro")
        self.names = tuple(names or usual)
        needed = list(dict.fromkeys([*self.names, *self.tested]))
        measured = np.array([self._measure(part, needed) for part in self._parts]).reshape(-1, len(needed), 2)
        self.values: dict[str, Array] = dict(zip(needed, measured[:, :, 0].T, strict=True))
        self.trials: dict[str, Array] = dict(zip(needed, measured[:, :, 1].T, strict=True))
        """The rows that a value is a share of, or 0 if it is no share."""
        self.counts = [part.count for part in self._parts]

    def _measure(self, acc: Accumulator, names: list[str]) -> list[tuple[float, float]]:
        part = Classifier(acc)
        if not part.count:
            return [(math.nan, 0)] * len(names)
        shares: dict[str, Any] = {}
        if not part.multilabel:
            shares["accuracy"] = part.counts.tp.sum(), part.support.sum()
        if self._has_positive:
            table = Counts(**part.outcomes)  # type: ignore[arg-type]
            shares |= {name: PROPORTIONS[name](table) for name in names if name in PROPORTIONS}
        found = {name: (hits / rows if rows else math.nan, rows) for name, (hits, rows) in shares.items()}
        for name, value in part.compute([name for name in names if name not in found]).items():
            found[name] = value, part.count if name in ("accuracy", "subset_accuracy") else 0
            if name == "roc_auc":  # It varies no more than a share of the rarer class does.
                found[name] = value, min(table.tp + table.fn, table.fp + table.tn)
        return [found[name] for name in names]

    def estimate(self, name: str, at: int, most_cells: float = 0) -> Estimate:
        """With Wilson's interval for a share. Others cost more, and are given only if `most_cells` is."""
        value, trials = self.values[name].item(at), self.trials[name].item(at)
        if self._weighted or math.isnan(value):
            return Estimate(value)
        if trials and name != "roc_auc":
            return Estimate(value, wilson(round(value * trials), trials, LEVEL))
        return Estimate(value, Classifier(self._parts[at]).interval(name, most_cells) if most_cells else None)

    def ranked(self, name: str) -> list[int]:
        """Worst first, by the best end of the interval, so that a tiny part does not lead by noise."""
        sign = 1 if parse(name).higher_is_better else -1

        def merit(at: int) -> tuple[int, float]:
            value, trials = self.values[name].item(at), self.trials[name].item(at)
            if math.isnan(value):
                return 2, 0
            if self._weighted or not trials:
                return self.counts[at] < evidence.FEW, sign * value
            return 0, max(sign * end for end in wilson(value * trials, trials, LEVEL))

        return sorted(range(len(self.keys)), key=merit)

    def sums(self, name: str) -> tuple[Array, Array]:
        """The successes and trials of each part in a tested metric. Weights are no evidence, and give none."""
        trials = self.trials[name] * (not self._weighted)
        return np.nan_to_num(self.values[name]) * trials, trials

    @cached_property
    def lagging(self) -> dict[str, list[int]]:
        """For each tested metric that has any, the parts that are clearly below the rest, worst first."""
        found = {}
        for name in self.tested:
            hits, trials = self.sums(name)
            strength = evidence.below(hits, trials, hits.sum() - hits, trials.sum() - trials)
            clear = strength > evidence.bar(len(trials) * len(self.tested))
            if clear.any():
                found[name] = [at for at in self.ranked(name) if clear[at]]
        return found

    @property
    def lead(self) -> str:
        """The metric to sort by: the first that was named, or else one in which some part lags."""
        return self.names[0] if self._named else next(iter(self.lagging), self.names[0])
