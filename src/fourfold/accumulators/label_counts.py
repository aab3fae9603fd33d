"""What `MultiLabel` holds: TP, FP, FN and TN for each label, and a histogram of those of each row."""

from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.kernels.label_sets import count_cells, group_rows, weigh_cells


class LabelCounts:
    """Everything is int64 until a weight arrives, and then float64."""

    # The histogram is a hash table: see `group_rows`.
    _keys: Array
    _totals: Array
    _carry: Array
    _used: int

    def __init__(self, labels: int) -> None:
        self.by_label: Array = np.zeros((4, labels), np.int64)
        self._label_carry: Any = 0
        self._allocate(16)

    @property
    def weighted(self) -> bool:
        return self.by_label.dtype.kind == "f"

    @property
    def nbytes(self) -> int:
        return self.by_label.nbytes * (1 + self.weighted) + self._keys.nbytes + 2 * self._totals.nbytes

    def histogram(self) -> tuple[Array, Array]:
        """The distinct (TP, FP, FN, TN) of rows, sorted, and the number or weight of the rows with each."""
        keys, totals = self._occupied()
        order = np.lexsort(keys.T[::-1])
        return keys[order], totals[order]

    def add_cells(self, truth: Array, pred: Array, live: "Array | None", weight: "Array | None") -> None:
        """Count a chunk of C-contiguous booleans."""
        truth, pred = truth.view(np.uint8), pred.view(np.uint8)
        amounts = np.ones(len(truth), np.int64) if weight is None else weight
        by_label, by_row = np.zeros(self.by_label.shape, amounts.dtype), np.zeros((len(truth), 4), np.int64)
        if live is None and weight is None:
            count_cells(truth, pred, by_label, by_row)
        else:
            live = np.ones_like(truth) if live is None else live.view(np.uint8)
            weigh_cells[amounts.dtype](truth, pred, live, amounts, by_label, by_row)
        self.add(by_label, by_row, amounts)

    def merge(self, other: "LabelCounts") -> None:
        self.add(other.by_label, *other._occupied())

    def scaled(self, factor: float) -> "LabelCounts":
        new, (keys, totals) = LabelCounts(self.by_label.shape[1]), self._occupied()
        new.add(self.by_label * float(factor), keys, totals * float(factor))
        return new

    def add(self, by_label: Array, by_row: Array, amounts: Array) -> None:
        if self.weighted or amounts.dtype.kind == "f":
            if not self.weighted:
                self._totals, self._carry = self._totals.astype(float), self._carry.astype(float)
            term = by_label - self._label_carry  # Kahan's summation, as in the histogram.
            total = self.by_label + term.astype(float)
            self.by_label, self._label_carry = total, (total - self.by_label) - term
        else:
            self.by_label += by_label
        self._group(by_row, amounts.astype(self.by_label.dtype, copy=False))

    def _group(self, by_row: Array, amounts: Array) -> None:
        while True:
            taken, self._used = group_rows[amounts.dtype](
                by_row, amounts, self._used, self._keys, self._totals, self._carry
            )
            if taken == len(amounts):
                return
            by_row, amounts, held = by_row[taken:], amounts[taken:], self._occupied()
            self._allocate(4 * len(self._totals))
            self._group(*held)

    def _allocate(self, slots: int) -> None:
        self._keys, self._used = np.zeros((slots, 4), np.int64), 0
        self._totals, self._carry = np.zeros((2, slots), self.by_label.dtype)

    def _occupied(self) -> tuple[Array, Array]:
        slots = np.flatnonzero(self._totals)
        return self._keys.take(slots, 0), self._totals[slots]
