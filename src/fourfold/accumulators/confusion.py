"""`Confusion`: the matrix, and every metric that follows from it."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np

from fourfold._errors import InputError, show
from fourfold._types import Array, Label
from fourfold.accumulators.methods import PerClassMethods
from fourfold.accumulators.pair_counter import PairCounter
from fourfold.accumulators.reading import Reading
from fourfold.accumulators.table import AUTO_MATRIX
from fourfold.inputs.containers.adapters import as_column
from fourfold.inputs.containers.tensors import to_numpy
from fourfold.inputs.labels.rules import label_setting
from fourfold.metrics.formulas import Counts, fill_setting
from fourfold.metrics.intervals import unsupported
from fourfold.metrics.names import Metric


class Confusion(PerClassMethods, PairCounter, stored_as="Confusion"):
    """Counts rows that have one true and one predicted class.

    Args:
        labels: A sequence of labels, or a number of classes. Without it they are discovered.
        positive: The class of the binary metrics. It is 1 if the labels lie within {0, 1} or {-1, 1}.
        threshold: Read `y_pred` as binary scores, positive from this value up. The table is then 2×2
            over (0, 1): the rest, and the positive class.
        ignore: A true label whose rows are dropped, such as -100.
        top_k: The values of k to count top-k accuracy for.
        matrix: Whether to keep the whole matrix or three counts a class. "auto" keeps it up to 2,048 classes.
        missing: "raise", or "skip" to drop rows with NaN or null and count them in `skipped`.

    >>> import fourfold as ff
    >>> cm = ff.Confusion().update([1, 1, 0, 0], [1, 0, 0, 0])
    >>> cm.precision(), cm.recall()
    (1.0, 0.5)
    """

    @classmethod
    def from_matrix(cls, m: Any, labels: Iterable[Any] | None = None, positive: Any = None) -> Self:
        """Start from a square table with truth in rows. A table with fractions is taken as weights.

        >>> Confusion.from_matrix([[35, 10], [15, 40]]).precision()
        0.8
        """
        if hasattr(m, "iloc") and m.ndim == 2 and not hasattr(m.index, "step"):  # pandas' crosstab, say.
            if list(m.index) != list(m.columns):
                raise InputError(
                    "m has other labels on its rows than on its columns. Reindex both to one list"
                )
            labels = m.index if labels is None else labels
        column = as_column(m, "m")
        cells = to_numpy(column.values)
        if cells.ndim != 2 or cells.shape[0] != cells.shape[1] or not cells.size:
            raise InputError(f"m has shape {cells.shape}. Pass a square table")
        numeric = column.names is None and cells.dtype.kind in "biuf" and column.missing() is None
        if not numeric or cells.min() < 0 or not cells.sum(dtype=np.float64) < 2**62:
            raise InputError("m must hold counts: numbers that are not negative and sum to less than 2**62")
        size = len(cells)
        new = cls(size if labels is None else labels, positive=positive, matrix=size > AUTO_MATRIX or "auto")
        if new._vocabulary.size != size:
            raise InputError(
                f"m has {size} classes, but labels has {new._vocabulary.size}. Give one for each row"
            )
        cells = cells.astype(np.float64 if (cells % 1).any() else np.int64)
        return new._fill(cells, round(cells.sum().item()))

    @property
    def labels(self) -> tuple[Label, ...]:
        """The classes, in the order of the matrix: as declared, or sorted."""
        with self._lock:
            return tuple(self._vocabulary.labels[self._order()].tolist())

    @property
    def positive(self) -> Label | None:
        """The class that the binary metrics are about, if there is one."""
        with self._lock:
            return self._rules.positive_among(self._vocabulary)

    def matrix(self, normalize: Literal["true", "pred", "all"] | None = None) -> Array:
        """The matrix, with truth in rows. `normalize` divides by the sums of rows, of columns, or of all."""
        if normalize not in (None, "true", "pred", "all"):
            raise InputError(f'normalize must be "true", "pred", "all" or None; got {show(normalize)}')
        with self._lock:
            if not self._table.joint:
                raise InputError(
                    f"this needs the matrix, which is not kept with matrix=False or above {AUTO_MATRIX:,} "
                    "classes. Count with matrix=True"
                )
            cells = self._ordered_matrix()
        if normalize is None:
            return cells
        sums = cells.sum({"true": 1, "pred": 0, "all": None}[normalize], keepdims=True)
        return np.asarray(cells / np.where(sums > 0, sums, 1))

    def counts(self) -> Counts:
        """The named tuple `(tp, fp, fn, tn)` of per-class arrays, in the order of `labels`."""
        with self._lock:
            return Counts(*(count[self._order()] for count in self._table.counts(self._vocabulary.size)))

    def _cell(self, which: int) -> int | float:
        with self._lock:
            positive = self._positive_in_table()
            if positive is None:
                raise InputError("tp, fp, fn and tn need a positive class. Set positive=, or use counts()")
            counts, code = self._table.counts(self._vocabulary.size), self._vocabulary.code(positive)
            cell = counts[which][code] if code >= 0 else (counts.tp + counts.fn).sum() * (which == 3)
            return cell.item()  # type: ignore[no-any-return]

    tp = property(lambda self: self._cell(0), doc="True positives of the positive class.")
    fp = property(lambda self: self._cell(1), doc="False positives of the positive class.")
    fn = property(lambda self: self._cell(2), doc="False negatives of the positive class.")
    tn = property(lambda self: self._cell(3), doc="True negatives of the positive class.")

    def accuracy(self, *, zero_division: float | None = None) -> float:
        """The share of rows that are predicted rightly."""
        return self._whole(Metric("accuracy"), zero_division)

    def error_rate(self, *, zero_division: float | None = None) -> float:
        """The share of rows that are predicted wrongly."""
        return self._whole(Metric("error_rate"), zero_division)

    def balanced_accuracy(self, *, zero_division: float | None = None) -> float:
        """The mean recall of the classes that occur in the truth."""
        return self._whole(Metric("balanced_accuracy"), zero_division)

    def mcc(self, *, zero_division: float | None = None) -> float:
        """Matthews' correlation of truth and prediction, from -1 to 1; NaN if either is constant."""
        return self._whole(Metric("mcc"), zero_division)

    def kappa(
        self, weights: Literal["linear", "quadratic"] | None = None, *, zero_division: float | None = None
    ) -> float:
        """Cohen's kappa: agreement beyond chance. `weights` charge an error by its distance in `labels`."""
        if weights not in (None, "linear", "quadratic"):
            raise InputError(f'weights must be None, "linear" or "quadratic"; got {show(weights)}')
        return self._whole(Metric("kappa", option=weights), zero_division)

    def top_k_accuracy(self, k: int, *, zero_division: float | None = None) -> float:
        """The share of rows whose truth is among the `k` best scores. `k` is 1 or was given in `top_k`."""
        return self._whole(Metric("top_k_accuracy", option=label_setting(k, "k")), zero_division)

    def _whole(self, metric: Metric, zero_division: float | None) -> float:
        return float(self._per_class(metric, None, fill_setting(zero_division)))

    @np.errstate(all="ignore")
    def _per_class(self, metric: Metric, labels: Iterable[Any] | None, fill: float | None) -> Any:
        with self._lock:
            return self._reading().value(metric, fill, labels)

    @np.errstate(all="ignore")
    def _compute(self, metrics: Sequence[Metric], fill: float | None) -> list[float]:
        value = self._reading().value
        return [value(metric, fill) for metric in metrics]

    @np.errstate(all="ignore")
    def _interval(self, metric: Metric, level: float) -> tuple[float, float]:
        if self._table.weighted:
            raise unsupported("intervals assume unweighted rows, and these counts are weighted")
        return self._reading().interval(metric, level)

    def _default_names(self) -> tuple[str, ...]:
        binary = ("precision", "recall", "specificity", "f1") if self.positive is not None else ()
        top_k = (f"top{k}_accuracy" for k in self._top_k)
        return ("accuracy", *top_k, *binary, "precision_macro", "recall_macro", "f1_macro")

    def _reading(self) -> Reading:
        ignore = self._ignore if self._threshold is None else None
        order = self._order() if self._fixed is None and self._vocabulary.first is None else None
        hits = dict(zip(self._top_k, self._hits.tolist(), strict=True)) if self._top_k else {}
        return Reading(
            self._table, self._vocabulary, order, self.matrix, self._positive_in_table(), ignore, hits
        )

    def _positive_in_table(self) -> Label | None:
        return self._rules.positive_among(self._vocabulary) if self._threshold is None else 1
