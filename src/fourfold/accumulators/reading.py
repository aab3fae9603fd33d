"""Metrics and intervals from one moment of a `Confusion`."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fourfold._errors import InputError, show
from fourfold._types import Array, Label
from fourfold.accumulators.table import Table
from fourfold.inputs.labels.rules import label_list
from fourfold.inputs.labels.vocabulary import Vocabulary, as_array, kind_of
from fourfold.metrics import intervals
from fourfold.metrics.formulas import Counts, averaged, complete, weighted_kappa
from fourfold.metrics.lists import LABEL_SETS, OVERALL, PER_CLASS, PROPORTIONS, ROW_SHARES
from fourfold.metrics.names import Metric

_ACCURACY = Metric("accuracy")


def formula_of(metric: Metric) -> Callable[[Counts], Array]:
    formula = PER_CLASS[metric.name]
    return formula if metric.option is None else lambda counts: formula(counts, metric.option)


class Reading:
    """Use it under the accumulator's lock. Its arrays follow `labels`, so no sum depends on arrival."""

    __slots__ = ("counts", "covered", "hits", "matrix", "places", "positive", "total", "usual", "vocabulary")

    def __init__(
        self,
        table: Table,
        vocabulary: Vocabulary,
        order: "Array | None",
        matrix: Callable[[], Array],
        positive: Label | None,
        ignore: Label | None,
        hits: dict[int, float],
    ) -> None:
        """`order` lists the codes in the order of `labels`, where that is not their own."""
        self.vocabulary, self.matrix, self.positive, self.hits = vocabulary, matrix, positive, hits
        self.counts, self.total, self.covered = table.summary(vocabulary.size)
        self.places = None
        if order is not None:
            self.counts, self.covered = Counts(*(count[order] for count in self.counts)), self.covered[order]
            self.places = np.append(np.argsort(order), -1)
        if ignore is not None and (place := self._place(vocabulary.code(ignore))) >= 0:
            self.covered[place] = 0
        self.usual = self.counts
        """The counts of the classes that an average covers: those not zero in `covered`."""
        if np.count_nonzero(self.covered) < vocabulary.size:
            self.usual = Counts(*(count[self.covered > 0] for count in self.counts))

    def _place(self, codes: Any) -> Any:
        return codes if self.places is None else self.places[codes]

    def value(self, metric: Metric, fill: float | None, labels: Iterable[Any] | None = None) -> Any:
        name, average, option = metric
        formula = PER_CLASS.get(name)
        if formula is None:
            value = float(self._overall(metric))
            return fill if fill is not None and value != value else value
        if average == "macro" and labels is None and 0 < len(self.usual.tp) <= 256:
            # Read on every training step, so spare it the dozen NumPy calls that undefined values need.
            values = (formula(self.usual) if option is None else formula(self.usual, option)).tolist()
            if math.isfinite(total := math.fsum(values)):
                return total / len(values)
        counts = self._select(metric, labels)
        if fill is None and average is not None and not self.total:
            return math.nan
        values = averaged(formula_of(metric), counts, average, fill)
        return values if average is None else float(values)

    def _overall(self, metric: Metric) -> Any:
        if metric.name == "top_k_accuracy" or metric == _ACCURACY:
            hits = self._top_k(1 if metric.name == "accuracy" else metric.option)
            return hits / self.total if self.total else math.nan
        if metric.name not in OVERALL:
            owner = "MultiLabel" if metric.name in LABEL_SETS else "Scores"
            raise InputError(f"{metric.name} does not follow from a Confusion's counts. Count with {owner}")
        if metric.average != "binary":
            raise InputError(
                f"{metric.name} covers all the classes and takes no average. Drop _{metric.average}"
            )
        if metric.option is None:
            return OVERALL[metric.name](self.counts)
        return weighted_kappa(self.counts, *self._cells(), metric.option)

    def _top_k(self, k: int) -> Any:
        if k == 1:
            return min(sum(self.counts.tp.tolist()), self.total)
        if k not in self.hits:
            raise InputError(f"top-{k} accuracy was not counted. Create the accumulator with top_k=({k},)")
        return min(self.hits[k], self.total)

    def _cells(self) -> tuple[Array, Array, Array]:
        matrix = self.matrix()
        rows, columns = np.nonzero(matrix)
        return rows, columns, matrix[rows, columns].astype(np.float64)

    def _select(self, metric: Metric, labels: Iterable[Any] | None) -> Counts:
        """The counts of the classes that a metric is about."""
        if metric.average == "samples":
            raise InputError('average="samples" is for MultiLabel. Choose "micro", "macro" or "weighted"')
        if metric.average == "binary":
            if self.positive is None:
                raise InputError(
                    'there is no positive class, so choose average="micro", "macro", "weighted" or None '
                    '(in a name, as in "recall_macro"), or create the accumulator with positive='
                )
            if labels is not None and self.positive not in label_list(labels):
                raise InputError('labels= leaves out the positive class. Choose average="macro", or None')
            codes = np.array([self.vocabulary.code(self.positive)])
        elif labels is not None:
            listed = label_list(labels)
            if self.vocabulary.size and kind_of(listed[0]) != (kind := kind_of(self.vocabulary.labels[0])):
                raise InputError(f"labels= has {show(listed[0])}, but the labels are {kind}")
            codes = self.vocabulary.find(as_array(listed))
        else:
            return self.counts if metric.average is None else self.usual
        # Code -1, a label never seen, picks the appended class, for which every row is a true negative.
        unseen = (0, 0, 0, self.total)
        return Counts(
            *(
                np.append(count, extra)[self._place(codes)]
                for count, extra in zip(self.counts, unseen, strict=True)
            )
        )

    def interval(self, metric: Metric, level: float) -> tuple[float, float]:
        estimate = self.value(metric, None)
        if math.isnan(estimate):
            return intervals.UNDEFINED
        if metric.name in ROW_SHARES:
            return intervals.wilson(round(estimate * self.total), self.total, level)
        # Pooled over classes, only these count each row once, as Wilson's interval assumes.
        once = metric.average == "micro" and metric.name in ("precision", "recall", "fdr", "fnr")
        if metric.name in PROPORTIONS and (metric.average == "binary" or once):
            successes, trials = PROPORTIONS[metric.name](self._select(metric, None))
            return intervals.wilson(float(successes.sum()), float(trials.sum()), level)
        if metric.name in PER_CLASS and metric.average == "binary":
            return binary_interval(metric, self._select(metric, None), estimate, level)
        return self._resample_matrix(metric, estimate, level)

    def _resample_matrix(self, metric: Metric, estimate: float, level: float) -> tuple[float, float]:
        c = self.counts
        covered = c.tp + c.fn > 0 if metric.name == "balanced_accuracy" else self.covered > 0
        classes, size = np.flatnonzero(covered), len(covered)
        if len(classes) == 1:  # An imagined error needs another class to go to.
            classes, covered, size = np.append(classes, size), np.append(covered, False), size + 1
        rows, columns, cells = intervals.smoothed(*self._cells(), classes)
        right = rows == columns
        if metric.name == "balanced_accuracy":
            metric = Metric("recall", "macro")

        def statistic(draws: Array) -> Any:
            wrong = draws[:, ~right]
            counts = complete(
                intervals.sum_by(draws[:, right], rows[right], size),
                intervals.sum_by(wrong, columns[~right], size),
                intervals.sum_by(wrong, rows[~right], size),
            )
            if metric.name in PER_CLASS:
                return averaged(
                    formula_of(metric), Counts(*(n[:, covered] for n in counts)), metric.average, None
                )
            if metric.option is None:
                return OVERALL[metric.name](counts)
            return weighted_kappa(counts, rows, columns, draws, metric.option)

        is_mean = metric.average in ("macro", "weighted") and not metric.name.endswith("ratio")
        return intervals.resampled(
            statistic, cells, estimate, level, unbias=metric.definition.range if is_mean else None
        )


def binary_interval(metric: Metric, counts: Counts, estimate: float, level: float) -> tuple[float, float]:
    """Resample one class's fourfold table, with half a row added to each cell."""
    formula = formula_of(metric)
    return intervals.resampled(
        lambda draws: formula(Counts(*draws.T)), np.ravel(counts) + 0.5, estimate, level
    )
