"""The positives and negatives at each score of one column, in a bounded number of bins."""

import numpy as np

from fourfold._types import Array
from fourfold.kernels.sketch import EMPTY, gather, insert, to_keys, to_scores
from fourfold.state.format import require

_NO_SLOTS: Array = np.tile(np.array([EMPTY, 0, 0, 0]), (8, 1))


class Sketch:
    """Drops the fewest low bits of each score's key that leave at most `max_bins` bins.

    That number, `shift`, depends only on the set of scores, so their order cannot matter. It never falls,
    so the table is rebuilt a bounded number of times in its life.
    """

    __slots__ = ("_limit", "_table", "max_bins", "mirrored", "shift", "size")

    def __init__(self, max_bins: int, mirrored: bool, shift: int = 0) -> None:
        self.max_bins, self.mirrored, self.shift = max_bins, mirrored, shift
        self.size = self._limit = 0
        self._table = _NO_SLOTS

    @property
    def nbytes(self) -> int:
        return self._table.nbytes

    def bins(self) -> tuple[Array, Array]:
        """Each bin's lowest and highest score, and its negatives and positives, from the lowest bin up."""
        keys, sums = self._gather()
        order, edges = keys[:, 0].argsort(), np.empty(keys.shape)
        if self.size:
            to_scores(keys.take(order, 0).ravel(), self.mirrored, edges.ravel())
        return edges, sums.take(order, 0)

    def add(self, keys: Array, truth: Array, weights: Array) -> None:
        """Add the keys of checked scores. `truth` is 0, 1, or 2 to leave one out. No `weights` is all 1."""
        while True:
            done, room = insert[None](keys, truth, weights, self._table, self._limit - self.size, self.shift)
            self.size = self._limit - room
            if done == len(keys):
                return
            keys, truth, weights = keys[done:], truth[done:], weights[done:]
            self._make_room(keys, truth)

    def merge(self, other: "Sketch") -> None:
        alike = other.max_bins == self.max_bins and other._table.shape[1] == self._table.shape[1]
        if alike and not self.size and self.shift <= other.shift:
            self._table, self._limit = other._table.copy(), other._limit
            self.size, self.shift = other.size, other.shift
        elif other.size:
            if other.shift > self.shift:
                self._rebuild(self._limit, other.shift)
            self._add_bins(*other._gather())

    def weigh(self) -> None:
        """Make room for the rounding errors of sums of weights."""
        self._table = np.concatenate([self._table, np.zeros((len(self._table), 2), np.int64)], 1)

    def scale(self, factor: float) -> None:
        """Multiply every weight, after `weigh`."""
        self._table.view(np.float64)[:, 2:] *= factor

    def restore(self, edges: Array, sums: Array) -> None:
        """Fill an empty sketch from what `bins` returned. Only the range of each value is checked already."""
        keys = keys_of(edges, self.mirrored)
        low, high = keys.T
        # The shift is the least that fits, so some bin holds two keys that differ in its top dropped bit.
        spans = (low ^ high).view(np.uint64)
        self.shift = int(spans.max(initial=0)).bit_length()
        require(self.shift < 64 and len(keys) <= self.max_bins, "its bins are too wide or too many")
        ordered = (low <= high).all() and (high[:-1] >> self.shift < low[1:] >> self.shift).all()
        require(bool(ordered), "its bins are out of order")
        if self.shift:
            finer = len(keys) + np.count_nonzero(spans >> np.uint64(self.shift - 1))
            require(bool(finer > self.max_bins), "its bins are wider than they need be")
        self._add_bins(keys, sums)

    def _add_bins(self, keys: Array, sums: Array) -> None:
        """A bin goes in as two rows: its negatives at its lowest key, and its positives at its highest."""
        if len(keys):
            self.add(keys.ravel(), np.frombuffer(b"\0\1" * len(keys), np.uint8), sums.ravel())

    def _make_room(self, waiting: Array, truth: Array) -> None:
        """Grow or coarsen a full table, in which the first of the `waiting` keys has no bin."""
        bins, shift = self.size + len(waiting), self.shift
        if self._limit == self.max_bins and shift:
            shift += 1
        elif bins > min(2 * self._limit + 64, self.max_bins):  # Looking ahead saves dozens of steps.
            keys = np.concatenate([self._gather()[0][:, 0], waiting[truth < 2]])
            keys.sort()
            # Neighbours stay apart while their highest differing bit is kept, and max_bins - 1 pairs may.
            gaps = (keys[1:] ^ keys[:-1]).view(np.uint64)
            if len(gaps) >= self.max_bins:
                gaps.partition(-self.max_bins)
                shift = max(int(gaps[-self.max_bins]).bit_length(), shift)
            bins = self.max_bins if shift > self.shift else int(np.count_nonzero(gaps >= 2**shift)) + 1
        self._rebuild(min(max(bins, 2 * self._limit, 8), self.max_bins), shift)

    def _rebuild(self, limit: int, shift: int) -> None:
        bins = self._gather()
        table = np.zeros((limit * 7 // 4 + 8, self._table.shape[1]), np.int64)
        table[:, 0] = EMPTY
        self._table, self._limit, self.size, self.shift = table, limit, 0, shift
        self._add_bins(*bins)

    def _gather(self) -> tuple[Array, Array]:
        keys, sums = np.empty((2, self.size + 1, 2), np.int64)
        if self.size:
            gather[None](self._table, keys, sums)
        return keys[:-1], sums[:-1].view(np.float64)


def keys_of(scores: Array, mirrored: bool) -> Array:
    """The key of each of a C-contiguous array of scores."""
    keys = np.empty(scores.shape, np.int64)
    to_keys[scores.dtype](scores.ravel(), mirrored, keys.ravel())
    return keys
