"""The counts behind `Confusion`, indexed by label code."""

import functools
from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.kernels.counting import count_codes, weigh_codes
from fourfold.metrics.formulas import Counts, complete

AUTO_MATRIX = 2048
MAX_MATRIX = 32_768


class Table:
    """A joint matrix with truth in rows, or three rows of per-class TP, FP and FN. It may have spare room."""

    __slots__ = ("carry", "cells", "joint")

    def __init__(self, cells: Array, joint: bool) -> None:
        self.cells, self.joint = cells, joint
        self.carry = np.zeros(cells.shape) if cells.dtype.kind == "f" else None

    @classmethod
    def zeros(cls, capacity: int, joint: bool, dtype: Any = np.int64) -> "Table":
        return cls(np.zeros((capacity if joint else 3, capacity), dtype), joint)

    @property
    def weighted(self) -> bool:
        return self.carry is not None

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes * (2 if self.weighted else 1)

    def fitted(self, size: int, joint: bool, weighted: bool) -> "Table":
        """This table if it can take `size` classes in that form, else a copy that can."""
        capacity = self.cells.shape[1]
        if size <= capacity and joint == self.joint and weighted <= self.weighted:
            return self
        # Growing by half keeps the cost of discovering labels one at a time linear.
        roomy = capacity * 3 // 2
        if joint:
            roomy = min(roomy, AUTO_MATRIX if size <= AUTO_MATRIX else MAX_MATRIX)
        dtype = np.float64 if weighted else self.cells.dtype
        table = Table.zeros(max(size, roomy) if size > capacity else capacity, joint, dtype)
        table.add(self, capacity)
        return table

    def add_rows(self, truth: Array, pred: Array, weight: "Array | None") -> None:
        if self.carry is None:
            count_codes[self.cells.dtype](truth, pred, self.joint, self.cells)
        else:
            weight = np.ones(len(truth)) if weight is None else weight
            weigh_codes(truth, pred, weight, self.joint, self.cells, self.carry)

    def add(self, other: "Table", size: int, codes: "Array | None" = None) -> None:
        """Add the first `size` classes of a table. Its class `i` is class `codes[i]` here, or else `i`."""
        if not self.joint:
            self.cells[:, slice(size) if codes is None else codes] += other.margins(size)
        elif codes is not None:
            self.cells[np.ix_(codes, codes)] += other.cells[:size, :size]
        elif size:
            self.cells[:size, :size] += other.cells[:size, :size]

    def margins(self, size: int) -> tuple[Array, Array, Array]:
        """New arrays of the TP, FP and FN of the first `size` classes."""
        if not self.joint:
            tp, fp, fn = self.cells[:, :size].copy()
            return tp, fp, fn
        cells = self.cells[:size, :size]
        tp = cells.diagonal().copy()
        if self.carry is None:
            return tp, np.add.reduce(cells, 0) - tp, np.add.reduce(cells, 1) - tp
        errors = cells - np.diag(tp)  # A large diagonal must not absorb small errors.
        return tp, errors.sum(0), errors.sum(1)

    def counts(self, size: int) -> Counts:
        return complete(*self.margins(size))

    def summary(self, size: int) -> tuple[Counts, float, Array]:
        """The counts as floats, whose products cannot overflow; their total; and the rows of each class."""
        if self.joint and 0 < size <= 12:  # One product costs less than a dozen NumPy calls.
            sums = _summing_matrix(size).dot(self.cells[:size, :size].astype(np.float64).ravel())
            counts = Counts(
                sums[:size], sums[size : 2 * size], sums[2 * size : 3 * size], sums[3 * size : 4 * size]
            )
            return counts, sums.item(-1), sums[4 * size : -1]
        counts = Counts(*np.array(self.counts(size), np.float64))
        return counts, sum((counts.tp + counts.fn).tolist(), 0.0), counts.tp + counts.fp + counts.fn


@functools.cache
def _summing_matrix(size: int) -> Array:
    """Which cells of a flat matrix add up to each class's TP, FP, FN, TN and rows, and to the total."""
    true, predicted = np.indices((size, size)).reshape(2, 1, -1) == np.arange(size)[:, None]
    cells = [true & predicted, ~true & predicted, true & ~predicted, ~true & ~predicted, true | predicted]
    return np.vstack([*cells, np.ones(size * size)])
