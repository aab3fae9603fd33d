"""The hash table behind a sketch of scores.

A row of the table is a bin: its lowest and highest score, its negatives and its positives. A weighted table
has two more columns, for the rounding errors of those sums. An empty slot has its lowest above its highest.
Two scores share a bin when their keys agree above the low `shift` bits.
"""

from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.kernels.compiler import helper, kernel

_HALF = 0x3FE0000000000000  # The bits of 0.5.


@helper
def _ordinal(score: float) -> Any:
    bits: Any = np.float64(score).view(np.int64)
    return ((bits & 0x7FFFFFFFFFFFFFFF) ^ (bits >> 63)) - (bits >> 63)


@helper
def _key(score: float, mirrored: bool) -> Any:
    """An integer that sorts as the score does. Mirrored, it resolves scores near 1 like those near 0."""
    if mirrored:
        # x ^ s - s negates x where s is -1. A branch here would be mispredicted half the time.
        sign = -np.int64(score > 0.5)
        return ((_ordinal(min(score, 1.0 - score)) - _HALF) ^ sign) - sign
    return _ordinal(score)


@helper
def _slot(score: float, table: Array, shift: int, mirrored: bool) -> Any:
    """The slot of the score's bin, or the empty one where it belongs."""
    name, size = _key(score, mirrored) >> shift, np.uint64(len(table))
    mixed = np.uint64(name ^ (name >> 29)) * np.uint64(0x9E3779B97F4A7C15)
    slot = ((mixed >> np.uint64(32)) * size) >> np.uint64(32)
    while _key(table[slot, 0], mirrored) >> shift != name and table[slot, 0] <= table[slot, 1]:
        slot += np.uint64(1)
        if slot == size:
            slot = np.uint64(0)
    return slot


@helper
def _add(table: Array, slot: Any, column: Any, weight: float) -> None:
    if table.shape[1] == 4:
        table[slot, column] += weight
    else:  # Kahan's summation: a plain sum of ten million weights drifts by more than 1e-10.
        carry = column + np.uint64(2)
        term = weight - table[slot, carry]
        total = table[slot, column] + term
        table[slot, carry] = (total - table[slot, column]) - term
        table[slot, column] = total


@kernel("const strided T[:], const strided uint8[:], const float64[:], float64[:,:], int64, int64, boolean")
def insert_rows(
    scores: Array, truth: Array, weights: Array, table: Array, room: int, shift: int, mirrored: bool
) -> tuple[int, int]:
    """Add rows until one needs a new bin and there is no `room`. Return the rows done and the room left.

    A truth above 1 is left out. Empty `weights` are all 1.
    """
    for i in range(len(scores)):
        weight = weights[i] if len(weights) else 1.0
        if truth[i] > 1 or weight == 0:
            continue
        score = np.float64(scores[i]) + 0.0  # No negative zero.
        slot = _slot(score, table, shift, mirrored)
        if table[slot, 0] > table[slot, 1]:
            if not room:
                return i, 0
            room -= 1
        table[slot, 0], table[slot, 1] = min(table[slot, 0], score), max(table[slot, 1], score)
        _add(table, slot, np.uint64(2 + truth[i]), weight)
    return len(scores), room


@kernel("const float64[:,:], float64[:,:], int64, int64, boolean")
def insert_bins(bins: Array, table: Array, room: int, shift: int, mirrored: bool) -> tuple[int, int]:
    """`insert_rows` for bins, none of which is wider than `shift` allows."""
    for i in range(len(bins)):
        slot = _slot(bins[i, 0], table, shift, mirrored)
        if table[slot, 0] > table[slot, 1]:
            if not room:
                return i, 0
            room -= 1
        table[slot, 0], table[slot, 1] = min(table[slot, 0], bins[i, 0]), max(table[slot, 1], bins[i, 1])
        _add(table, slot, np.uint64(2), bins[i, 2])
        _add(table, slot, np.uint64(3), bins[i, 3])
    return len(bins), room


@kernel("const float64[:,:], float64[:,:]")
def gather_bins(table: Array, bins: Array) -> None:
    """Copy the occupied slots to `bins`, which has one row to spare.

    They go in 16 passes, since inserting them in slot order would crowd one end of another table.
    """
    n = 0
    for start in range(0, 64, 4):
        for block in range(start, len(table), 64):
            for slot in range(block, min(block + 4, len(table))):
                for column in range(4):
                    bins[n, column] = table[slot, column]
                n += table[slot, 0] <= table[slot, 1]


@kernel("float64[:,:]")
def clear_table(table: Array) -> None:
    for slot in range(len(table)):
        table[slot, 0], table[slot, 1] = np.inf, -np.inf
        for column in range(2, table.shape[1]):
            table[slot, column] = 0.0


@kernel("const strided float64[:], boolean, int64[:]")
def find_keys(scores: Array, mirrored: bool, keys: Array) -> None:
    for i in range(len(scores)):
        keys[i] = _key(scores[i], mirrored)
