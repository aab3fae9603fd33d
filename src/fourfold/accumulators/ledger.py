"""All that `Scores` keeps of its rows: a sketch for each column, and sums that are exact at any size."""

import math
from array import array
from typing import NamedTuple

import numpy as np

from fourfold._types import Array
from fourfold.accumulators.sketch import Sketch, keys_of
from fourfold.inputs.batch import CHUNK_ROWS
from fourfold.inputs.scores import HIGHEST, LOWEST, Scored
from fourfold.kernels.scoring import (
    add_sums,
    count_between,
    log_odds,
    logit_terms,
    multiclass_terms,
    probability_terms,
    sum_terms,
)
from fourfold.metrics.ranking import Bins
from fourfold.state.format import State, require

FEW_ROWS = 256
_QUEUE = 3 * 4 * FEW_ROWS
_UNWEIGHTED: Array = np.empty(0)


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
        self.mirrored = kind == "probability"
        # Saved states leave the default unstated and are checked against it, so it is part of the format.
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
    """Counts are held as floats, which are exact up to 2**53.

    Binary rows that come a few at a time wait in a queue, which every read empties first.
    """

    __slots__ = ("_carry", "_queue", "_queued_as", "_sums", "layout", "sketches", "weighted")

    sketches: list[Sketch]

    def __init__(self, layout: Layout, beside: "Ledger | None" = None) -> None:
        """A ledger that is to be merged into another, `beside`, need be no finer than that."""
        self.layout, self.weighted = layout, False
        shifts = [sketch.shift for sketch in beside.sketches] if beside else [0] * layout.columns
        self.sketches = [Sketch(layout.max_bins, layout.mirrored, shift) for shift in shifts]
        self._sums, self._carry = np.zeros(layout.size), np.zeros(layout.size)
        self._queue, self._queued_as = array("d"), (False, False)

    @property
    def sums(self) -> Sums:
        self._flush()
        return self.layout.unpack(self._sums)

    @property
    def nbytes(self) -> int:
        self._flush()
        return 2 * self._sums.nbytes + sum(sketch.nbytes for sketch in self.sketches)

    def bins(self, columns: list[int]) -> Bins:
        """The bins of some columns pooled, as finely as the coarsest allows."""
        self._flush()
        sketches = [self.sketches[column] for column in columns]
        if len(sketches) == 1:
            return Bins.ascending(*sketches[0].bins())
        pool = Sketch(2**31, self.layout.mirrored, max((s.shift for s in sketches), default=0))
        for sketch in sketches:
            pool.merge(sketch)
        return Bins.ascending(*pool.bins())

    def queue(self, float32: bool, weighted: bool) -> "array[float]":
        """Where to append the score, the truth and the weight of each binary row of this sort."""
        if len(self._queue) >= _QUEUE or self._queued_as != (float32, weighted):
            self._flush()
            self._queued_as = (float32, weighted)
        if weighted:
            self._weigh()
        return self._queue

    def extend(self, events: Array, float32: bool, weighted: bool) -> None:
        self.queue(float32, weighted).frombytes(events.tobytes())
        if len(self._queue) >= _QUEUE:
            self._flush()

    def _flush(self) -> None:
        if self._queue:
            (float32, weighted), events = self._queued_as, np.array(self._queue).reshape(-1, 3)
            for start in range(0, len(events), CHUNK_ROWS):
                scores, truth, weights = events[start : start + CHUNK_ROWS].T
                scores = scores[:, None].astype(np.float32 if float32 else np.float64)
                self._add(
                    Scored(scores, truth[:, None].astype(np.uint8), weights.copy() if weighted else None)
                )
            self._queue = array("d")

    def add(self, rows: Scored) -> None:
        """Add a chunk, which is short enough for plain sums within it not to drift."""
        if self.layout.columns == 1 and len(rows.scores) <= FEW_ROWS:
            self.extend(as_events(rows), rows.scores.itemsize == 4, rows.weights is not None)
        else:
            self._add(rows)

    def _add(self, rows: Scored) -> None:
        layout, fresh = self.layout, np.zeros(self.layout.size)
        ranked = log_odds(rows.scores) if layout.multiclass and layout.kind == "logit" else rows.scores
        scores, truth = np.ascontiguousarray(ranked.T), np.ascontiguousarray(rows.truth.T)
        weights = _UNWEIGHTED if rows.weights is None else rows.weights
        if len(weights):
            self._weigh()
            truth = truth if weights.all() else np.where(weights > 0, truth, np.uint8(2))
        cells, losses, calibration = layout.unpack(fresh)
        count_between[scores.dtype](scores, truth, weights, layout.thresholds[scores.itemsize], cells)
        for j in range(len(losses)):
            if layout.multiclass:
                terms, outcomes = self._row_terms(rows, ranked)
            else:
                terms, outcomes = self._terms(scores[j], truth[j]), truth[j]
            sum_terms[None](terms, outcomes, weights, losses[j], calibration[j])
        keys = keys_of(scores, layout.mirrored)
        for j, sketch in enumerate(self.sketches):
            sketch.add(keys[j], truth[j], weights)
        add_sums[None](fresh, self._sums, self._carry)

    def _terms(self, scores: Array, truth: Array) -> Array:
        terms, kernel = np.empty((3, len(scores))), probability_terms if self.layout.mirrored else logit_terms
        kernel[scores.dtype](scores, truth, terms)
        return terms

    def _row_terms(self, rows: Scored, ranked: Array) -> tuple[Array, Array]:
        """The top label is that of the scores as given, as in `Confusion`. Log-odds can round into a tie."""
        scores, truth, _ = rows
        cells = self._terms(ranked.ravel(), truth.ravel())
        terms, right = np.empty((3, len(scores))), np.empty(len(scores), np.uint8)
        multiclass_terms[scores.dtype](scores, truth, cells, terms, right)
        return terms, right

    def merge(self, other: "Ledger") -> None:
        other._flush()
        if other.weighted:
            self._weigh()
        for ours, theirs in zip(self.sketches, other.sketches, strict=True):
            ours.merge(theirs)
        add_sums[None](other._sums, self._sums, self._carry)

    def scale(self, factor: float) -> None:
        self._flush()
        self._weigh()
        self._sums *= factor
        self._carry[:] = 0
        for sketch in self.sketches:
            sketch.scale(factor)

    def _weigh(self) -> None:
        if not self.weighted:
            self.weighted = True
            for sketch in self.sketches:
                sketch.weigh()

    def dump(self) -> dict[str, Array]:
        cells, losses, calibration = self.sums
        edges, counts = zip(*(sketch.bins() for sketch in self.sketches), strict=True)
        dtype = np.float64 if self.weighted else np.int64
        return {
            "sizes": np.array([len(column) for column in edges], np.int64),
            "edges": np.concatenate(edges).view(np.int64),  # As bits, so that they are compared exactly.
            "counts": np.concatenate(counts).astype(dtype),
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
        if counts.dtype.kind == "f":
            ledger._weigh()
        ledger._sums[:] = np.concatenate([cells, losses, np.dstack([outcomes, confidence])], None)
        classes = np.zeros((layout.columns, 2))
        for j, (size, end) in enumerate(zip(sizes.tolist(), sizes.cumsum().tolist(), strict=True)):
            sums = counts[end - size : end].astype(np.float64)
            ledger.sketches[j].restore(edges[end - size : end], sums)
            classes[j] = sums.sum(0)
        rows = classes.sum(1)
        slack = (1e-6, 1e-290) if ledger.weighted else (0, 0)
        consistent = np.allclose(classes, cells.sum(1, float), *slack)
        consistent &= np.allclose(outcomes.sum((1, 2), float), rows[: len(outcomes)], *slack)
        if not ledger.weighted:
            consistent &= bool(counts.any(1).all() and (rows <= count if multilabel else rows == count).all())
        require(consistent, "its counts do not add up to its rows")
        return ledger


def as_events(rows: Scored) -> Array:
    """Binary rows in the form that a queue holds."""
    events = np.empty((len(rows.scores), 3))
    events[:, :1], events[:, 1:2] = rows.scores, rows.truth
    events[:, 2] = 1 if rows.weights is None else rows.weights
    return events
