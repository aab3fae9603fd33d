"""All that `Scores` keeps of its rows: a sketch for each column, and sums that are exact at any size."""

import math
from typing import NamedTuple

import numpy as np

from fourfold._types import Array
from fourfold.accumulators.sketch import UNWEIGHTED, Sketch
from fourfold.inputs.scores import HIGHEST, LOWEST, Scored
from fourfold.kernels.scoring import add_sums, count_between, sum_binary, sum_multiclass
from fourfold.metrics.ranking import Bins
from fourfold.state.format import State, require


class Sums(NamedTuple):
    cells: Array
    """Negatives and positives, by column and by the number of declared thresholds passed."""
    losses: Array
    calibration: Array
    """Like `losses`, it has an entry for each column, one in all for multiclass, or none for ranks."""


class Layout:
    """The settings of a ledger, which many may share."""

    def __init__(
        self, columns: int, multiclass: bool, kind: str, thresholds: Array, max_bins: int | None, bins: int
    ) -> None:
        self.columns, self.multiclass, self.kind = columns, multiclass, kind
        self.max_bins = max_bins or max(min(32768, 2**19 // columns), 2)
        with np.errstate(over="ignore"):
            self.thresholds = {8: thresholds, 4: thresholds.astype(np.float32).astype(np.float64)}
            """Sorted, by the size of the scores that they are compared with."""
        problems = 0 if kind == "rank" else 1 if multiclass else columns
        self.shapes = ((columns, len(thresholds) + 1, 2), (problems, 4), (problems, bins, 3))
        *self._ends, self.size = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()

    def unpack(self, flat: Array) -> Sums:
        (a, b), (cells, losses, calibration) = self._ends, self.shapes
        return Sums(flat[:a].reshape(cells), flat[a:b].reshape(losses), flat[b:].reshape(calibration))


class Ledger:
    """Counts are held as floats, which are exact up to 2**53."""

    __slots__ = ("_carry", "_sums", "layout", "sketches", "weighted")

    def __init__(self, layout: Layout) -> None:
        self.layout, self.weighted = layout, False
        self.sketches = [Sketch(layout.max_bins, layout.kind == "probability") for _ in range(layout.columns)]
        self._sums, self._carry = np.zeros(layout.size), np.zeros(layout.size)

    @property
    def sums(self) -> Sums:
        return self.layout.unpack(self._sums)

    @property
    def nbytes(self) -> int:
        return 2 * self._sums.nbytes + sum(sketch.nbytes for sketch in self.sketches)

    def bins(self, columns: list[int]) -> Bins:
        """The bins of some columns pooled, as finely as the coarsest allows."""
        sketches = [self.sketches[column] for column in columns]
        if len(sketches) == 1:
            return Bins.from_rows(sketches[0].bins())
        pool = Sketch(2**31, self.layout.kind == "probability", max((s.shift for s in sketches), default=0))
        for sketch in sketches:
            pool.merge(sketch)
        return Bins.from_rows(pool.bins())

    def add(self, rows: Scored) -> None:
        """Add a chunk, which is short enough for plain sums within it not to drift."""
        layout, (scores, truth, weights) = self.layout, rows
        self.weighted |= weights is not None
        weights = UNWEIGHTED if weights is None else weights
        terms = np.zeros(layout.size)
        cells, losses, calibration = layout.unpack(terms)
        count_between[scores.dtype](scores, truth, weights, layout.thresholds[scores.itemsize], cells)
        if layout.kind != "rank":
            kernel = sum_multiclass if layout.multiclass else sum_binary
            kernel[scores.dtype](scores, truth, weights, layout.kind == "logit", losses, calibration)
        for column, sketch in enumerate(self.sketches):
            sketch.add_rows(scores[:, column], truth[:, column], weights)
        add_sums(terms, self._sums, self._carry)

    def merge(self, other: "Ledger") -> None:
        self.weighted |= other.weighted
        for ours, theirs in zip(self.sketches, other.sketches, strict=True):
            ours.merge(theirs)
        add_sums(other._sums, self._sums, self._carry)

    def scale(self, factor: float) -> None:
        self.weighted = True
        self._sums *= factor
        self._carry[:] = 0
        for sketch in self.sketches:
            sketch.scale(factor)

    def dump(self) -> dict[str, Array]:
        columns = [sketch.bins() for sketch in self.sketches]
        bins, (cells, losses, calibration) = np.concatenate(columns), self.sums
        dtype = np.float64 if self.weighted else np.int64
        return {
            "sizes": np.array([len(column) for column in columns], np.int64),
            "edges": bins[:, :2].copy().view(np.int64),  # As bits, so that they are compared exactly.
            "counts": bins[:, 2:].astype(dtype),
            "cells": cells.astype(dtype),
            "losses": losses.copy(),
            "calibration": calibration[..., :2].astype(dtype),
            "confidence": calibration[..., 2].copy(),
        }

    @classmethod
    def restore(cls, layout: Layout, state: State, count: int, multilabel: bool) -> "Ledger":
        """The ledger that `dump` stored, which is not trusted. `count` is its number of rows."""
        sizes = state.array("sizes", "i", layout.columns)
        require(bool((sizes >= 0).all()), "a sketch has a negative size")
        edges = state.array("edges", "i", sum(sizes.tolist()), 2).view(np.float64)
        low, high = (LOWEST, HIGHEST) if layout.kind == "probability" else (-np.inf, np.inf)
        valid = (edges >= low) & (edges <= high) & ~((edges == 0) & np.signbit(edges))
        require(bool(valid.all()), "a score is out of range")
        counts, cells = state.counts("counts", len(edges), 2), state.counts("cells", *layout.shapes[0])
        losses, shape = state.counts("losses", *layout.shapes[1]), layout.shapes[2][:2]
        outcomes, confidence = state.counts("calibration", *shape, 2), state.counts("confidence", *shape)
        require(counts.dtype == cells.dtype == outcomes.dtype, "it is weighted only in part")

        ledger = cls(layout)
        ledger.weighted = counts.dtype.kind == "f"
        ledger._sums[:] = np.concatenate([cells, losses, np.dstack([outcomes, confidence])], None)
        columns = np.split(np.hstack([edges, counts]), sizes.cumsum()[:-1])
        for sketch, bins in zip(ledger.sketches, columns, strict=True):
            sketch.restore(bins, ledger.weighted)
        classes = np.array([bins[:, 2:].sum(0) for bins in columns])
        rows = classes.sum(1)
        slack = (1e-6, 1e-290) if ledger.weighted else (0, 0)
        consistent = np.allclose(classes, cells.sum(1, float), *slack)
        consistent &= np.allclose(outcomes.sum((1, 2), float), rows[: len(outcomes)], *slack)
        if not ledger.weighted:
            consistent &= bool(counts.any(1).all() and (rows <= count if multilabel else rows == count).all())
        require(consistent, "its counts do not add up to its rows")
        return ledger
