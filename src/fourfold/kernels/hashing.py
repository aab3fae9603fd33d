"""An open-addressing index over an array of distinct integers. A slot holds a position in it, or -1."""

import numpy as np

from fourfold._types import Array
from fourfold.kernels.compiler import helper, kernel


@helper
def _slot(key: int, keys: Array, slots: Array) -> np.uint64:
    """The slot that holds `key`, or the empty one where it belongs. `slots` has a power-of-two length."""
    mask = np.uint64(len(slots) - 1)
    mixed = (np.uint64(key) ^ (np.uint64(key) >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    slot = (mixed >> np.uint64(32)) & mask
    while slots[slot] >= 0 and keys[np.uint64(slots[slot])] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel("const int64[:], int64, int64, int32[:]")
def index_keys(keys: Array, start: int, stop: int, slots: Array) -> None:
    for position in range(start, stop):
        slots[_slot(keys[position], keys, slots)] = position


@kernel("const int64[:], const int64[:], const int32[:], int64[:]")
def find_keys(values: Array, keys: Array, slots: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] = slots[_slot(values[i], keys, slots)]
