"""The hash table behind a sketch of scores.

A score's key is an int64 that sorts as the score does, and two keys share a bin when they agree above the
low `shift` bits. A row of the table is a bin: its lowest and highest key, then its negatives and positives
as the bits of floats. A weighted table has two more columns, for the rounding errors of those sums.
"""

from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.kernels.compiler import kernel

EMPTY = 2**63 - 1  # The lowest key of a free slot. No score has it.
_HALF = 0x3FE0000000000000  # The bits of 0.5.
_BLOCK = 1024


@kernel("const T[:], boolean, int64[:]")
def to_keys(scores: Array, mirrored: bool, keys: Array) -> None:
    """`mirrored` folds scores above 0.5 through 1 - p, to resolve those near 1 like those near 0."""
    for i in range(len(scores)):
        score = np.float64(scores[i])
        folded = min(score, 1.0 - score) if mirrored else score
        bits: Any = np.float64(abs(folded)).view(np.int64)
        key = -bits if folded < 0 else bits
        keys[i] = (_HALF - key if score > 0.5 else key - _HALF) if mirrored else key


@kernel("const int64[:], boolean, float64[:]")
def to_scores(keys: Array, mirrored: bool, scores: Array) -> None:
    """The inverse of `to_keys`. It is exact, as 1 - p is for any p from 0.5 to 2."""
    for i in range(len(keys)):
        key = _HALF - abs(keys[i]) if mirrored else keys[i]
        size = np.int64(abs(key)).view(np.float64)
        folded = -size if key < 0 else size
        scores[i] = 1.0 - folded if mirrored and keys[i] > 0 else folded


@kernel("const int64[:], const uint8[:], const float64[:], int64[:,:], int64, int64")
def insert(keys: Array, truth: Array, weights: Array, table: Array, room: int, shift: int) -> tuple[int, int]:
    """Add rows until one needs a new bin and there is no `room`. Return the rows done and the room left.

    A truth above 1 is left out. Empty `weights` are all 1. The table has 8 slots or more, and one stays free.
    """
    u = np.uint64  # Unsigned indices spare numba's test for negative ones.
    cells, width, homes = table.reshape(-1), u(table.shape[1]), np.empty(_BLOCK, u)
    sums, shift = cells.view(np.float64), shift & 63
    for start in range(0, len(keys), _BLOCK):
        # Hashing a block first lets its cache misses overlap. Runs of 8 bins stay together to spare more.
        block, classes = keys[start : start + _BLOCK], truth[start : start + _BLOCK]
        for i in range(len(block)):
            name = u(block[i] ^ ~EMPTY) >> u(shift)
            mixed = ((name >> u(3)) ^ (name >> u(35))) * u(0x9E3779B97F4A7C15) >> u(32)
            homes[i] = ((mixed * u(np.uint32(len(table) - 7)) >> u(32)) + (name & u(7))) * width
        for i in range(len(block)):
            if classes[i] > 1:
                continue
            key, slot = block[i], homes[i]
            while (cells[slot] ^ key) >> shift or cells[slot] == EMPTY:
                if cells[slot] != EMPTY:
                    slot = slot + width if slot + width < u(len(cells)) else u(0)
                elif room:
                    cells[slot] = cells[slot + u(1)] = key
                    room -= 1
                else:
                    return start + i, 0
            at, weight = slot + u(2 + classes[i]), weights[u(start + i)] if len(weights) else 1.0
            cells[slot], cells[slot + u(1)] = min(cells[slot], key), max(cells[slot + u(1)], key)
            if width == u(4):
                sums[at] += weight
            else:  # Kahan's summation: a plain sum of ten million weights drifts by more than 1e-10.
                term = weight - sums[at + u(2)]
                total = sums[at] + term
                sums[at], sums[at + u(2)] = total, (total - sums[at]) - term
    return len(keys), room


@kernel("const int64[:,:], int64[:,:], int64[:,:]")
def gather(table: Array, keys: Array, sums: Array) -> None:
    """Copy out the pair of keys and the pair of sums of each bin. Both arrays have a row to spare.

    It takes 16 passes, since bins in the order of their slots would crowd one end of another table.
    """
    n = np.uint64(0)
    for start in range(0, 128, 8):
        for run in range(start, len(table), 128):
            for slot in range(np.uint64(run), np.uint64(min(run + 8, len(table)))):
                keys[n, 0], keys[n, 1] = table[slot, 0], table[slot, 1]
                sums[n, 0], sums[n, 1] = table[slot, 2], table[slot, 3]
                n += np.uint64(table[slot, 0] != EMPTY)
