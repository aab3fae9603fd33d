"""The positives and negatives at each score of one column, in a bounded number of bins."""

import numpy as np

from fourfold._types import Array
from fourfold.kernels.sketch import clear_table, find_keys, gather_bins, insert_bins, insert_rows
from fourfold.state.format import require

UNWEIGHTED: Array = np.empty(0)
_NO_SLOTS: Array = np.array([[np.inf, -np.inf, 0, 0]])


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

    def bins(self) -> Array:
        """Rows of (lowest, highest, negatives, positives), from the lowest score up."""
        bins = self._gather()
        return bins.take(bins[:, 0].argsort(), 0)

    def add_rows(self, scores: Array, truth: Array, weights: Array) -> None:
        """Add checked float32 or float64 scores. `truth` is 0, 1, or 2 for a row to leave out."""
        if len(weights):
            self._weigh()
        insert = insert_rows[scores.dtype]
        while True:
            done, room = insert(
                scores, truth, weights, self._table, self._limit - self.size, self.shift, self.mirrored
            )
            self.size = self._limit - room
            if done == len(scores):
                return
            scores, truth, weights = scores[done:], truth[done:], weights[done:]
            if not self._grow(len(scores)):
                wanted = (truth < 2) & (weights > 0) if len(weights) else truth < 2
                self._coarsen(scores[wanted])

    def merge(self, other: "Sketch") -> None:
        if other._table.shape[1] > 4:
            self._weigh()
        if not other.size:
            return
        alike = other.max_bins == self.max_bins and other._table.shape[1] == self._table.shape[1]
        if alike and not self.size and self.shift <= other.shift:
            self._table, self._limit = other._table.copy(), other._limit
            self.size, self.shift = other.size, other.shift
            return
        if other.shift > self.shift:
            self.shift = other.shift
            self._rebuild(self._limit)
        self._add_bins(other._gather())

    def scale(self, factor: float) -> None:
        self._weigh()
        self._table[:, 2:] *= factor

    def restore(self, bins: Array, weighted: bool) -> None:
        """Fill an empty sketch from what `bins` returned, which is not trusted."""
        low, high = self._keys(bins[:, 0]), self._keys(bins[:, 1])
        # The shift is the least that fits, so some bin holds two keys that differ in its top dropped bit.
        spans = (low ^ high).view(np.uint64)
        self.shift = int(spans.max(initial=0)).bit_length()
        require(self.shift < 64 and len(bins) <= self.max_bins, "its bins are too wide or too many")
        ordered = (low <= high).all() and (high[:-1] >> self.shift < low[1:] >> self.shift).all()
        require(bool(ordered), "its bins are out of order")
        if self.shift:
            finer = len(bins) + np.count_nonzero(spans >> np.uint64(self.shift - 1))
            require(bool(finer > self.max_bins), "its bins are wider than they need be")
        if weighted:
            self._weigh()
        self._add_bins(bins)

    def _add_bins(self, bins: Array) -> None:
        if len(bins) > self._limit:
            self._rebuild(min(len(bins), self.max_bins))
        while len(bins):
            done, room = insert_bins(bins, self._table, self._limit - self.size, self.shift, self.mirrored)
            self.size, bins = self._limit - room, bins[done:]
            if len(bins) and not self._grow(len(bins)):
                self._coarsen(bins[:, 0])

    def _grow(self, waiting: int) -> bool:
        """Make room for more bins, unless there is already room for `max_bins`."""
        if self._limit == self.max_bins:
            return False
        wanted = min(self.size + waiting, 8 * self.size + 64)
        self._rebuild(min(max(wanted, 2 * self.size, 8), self.max_bins))
        return True

    def _coarsen(self, waiting: Array) -> None:
        """Raise the shift to fit the `waiting` scores too. Looking ahead saves a dozen small steps."""
        keys = self._keys(np.concatenate([self._gather()[:, 0], waiting + 0.0])) >> self.shift
        keys.sort()
        # Neighbours stay apart while their highest differing bit is kept, and max_bins - 1 pairs may.
        gaps = (keys[1:] ^ keys[:-1]).view(np.uint64)
        gaps.partition(-self.max_bins)
        self.shift += int(gaps[-self.max_bins]).bit_length()
        self._rebuild(self._limit)

    def _rebuild(self, limit: int) -> None:
        bins = self._gather()
        table = np.empty((limit * 7 // 4 + 1, self._table.shape[1]))
        clear_table(table)
        _, room = insert_bins(bins, table, limit, self.shift, self.mirrored)
        self._table, self._limit, self.size = table, limit, limit - room

    def _weigh(self) -> None:
        if self._table.shape[1] == 4:
            self._table = np.concatenate([self._table, np.zeros((len(self._table), 2))], 1)

    def _gather(self) -> Array:
        bins = np.empty((self.size + 1, 4))
        if self.size:
            gather_bins(self._table, bins)
        return bins[:-1]

    def _keys(self, scores: Array) -> Array:
        keys = np.empty(len(scores), np.int64)
        find_keys(scores, self.mirrored, keys)
        return keys
