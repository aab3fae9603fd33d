"""`Confusion`: counts of (truth, prediction) pairs, and every metric that follows from them."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np

from fourfold._errors import InputError, MergeError
from fourfold._types import Array, Label, Traits
from fourfold.accumulators.base import Commit, Leaf, together
from fourfold.accumulators.methods import PerClassMethods
from fourfold.accumulators.reading import Reading
from fourfold.accumulators.table import AUTO_MATRIX, MAX_MATRIX, Table
from fourfold.accumulators.tally import MAX_DISCOVERED, Reader, Tally, tally_groups
from fourfold.inputs.adapters import as_column
from fourfold.inputs.batch import CHUNK_ROWS, CHUNK_VALUES, Batch
from fourfold.inputs.reduce import as_float32
from fourfold.inputs.rows import MAX_WEIGHT, show
from fourfold.inputs.rules import LabelRules, label_list, label_setting, threshold_setting, unboxed
from fourfold.inputs.tensors import to_numpy
from fourfold.inputs.vocabulary import Extension, Vocabulary, as_array, as_label
from fourfold.kernels.argmax import argmax
from fourfold.kernels.counting import count_pairs
from fourfold.kernels.threads import share_out
from fourfold.metrics.formulas import Counts, fill_setting
from fourfold.metrics.intervals import unsupported
from fourfold.metrics.names import Metric
from fourfold.state.format import State, require

_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)
_REMEMBERED = 4096  # Labels whose codes update_one keeps at hand.


class Confusion(PerClassMethods, Leaf, stored_as="Confusion"):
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

    _hits: Array

    def __init__(
        self,
        labels: int | Iterable[Any] | None = None,
        *,
        positive: Any = None,
        threshold: float | None = None,
        ignore: Any = None,
        top_k: int | Iterable[int] = (),
        matrix: bool | Literal["auto"] = "auto",
        missing: Literal["raise", "skip"] = "raise",
    ) -> None:
        self._rules = LabelRules(labels, positive, ignore, missing)
        self._ignore = self._rules.ignore
        self._threshold = None if threshold is None else threshold_setting(threshold)
        top_k = unboxed(top_k)
        ks = list(top_k) if isinstance(top_k, Iterable) else [top_k]
        if not all(isinstance(k, int | np.integer) and 1 <= k < 2**31 for k in ks):
            raise InputError(f"top_k must be whole numbers, 1 or more; got {show(top_k)}")
        self._top_k = tuple(sorted({int(k) for k in ks}))
        if matrix is not True and matrix is not False and matrix != "auto":
            raise InputError(f'matrix must be True, False or "auto"; got {show(matrix)}')
        self._matrix = matrix
        self._fixed = self._rules.declared
        if self._threshold is not None:
            if self._top_k:
                raise InputError("top_k= needs per-class scores, and threshold= one binary score. Drop one")
            self._rules.require_binary()
            self._fixed = Vocabulary(np.arange(2))
            self._threshold32 = as_float32(self._threshold)
        self._reader = Reader(self._rules, self._threshold, self._top_k)
        self._plain = self._reader.plain
        super().__init__(self._rules.traits)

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

    def _fill(self, cells: Array, count: int) -> Self:
        """Give an empty accumulator with fixed labels this matrix."""
        self._adopt(
            Table(np.array(cells, np.float64 if cells.dtype.kind == "f" else np.int64, order="C"), True)
        )
        self._hits = self._hits.astype(cells.dtype)
        self._count = count
        return self

    # Counting.

    def _add_quickly(self, truth: Array, pred: Array) -> bool:
        """A training step's batch, known int64 labels or float32 logits, goes straight to the kernel."""
        if (
            not self._plain
            or truth.dtype is not _INT64
            or truth.ndim != 1
            or not 0 < len(truth) <= CHUNK_ROWS
        ):
            return False
        with self._lock:
            vocabulary, table, reader = self._vocabulary, self._table, self._reader
            first = vocabulary.first
            if first is None or not table.joint or table.carry is not None:
                return False
            if pred.dtype is not _INT64 or pred.ndim != 1 or len(pred) != len(truth):
                logits = pred.dtype is _FLOAT32 and pred.shape == (len(truth), vocabulary.size)
                if not logits or first != 0 or vocabulary.size < 2 or pred.size > CHUNK_VALUES // 4:
                    return False
                pred = argmax(pred)
            counted: int = count_pairs[_INT64](
                truth, pred, first, vocabulary.size, reader.ignoring, reader.ignore, table.cells
            )
            if counted < 0:
                return False
            self._count += counted
            return True

    def update_one(self, y_true: Any, y_pred: Any, *, sample_weight: Any = None, **keys: Any) -> Self:
        if self._plain and sample_weight is None and not keys:
            with self._lock:
                try:
                    self._view[self._true_codes[y_true], self._pred_codes[y_pred]] += 1
                except (KeyError, TypeError):  # A label not met lately, or a table that has no view.
                    pass
                else:
                    self._count += 1
                    return self
        return super().update_one(y_true, y_pred, sample_weight=sample_weight, **keys)

    update_one.__doc__ = Leaf.update_one.__doc__

    def _add_one(self, y_true: Any, y_pred: Any, weight: Any, keys: dict[str, Any], traits: Traits) -> bool:
        if self._top_k or keys:
            return False
        try:
            row = self._true_codes.get(y_true)
            if row is None:
                row = self._remember(y_true, self._true_codes, traits)
            if self._threshold is None:
                column = self._pred_codes.get(y_pred)
                if column is None:
                    column = self._remember(y_pred, self._pred_codes, traits)
            elif y_pred.__class__ is np.float32 and y_pred == y_pred:
                column = 1 if float(y_pred) >= self._threshold32 else 0
            elif isinstance(y_pred, float | int) and y_pred == y_pred:
                column = 1 if y_pred >= self._threshold else 0
            else:
                return False
        except TypeError:  # Not hashable, so not a label.
            return False
        if row is None or column is None:
            return False
        if weight is None and self._view is not None:
            self._view[row, column] += 1
        elif weight is None or (
            self._table.weighted and type(weight) in (float, int) and 0 <= weight <= MAX_WEIGHT
        ):
            self._table.add_rows(
                np.array([row]), np.array([column]), None if weight is None else np.array([weight], float)
            )
        else:
            return False
        self._count += 1
        return True

    def _remember(self, value: Any, codes: dict[Label, int], traits: Traits) -> int | None:
        label = as_label(value)
        if label is None or (label == self._ignore and codes is self._true_codes):
            return None
        code = (
            self._vocabulary.code(label)
            if self._threshold is None
            else self._rules.is_positive_one(label, traits)
        )
        if code is None or code < 0:
            return None
        if len(codes) < _REMEMBERED:
            codes[label] = int(code)
        return int(code)

    def _prepare(self, batch: Batch, traits: Traits) -> Commit:
        self._reader.check_form(batch)

        def fill(start: int, stop: int) -> Tally:
            return Tally(self._reader, self._vocabulary, self._wants_matrix).fill(batch, start, stop, traits)

        tallies = share_out(fill, batch.size, batch.columns or 2)
        labels = Extension(self._vocabulary)
        fresh = [labels.encode(tally.labels.fresh.labels) for tally in tallies]
        weighted = any(tally.weighted for tally in tallies)
        table = self._table.fitted(labels.size, self._wants_matrix(labels.size, InputError), weighted)

        def commit() -> None:
            for tally, codes in zip(tallies, fresh, strict=True):
                tally.add_to(table, codes)
                self._advance(table, tally.count, tally.skipped, tally.hits)
            labels.commit()

        return commit

    def _prepare_groups(self, parts: Sequence[Self], batch: Batch, groups: Array, traits: Traits) -> Commit:
        counted = None
        labels = Extension(self._fixed or Vocabulary())
        if len(parts) > 1 and not batch.weight and not self._top_k:
            self._reader.check_form(batch)
            counted = tally_groups(self._reader, labels, batch, groups, len(parts), traits)
        if counted is None:
            return super()._prepare_groups(parts, batch, groups, traits)
        cells, skipped = counted
        labels.commit()
        counts = cells.sum((1, 2))
        # Where labels are discovered, a part discovers only its own. Per-class scores bring every column.
        seen = cells.any(1) | cells.any(2) | (bool(batch.columns) & (counts > 0))[:, None]
        complete = (seen.all(1) | (self._fixed is not None)).tolist()
        commits = []
        for i, (part, count, missing) in enumerate(
            zip(parts, counts.tolist(), skipped.tolist(), strict=True)
        ):
            vocabulary, own = labels.known, cells[i]
            if not complete[i]:
                vocabulary, own = Vocabulary(vocabulary.labels[seen[i]]), own[seen[i]][:, seen[i]]
            commits.append(part._prepare_table(vocabulary, Table(own, True), count, missing, 0))
        return together(commits)

    def _prepare_merge(self, other: Self) -> Commit:
        return self._prepare_table(other._vocabulary, other._table, other._count, other._skipped, other._hits)

    def _prepare_table(
        self, vocabulary: Vocabulary, theirs: Table, count: int, skipped: int, hits: Any
    ) -> Commit:
        labels = Extension(self._vocabulary)
        codes = labels.include(vocabulary) if self._fixed is None else None
        table = self._table.fitted(labels.size, self._wants_matrix(labels.size, MergeError), theirs.weighted)

        def commit() -> None:
            table.add(theirs, vocabulary.size, codes)
            self._advance(table, count, skipped, hits)
            labels.commit()

        return commit

    def _advance(self, table: Table, count: int, skipped: int, hits: Any) -> None:
        if table is not self._table:
            self._adopt(table)
        self._count += count
        self._skipped += skipped
        if self._top_k:
            self._hits = (self._hits + hits).astype(table.cells.dtype)

    def _adopt(self, table: Table) -> None:
        self._table = table
        # Adding to one cell through a memoryview takes a third of the time that it takes through NumPy.
        self._view: Any = table.cells.data if table.joint and not table.weighted else None

    def _wants_matrix(self, size: int, error: type[ValueError]) -> bool:
        if size > MAX_DISCOVERED and self._fixed is None:
            raise error(
                f"there are more than {MAX_DISCOVERED:,} distinct labels, so they may be identifiers. "
                "Check the columns, or declare labels="
            )
        if self._matrix is True and size > MAX_MATRIX:
            raise error(
                f'matrix=True allows {MAX_MATRIX:,} classes, and there are {size:,}. Use matrix="auto"'
            )
        return self._matrix is True or (self._matrix == "auto" and size <= AUTO_MATRIX)

    def _clear(self) -> None:
        self._vocabulary = self._fixed or Vocabulary()
        self._adopt(Table.zeros(self._vocabulary.size, self._wants_matrix(self._vocabulary.size, InputError)))
        self._hits = np.zeros(len(self._top_k), np.int64)
        self._true_codes: dict[Label, int] = {}
        self._pred_codes: dict[Label, int] = {}

    def _scale(self, factor: float) -> None:
        self._adopt(Table(self._table.cells * float(factor), self._table.joint))
        self._hits = self._hits * float(factor)

    # Reading.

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
            order = self._order()
            cells = self._table.cells.take(order, 0).take(order, 1)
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

    def _order(self) -> Array:
        if self._fixed is not None or self._vocabulary.first is not None:
            return np.arange(self._vocabulary.size)
        return np.argsort(self._vocabulary.labels)

    # Saving.

    def _settings(self) -> dict[str, Any]:
        own = {"threshold": self._threshold, "top_k": list(self._top_k), "matrix": self._matrix}
        return self._rules.settings() | own

    def _nbytes(self) -> int:
        return self._table.nbytes + self._vocabulary.nbytes

    def _dump(self) -> State:
        state = State({"count": self._count, "skipped": self._skipped}, {"hits": self._hits.copy()})
        if self._fixed is None:
            state.values["labels"] = list(self.labels)
        if self._table.joint:
            cells = self.matrix().ravel()
            occupied = np.flatnonzero(cells)
            state.arrays |= {"cells": occupied, "counts": cells[occupied]}
        else:
            state.arrays["counts"] = self._table.cells[:, self._order()]
        return state

    def _restore(self, state: State) -> None:
        self._count, self._skipped = state.natural("count"), state.natural("skipped")
        if self._fixed is None and state.values["labels"]:
            self._vocabulary.extend(as_array(label_list(state.values["labels"])))
        size = self._vocabulary.size
        joint = self._wants_matrix(size, InputError)
        counts = state.counts("counts", None) if joint else state.counts("counts", 3, size)
        self._adopt(Table.zeros(size, joint, counts.dtype))
        if joint:
            cells = state.array("cells", "i", len(counts))
            require(
                bool((np.diff(cells, prepend=-1, append=size * size) > 0).all())
                and not (cells < 0).any()
                and not (cells >= size * size).any(),
                "its cells are out of order",
            )
            self._table.cells.reshape(-1)[cells] = counts
        else:
            self._table.cells += counts
        self._hits = state.counts("hits", len(self._top_k))
        if not self._table.weighted:
            totals = [counts.tolist()] if joint else [counts[[0, side]].ravel().tolist() for side in (1, 2)]
            consistent = (
                all(sum(total) == self._count for total in totals) and (self._hits <= self._count).all()
            )
            require(bool(consistent), "its counts do not add up to its rows")
