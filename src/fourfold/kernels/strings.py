"""Numbers the distinct strings of a column where they lie in memory."""

import numpy as np

from fourfold._types import Array
from fourfold.kernels.compiler import kernel

_MIX, _STIR = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_MASKS = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64).view(np.int64)
_VIEWS, _ENTRIES, _OFFSETS = range(3)
_INLINE = 12  # Arrow keeps strings up to this length within their views.
_NONE_ABSENT = np.empty(0, bool)


class StringIndex:
    """Gives int32 codes, in order of arrival, to stretches of `memory`."""

    def __init__(self, memory: Array) -> None:
        self._words: Array = np.ndarray(len(memory) - 7, "<i8", memory, strides=(1,))
        self._allocate(512)

    def _allocate(self, capacity: int) -> None:
        self._size = 0
        self._entries = np.empty((capacity, 4), np.int64)
        self._slots = np.full(max(8192, 4 * capacity), -1, np.int32)

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The start and stop in `memory` of each distinct string."""
        lengths, starts = self._entries[: self._size, 2:].T
        return starts, starts + lengths

    def add(self, places: Array, bases: list[int], absent: "Array | None", codes: Array) -> None:
        """Fill `codes`, with 0 where `absent`. All the arrays are contiguous.

        Flat `places` are offsets into a buffer of at least 8 bytes, whose start and stop are `bases`.
        A matrix holds Arrow's string views; `bases` has its start, then that of each buffer it refers to.
        """
        self._add(_OFFSETS if places.ndim == 1 else _VIEWS, places, bases, absent, codes)

    def absorb(self, other: "StringIndex", codes: Array) -> None:
        """Add the strings of another index over the same memory, and make its `codes` those of this one."""
        if other._size:
            _recode(self._insert(other._entries[: other._size]), codes)

    def _insert(self, entries: Array) -> Array:
        codes = np.empty(len(entries), np.int32)
        self._add(_ENTRIES, entries, [0], None, codes)
        return codes

    def _add(self, form: int, places: Array, bases: list[int], absent: "Array | None", codes: Array) -> None:
        source = (form, places.reshape(-1), np.array(bases), _NONE_ABSENT if absent is None else absent)
        encode, row = _encode[places.dtype], 0
        while True:
            row, self._size = encode(self._words, *source, self._entries, self._slots, self._size, row, codes)
            if row == len(codes):
                return
            full = self._entries
            self._allocate(4 * len(full))
            self._insert(full)


@kernel(
    "const strided int64[:], int64, const T[:], const int64[:], const boolean[:], int64[:,:], int32[:], "
    "int64, int64, int32[:]"
)
def _encode(
    words: Array,
    form: int,
    places: Array,
    bases: Array,
    absent: Array,
    entries: Array,
    slots: Array,
    size: int,
    first: int,
    codes: Array,
) -> tuple[int, int]:
    """Returns the rows done, which is fewer than all if `entries` is full, and the number of entries.

    `words[p]` is the 8 bytes from position p. An entry is a string's first and last word, length and start.
    """
    u, base, last, wrap = np.uint64, bases[0], bases[-1] - 8, np.uint64(len(slots) - 1)
    for row in range(first, len(codes)):
        if len(absent) and absent[u(row)]:
            codes[u(row)] = 0
            continue
        if form == _ENTRIES:
            head, tail = np.int64(places[4 * row]), np.int64(places[4 * row + 1])
            length, start = np.int64(places[4 * row + 2]), np.int64(places[4 * row + 3])
        else:
            if form == _VIEWS:
                length, start = np.int64(places[u(4 * row)]), base + 16 * row + 4
                if length > _INLINE:
                    start = bases[u(1 + places[u(4 * row + 2)])] + places[u(4 * row + 3)]
                at = start
            else:
                length, start = np.int64(places[u(row + 1)] - places[u(row)]), base + places[u(row)]
                at = min(start, last)  # A word must not run past the end of the buffer.
            head = words[u(at)] >> (8 * (start - at) & 63) & _MASKS[u(length if length < 8 else 8)]
            tail = words[u(at + max(length - 8, 0))] & -np.int64(length > 8)
        mixed, middle = u(head + length) * _MIX + u(tail), 8
        while middle < length - 8:
            mixed, middle = (mixed ^ mixed >> u(32)) * _MIX + u(words[u(start + middle)]), middle + 8
        slot = (mixed ^ mixed >> u(32)) * _STIR >> u(32) & wrap
        code = slots[slot]
        while code >= 0:
            known = u(code)
            if not entries[known, 0] ^ head | entries[known, 1] ^ tail | entries[known, 2] ^ length:
                other, middle = entries[known, 3], 8
                while middle < length - 8 and words[u(start + middle)] == words[u(other + middle)]:
                    middle += 8
                if middle >= length - 8:
                    break
            slot = (slot + u(1)) & wrap
            code = slots[slot]
        if code < 0:
            if size == len(entries):
                return row, size
            entries[size, 0], entries[size, 1], entries[size, 2], entries[size, 3] = head, tail, length, start
            slots[slot] = code = np.int32(size)
            size += 1
        codes[u(row)] = code
    return len(codes), size


@kernel("const int32[:], int32[:]")
def _recode(mapping: Array, codes: Array) -> None:
    for i in range(len(codes)):
        codes[i] = mapping[np.uint32(codes[i])]
