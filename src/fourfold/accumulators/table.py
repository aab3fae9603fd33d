"""The counts behind `Confusion`, indexed by label code."""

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

    def __init__(self, capacity: int, joint: bool, weighted: bool) -> None:
        shape = (capacity if joint else 3, capacity)
        self.joint = joint
        self.cells: Array = np.zeros(shape, np.float64 if weighted else np.int64)
        self.carry = np.zeros(shape) if weighted else None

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
        roomy = (
            min(capacity * 3 // 2, AUTO_MATRIX if size <= AUTO_MATRIX else MAX_MATRIX)
            if joint
            else capacity * 3 // 2
        )
        table = Table(max(size, roomy) if size > capacity else capacity, joint, weighted or self.weighted)
        table.add(self, np.arange(capacity))
        return table

    def add_rows(self, truth: Array, pred: Array, weight: "Array | None") -> None:
        if self.carry is None:
            count_codes(truth, pred, self.joint, self.cells)
        else:
            weight = np.ones(len(truth)) if weight is None else weight
            weigh_codes(truth, pred, weight, self.joint, self.cells, self.carry)

    def add(self, other: "Table", codes: Array) -> None:
        """Add a table whose class `i` is class `codes[i]` here."""
        size = len(codes)
        where: Any = slice(size) if (codes == np.arange(size)).all() else codes
        if not self.joint:
            self.cells[:, where] += other.margins(size)
        elif isinstance(where, slice):
            self.cells[where, where] += other.cells[:size, :size]
        else:
            self.cells[np.ix_(where, where)] += other.cells[:size, :size]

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
