"""The half of `Confusion` that counts, merges and saves."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np

from fourfold._errors import InputError, MergeError, show
from fourfold._types import Array, Label, Traits
from fourfold.accumulators.base import Commit, Leaf, together
from fourfold.accumulators.table import AUTO_MATRIX, MAX_MATRIX, Table
from fourfold.accumulators.tally import MAX_DISCOVERED, Reader, Tally, tally_groups
from fourfold.inputs.batch import CHUNK_ROWS, CHUNK_VALUES, Batch
from fourfold.inputs.labels.rules import LabelRules, label_list, threshold_setting, unboxed
from fourfold.inputs.labels.vocabulary import Extension, Vocabulary, as_array, as_label
from fourfold.inputs.reduce import as_float32
from fourfold.inputs.rows import MAX_WEIGHT
from fourfold.kernels.argmax import argmax
from fourfold.kernels.counting import count_pairs
from fourfold.kernels.threads import share_out
from fourfold.state.format import State, require

_INT64, _FLOATS = np.dtype(np.int64), (np.dtype(np.float32), np.dtype(np.float64))
_REMEMBERED = 4096  # Labels whose codes update_one keeps at hand.


class PairCounter(Leaf):
    """A vocabulary of labels, and a table of (truth, prediction) pairs indexed by their codes."""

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

    def _fill(self, cells: Array, count: int) -> Self:
        """Give an empty accumulator with fixed labels this matrix."""
        self._adopt(
            Table(np.array(cells, np.float64 if cells.dtype.kind == "f" else np.int64, order="C"), True)
        )
        self._hits = self._hits.astype(cells.dtype)
        self._count = count
        return self

    def _add_quickly(self, truth: Array, pred: Array) -> bool:
        """A training step's batch, of known integer labels or of logits, goes straight to the kernel."""
        if not self._plain or truth.ndim != 1 or not 0 < len(truth) <= CHUNK_ROWS:
            return False
        with self._lock:
            vocabulary, table, reader = self._vocabulary, self._table, self._reader
            first = vocabulary.first
            if first is None or self._view is None:
                return False
            if pred.ndim != 1 or len(pred) != len(truth):
                logits = pred.dtype in _FLOATS and pred.shape == (len(truth), vocabulary.size)
                if not logits or first != 0 or vocabulary.size < 2 or pred.size > CHUNK_VALUES // 4:
                    return False
                pred = argmax(pred)
            if truth.dtype is not _INT64 or pred.dtype is not _INT64:
                if not (np.can_cast(truth.dtype, _INT64) and np.can_cast(pred.dtype, _INT64)):
                    return False
                truth, pred = truth.astype(_INT64), pred.astype(_INT64)
            truth, pred = truth.ravel(), pred.ravel()  # Makes them contiguous.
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
                    self._view[self._true_codes[y_true] * self._width + self._pred_codes[y_pred]] += 1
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
            self._view[row * self._width + column] += 1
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
        self._table, self._width = table, table.cells.shape[1]
        # Adding to one cell through a memoryview takes a third of the time that it takes through NumPy.
        self._view: Any = table.cells.reshape(-1).data if table.joint and not table.weighted else None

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

    def _order(self) -> Array:
        """The codes in the order that their labels are shown and saved in."""
        if self._fixed is not None or self._vocabulary.first is not None:
            return np.arange(self._vocabulary.size)
        return np.argsort(self._vocabulary.labels)

    def _ordered_matrix(self) -> Array:
        order = self._order()
        return self._table.cells.take(order, 0).take(order, 1)

    # Saving.

    def _settings(self) -> dict[str, Any]:
        own = {"threshold": self._threshold, "top_k": list(self._top_k), "matrix": self._matrix}
        return self._rules.settings() | own

    def _nbytes(self) -> int:
        return self._table.nbytes + self._vocabulary.nbytes

    def _dump(self) -> State:
        state = State({"count": self._count, "skipped": self._skipped}, {"hits": self._hits.copy()})
        if self._fixed is None:
            state.values["labels"] = self._vocabulary.labels[self._order()].tolist()
        if self._table.joint:
            cells = self._ordered_matrix().ravel()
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
            inside = ((cells >= 0) & (cells < size * size)).all()
            require(bool(inside and (np.diff(cells) > 0).all()), "its cells are out of order")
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
