"""`MultiLabel`: rows that have any number of labels each."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np

from fourfold._errors import InputError, show
from fourfold._types import Array, Label, Traits
from fourfold.accumulators.base import Commit, Leaf
from fourfold.accumulators.label_counts import LabelCounts
from fourfold.accumulators.methods import PerClassMethods, per_class
from fourfold.accumulators.reading import formula_of
from fourfold.inputs import reduce
from fourfold.inputs.batch import CHUNK_ROWS, Batch
from fourfold.inputs.indicators import as_event, flags, indicator_rules, read_indicators, sift_cells
from fourfold.inputs.labels.rules import label_list, threshold_setting
from fourfold.inputs.labels.vocabulary import as_array, as_label
from fourfold.inputs.rows import Rows
from fourfold.kernels.threads import share_out
from fourfold.metrics import intervals
from fourfold.metrics.formulas import Counts, averaged
from fourfold.metrics.lists import LABEL_SETS, OVERALL, PER_CLASS
from fourfold.metrics.names import Metric
from fourfold.state.format import State, require

_CHUNK_CELLS = 1 << 17  # A chunk is read several times over, so it should stay in the cache.
_WHOLE_ROWS = ("subset_accuracy", "accuracy", "error_rate")


class MultiLabel(PerClassMethods, Leaf, stored_as="MultiLabel"):
    """Counts rows that have a set of true labels and a set of predicted ones.

    Rows that are a `set` or `frozenset` name their labels. Anything else is a matrix of zeros and ones with
    a column for each label. Averages cover every label, and `average="samples"` averages over the rows.

    Args:
        labels: A sequence of labels, or their number.
        threshold: Read `y_pred` as a score for each label, predicted from this value up.
        ignore: A value of `y_true` that leaves its cell out, such as -1 for "not annotated".
        missing: "raise", or "skip" to drop rows with NaN or null and count them in `skipped`.

    >>> import fourfold as ff
    >>> tags = ff.MultiLabel(["cat", "dog"]).update([{"cat"}, {"cat", "dog"}], [{"cat"}, {"cat"}])
    >>> tags.recall("samples"), tags.recall("macro"), tags.hamming_loss()
    (0.75, 0.5, 0.25)
    """

    _multilabel = True

    def __init__(
        self,
        labels: int | Iterable[Any],
        *,
        threshold: float | None = None,
        ignore: Any = None,
        missing: Literal["raise", "skip"] = "raise",
    ) -> None:
        self._rules = indicator_rules(labels, ignore, missing)
        if self._rules.declared is None:
            raise InputError("MultiLabel needs labels: a sequence of them, or their number")
        self._vocabulary, self._ignore = self._rules.declared, self._rules.ignore
        self._threshold = None if threshold is None else threshold_setting(threshold)
        super().__init__(self._rules.traits)

    # Counting.

    def _read(self, y_true: Any, y_pred: Any, weight: Any, mask: Any, class_axis: Any, **keys: Any) -> Batch:
        if keys:
            return super()._read(y_true, y_pred, weight, mask, class_axis, **keys)  # It refuses them.
        scores = self._threshold is not None
        return read_indicators(y_true, y_pred, weight, mask, class_axis, self._rules, scores=scores)

    def _as_batch(self, y_true: Any, y_pred: Any, keys: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        return as_event(y_true, "y_true"), as_event(y_pred, "y_pred"), keys

    def _add_one(self, y_true: Any, y_pred: Any, weight: Any, keys: dict[str, Any], traits: Traits) -> bool:
        if keys or weight is not None or self._threshold is not None:
            return False
        cells = np.zeros((2, 1, self._vocabulary.size), bool)
        for side, members in enumerate((y_true, y_pred)):
            if not isinstance(members, set | frozenset):
                return False
            for label in map(as_label, members):
                if label is None or (code := self._vocabulary.code(label)) < 0:
                    return False
                cells[side, 0, code] = True
        self._counts.add_cells(cells[0], cells[1], None, None)
        self._count += 1
        return True

    def _prepare(self, batch: Batch, traits: Traits) -> Commit:
        size = self._vocabulary.size

        def fill(start: int, stop: int) -> tuple[LabelCounts, int, int]:
            counts, count, skipped = LabelCounts(size), 0, 0
            for rows in batch.chunks(start, stop, min(_CHUNK_CELLS // size, CHUNK_ROWS)):
                skipped += self._count_chunk(rows, counts)
                count += rows.size
            return counts, count, skipped

        shares = share_out(fill, batch.size, size)

        def commit() -> None:
            for share in shares:
                self._absorb(*share)

        return commit

    def _count_chunk(self, rows: Rows, counts: LabelCounts) -> int:
        """Leave in `rows` those that were counted, and return the number skipped."""
        threshold = self._threshold
        if threshold is not None and type(rows.pred.values) is not np.ndarray:
            rows.pred, threshold = reduce.passes_on_device(rows.pred.values, threshold), None
        truth, live, skipped = sift_cells(rows, self._rules)
        if rows.size:
            if threshold is None:
                pred = flags(rows, "y_pred", rows.pred, "For scores set threshold=")
            else:
                pred = np.ascontiguousarray(reduce.passes(rows.numbers("y_pred", rows.pred), threshold))
            counts.add_cells(truth, pred, live, rows.weights())
        return skipped

    def _prepare_merge(self, other: Self) -> Commit:
        return lambda: self._absorb(other._counts, other._count, other._skipped)

    def _absorb(self, counts: LabelCounts, count: int, skipped: int) -> None:
        self._counts.merge(counts)
        self._count += count
        self._skipped += skipped

    def _clear(self) -> None:
        self._counts = LabelCounts(self._vocabulary.size)

    def _scale(self, factor: float) -> None:
        self._counts = self._counts.scaled(factor)

    # Reading.

    @property
    def labels(self) -> tuple[Label, ...]:
        """The labels, in the order of the columns."""
        return tuple(self._vocabulary.labels.tolist())

    def counts(self) -> Counts:
        """The named tuple `(tp, fp, fn, tn)` of per-label arrays, in the order of `labels`."""
        with self._lock:
            return Counts(*self._counts.by_label.copy())

    def subset_accuracy(self, *, zero_division: float | None = None) -> float:
        """The share of rows in which every label is right."""
        return self.compute("subset_accuracy", zero_division=zero_division)["subset_accuracy"]

    def hamming_loss(self, *, zero_division: float | None = None) -> float:
        """The share of all cells that are wrong."""
        return self.compute("hamming_loss", zero_division=zero_division)["hamming_loss"]

    # With an average, these take each label as a problem of two classes.
    accuracy = per_class("accuracy", "Without an average, subset accuracy, as in scikit-learn.")
    error_rate = per_class("error_rate", "Without an average, the share of rows with some label wrong.")
    balanced_accuracy = per_class("balanced_accuracy", "Each label's balanced accuracy; by default the mean.")
    mcc = per_class("mcc", "Each label's Matthews correlation; by default the mean.")
    kappa = per_class("kappa", "Each label's Cohen's kappa; by default the mean.")

    def _default_names(self) -> tuple[str, ...]:
        return ("accuracy", "hamming_loss", "precision_macro", "recall_macro", "f1_macro")

    def _compute(self, metrics: Sequence[Metric], fill: float | None) -> list[float]:
        return [self._per_class(metric, None, fill) for metric in metrics]

    def _per_class(self, metric: Metric, labels: Iterable[Any] | None, fill: float | None) -> Any:
        formula, average = _resolve(metric)
        with self._lock, np.errstate(all="ignore"):
            if average == "samples":
                if labels is not None:
                    raise InputError(
                        'labels= cannot go with a mean over rows, such as average="samples": rows are '
                        'counted over all the labels. Choose "micro", "macro", "weighted" or None'
                    )
                by_row, totals = self._counts.histogram()
                return float(averaged(formula, Counts(*by_row.T.astype(float)), "weighted", fill, totals))
            counts = self._counts.by_label[:, self._codes(labels)].astype(float)
            if fill is None and average is not None and not counts.any():
                return math.nan
            values = averaged(formula, Counts(*counts), average, fill)
            return values if average is None else float(values)

    def _codes(self, labels: Iterable[Any] | None) -> "Array | slice":
        if labels is None:
            return slice(None)
        listed = label_list(labels)
        codes = self._vocabulary.find(as_array(listed))
        if codes.min() < 0:
            stranger = show(listed[codes.argmin()])
            raise InputError(f"labels= has {stranger}, which is not among {self._rules.describe()}")
        return codes

    def _interval(self, metric: Metric, level: float) -> tuple[float, float]:
        formula, average = _resolve(metric)
        if self._counts.weighted:
            raise intervals.unsupported("intervals assume unweighted rows, and these counts are weighted")
        if average not in ("micro", "samples"):
            raise intervals.unsupported(
                f"a {average} average needs joint counts of the labels. Choose a micro or samples average"
            )
        estimate = self._per_class(metric, None, None)
        if metric.name in _WHOLE_ROWS and metric.average == "binary" and self._count:
            return intervals.wilson(round(estimate * self._count), self._count, level)
        # Whole rows are resampled, since their labels are not independent. Four imagined half rows, one of
        # each outcome, keep the interval from having no width.
        by_row, totals = self._counts.histogram()
        imagined = np.eye(4) + np.array([0, 0, 0, self._vocabulary.size - 1])
        by_row, totals = np.concatenate([by_row, imagined]), np.append(totals, [0.5] * 4)

        def statistic(draws: Array) -> Any:
            if average == "micro":
                return formula(Counts(*(draws @ by_row).T))
            return averaged(formula, Counts(*by_row.T), "weighted", None, draws)

        with np.errstate(all="ignore"):
            return intervals.resampled(statistic, totals, estimate, level)

    # Saving.

    def _settings(self) -> dict[str, Any]:
        settings = self._rules.settings() | {"threshold": self._threshold}
        del settings["positive"]
        return settings

    def _nbytes(self) -> int:
        return self._counts.nbytes + self._vocabulary.nbytes

    def _dump(self) -> State:
        by_row, totals = self._counts.histogram()
        arrays = {"counts": self._counts.by_label.copy(), "outcomes": by_row, "rows": totals}
        return State({"count": self._count, "skipped": self._skipped}, arrays)

    def _restore(self, state: State) -> None:
        self._count, self._skipped = state.natural("count"), state.natural("skipped")
        size = self._vocabulary.size
        by_label, totals = state.counts("counts", 4, size), state.counts("rows", None)
        by_row = state.array("outcomes", "i", len(totals), 4)
        cells = by_row.sum(1)
        fits = ((by_row >= 0) & (by_row <= size)).all() and ((cells > 0) & (cells <= size)).all()
        require(bool(fits), "a row's outcomes do not fit its labels")
        require(by_label.dtype == totals.dtype, "it is weighted only in part")
        if totals.dtype.kind == "f":
            consistent = np.allclose(totals @ by_row, by_label.sum(1), 1e-6, 1e-290)
        else:
            exact, rows = by_label.astype(object), totals.astype(object)
            consistent = (rows @ by_row.astype(object) == exact.sum(1)).all()
            consistent = consistent and exact.sum(0).max() <= rows.sum() == self._count
        require(bool(consistent), "its counts do not add up to its rows")
        self._counts.add(by_label, by_row, totals)
        require(np.array_equal(self._counts.histogram()[0], by_row), "its outcomes are out of order")


def _resolve(metric: Metric) -> tuple[Callable[[Counts], Array], str | None]:
    """A metric as a formula of counts, and the average to take of it."""
    name, average = metric.name, metric.average
    if name in LABEL_SETS and average != "binary":
        raise InputError(f"{name} covers all the labels and takes no average. Drop _{average}")
    if name in _WHOLE_ROWS and average == "binary":
        return lambda c: 1.0 * ((c.fp + c.fn > 0) == (name == "error_rate")), "samples"
    if name == "hamming_loss":
        name, average = "error_rate", "micro"
    if name in OVERALL:
        return lambda c: OVERALL[name](_both_classes(c)), "macro" if average == "binary" else average
    if name not in PER_CLASS:
        raise InputError(f"{name} does not follow from a MultiLabel's counts. It needs scores")
    if average == "binary":
        raise InputError(
            'there is no positive class, so choose average="micro", "macro", "weighted", "samples" or None '
            '(in a name, as in "recall_macro")'
        )
    return formula_of(metric), average


def _both_classes(c: Counts) -> Counts:
    """Add an axis over the two classes, "has the label" and "lacks it"."""
    return Counts(*(np.stack(pair, -1) for pair in zip(c, c[::-1], strict=True)))
