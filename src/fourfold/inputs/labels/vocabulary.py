"""What counts as a label, and the numbering of a set of them."""

import sys
from numbers import Real
from typing import Any

import numpy as np

from fourfold._types import Array, Label
from fourfold.kernels.hashing import find_keys, index_keys


def as_label(value: Any) -> Label | None:
    """The plain `int` or `str` that a value stands for, or None. True, 1 and 1.0 are one label."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Real | np.bool_):
        number: Any = value.item() if isinstance(value, np.generic) else value
        if -(2**63) <= number < 2**63 and number == int(number):
            return int(number)
    return None


def as_number(value: Any) -> float:
    """The float that a value stands for, or NaN."""
    try:
        return float(value) if isinstance(value, Real | np.bool_) else np.nan
    except OverflowError:
        return np.nan


def kind_of(label: Any) -> str:
    return "strings" if isinstance(label, str) else "integers"


def as_array(labels: Any) -> Array:
    """Plain labels of one kind as an array: int64, or objects for strings."""
    return np.array(labels, object if len(labels) and isinstance(labels[0], str) else np.int64)


def distinct(values: Array) -> Array:
    """The sorted distinct values of a non-empty array of integers, as int64."""
    low, high = int(values.min()), int(values.max())
    if high - low > 4 * len(values):
        return np.unique(values).astype(np.int64)
    values = values.astype(np.int64, copy=False)
    present = np.zeros(high - low + 1, bool)
    if high - low > 1:
        present[values - low if low else values] = True
    present[0] = present[-1] = True
    return np.flatnonzero(present) + low


class Vocabulary:
    """Distinct labels of one kind. A label's code is its position in the order of arrival.

    Adding a label costs O(1), amortised. Consecutive integers, the common case, need no index at all.
    """

    __slots__ = ("_index", "_labels", "first", "size")

    def __init__(self, labels: "Array | None" = None) -> None:
        self.size = 0
        self.first: int | None = 0
        """While the labels are consecutive integers, the lowest."""
        self._labels = self._index = _NOTHING
        if labels is not None:
            self.extend(labels)

    @property
    def labels(self) -> Array:
        if self.first is not None:
            return np.arange(self.size) + self.first
        return np.asarray(self._labels[: self.size])

    @property
    def nbytes(self) -> int:
        if isinstance(self._index, dict):
            objects = sum(map(sys.getsizeof, self._index)) + self.size * sys.getsizeof(self.size)
            return int(self._labels.nbytes + sys.getsizeof(self._index) + objects)
        return int(self._labels.nbytes + self._index.nbytes)

    def find(self, labels: Array) -> Array:
        """The code of each label, or -1. The result may be `labels` itself."""
        if isinstance(self._index, dict):
            return np.array([self._index.get(label, -1) for label in labels.tolist()], np.int64)
        if labels.dtype == object or not self.size or not len(labels):
            return np.full(len(labels), -1)
        if self.first is None:
            codes = np.empty(len(labels), np.int64)
            find_keys(np.ascontiguousarray(labels), self._labels, self._index, codes)
            return codes
        codes = labels - self.first if self.first else labels
        unsigned = codes.view(np.uint64)
        return codes if unsigned.max() < self.size else np.where(unsigned < self.size, codes, -1)

    def code(self, label: Label) -> int:
        """`find` for one label."""
        if self.first is not None:
            return (
                label - self.first if isinstance(label, int) and 0 <= label - self.first < self.size else -1
            )
        if isinstance(self._index, dict):
            return int(self._index.get(label, -1))
        return int(self.find(as_array([label]))[0])

    def extend(self, labels: Array) -> None:
        """Append labels that are distinct and new."""
        start, stop = self.size, self.size + len(labels)
        if start == stop:
            return
        if self.first is not None:
            first = self.first if start else labels[0]
            if labels.dtype != object and first < 2**62 and (labels == np.arange(start, stop) + first).all():
                self.first, self.size = int(first), stop
                return
            self._labels, self.first = self.labels.astype(labels.dtype), None
        if stop > len(self._labels):
            spare = np.zeros(max(stop - start, start // 2), labels.dtype)
            self._labels = np.concatenate([self._labels[:start], spare])
        self._labels[start:stop] = labels
        if labels.dtype == object:
            self._index = self._index if start else {}
            self._index.update(zip(labels.tolist(), range(start, stop), strict=True))
        else:
            if 2 * stop > len(self._index):
                self._index, start = np.full(max(256, 2 << stop.bit_length()), -1, np.int32), 0
            index_keys(self._labels, start, stop, self._index)
        self.size = stop


_NOTHING: Any = np.empty(0, np.int64)


class Extension:
    """A vocabulary together with labels that are not yet added to it."""

    __slots__ = ("fresh", "known")

    def __init__(self, known: Vocabulary) -> None:
        self.known, self.fresh = known, Vocabulary()

    @property
    def size(self) -> int:
        return self.known.size + self.fresh.size

    @property
    def first(self) -> int | None:
        known, fresh = self.known, self.fresh
        if not known.size:
            return fresh.first
        if fresh.size and (known.first is None or fresh.first != known.first + known.size):
            return None
        return known.first

    def code(self, label: Label) -> int:
        """The code of a label, or -1."""
        code = self.fresh.code(label)
        return self.known.code(label) if code < 0 else self.known.size + code

    def encode(self, labels: Array) -> Array:
        """The code of each label. New ones are numbered in sorted order, which keeps 0..K-1 consecutive."""
        codes = self.known.find(labels)
        if not len(codes) or codes.min() >= 0:
            return codes
        unknown = codes < 0 if self.known.size else slice(None)
        strangers = labels[unknown]
        found = self.fresh.find(strangers)
        if found.min() < 0:
            new = strangers[found < 0] if self.fresh.size else strangers
            self.fresh.extend(np.unique(new) if new.dtype == object else distinct(new))
            found = self.fresh.find(strangers)
        codes[unknown] = found + self.known.size
        return codes

    def include(self, other: Vocabulary) -> "Array | None":
        """The codes of another vocabulary's labels; None if they are its own, as they mostly are."""
        if other is self.known or not other.size:
            return None
        if other.first is not None and (not self.size or other.first == self.first):
            if other.size > self.size:
                self.fresh.first, self.fresh.size = (
                    other.first + self.known.size,
                    other.size - self.known.size,
                )
            return None
        codes = self.encode(other.labels)
        return None if (codes == np.arange(len(codes))).all() else codes

    def commit(self) -> None:
        known, fresh = self.known, self.fresh
        if fresh.size and self.first is not None:
            known.first, known.size = self.first, self.size
        elif fresh.size:
            known.extend(fresh.labels)
