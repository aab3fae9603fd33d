"""The hash that deals groups to folds. Saved states depend on it, so it must never change."""

from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.kernels.compiler import generic_helper, kernel

_ZERO, _NINE, _MINUS, _POINT = b"09-."


@kernel("const int64[:], const int64[:], int64[:]")
def deal(ids: Array, table: Array, out: Array) -> int:
    """The entry of `table` for each id's fold, by the top half of SplitMix64. Return the lowest, or 0."""
    u, folds, lowest = np.uint64, np.uint64(len(table)), 0
    for i in range(len(ids)):
        z = u(ids[i]) + u(0x9E3779B97F4A7C15)
        z = (z ^ (z >> u(30))) * u(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> u(27))) * u(0x94D049BB133111EB)
        out[i] = ((z ^ (z >> u(31))) >> u(32)) * folds >> u(32)
    for i in range(len(ids)):  # Apart, so that the loop above vectorises.
        out[i] = code = table[u(out[i])]
        lowest = min(lowest, code)
    return lowest


@generic_helper
def _number(text: Array, start: int, stop: int) -> Any:
    u, negative = np.uint64, start < stop and text[start] == _MINUS
    at, value = start + negative, u(0)
    while at < stop and _ZERO <= text[at] <= _NINE:
        value, at = value * u(10) + u(text[at] - _ZERO), at + 1
    digits = at > start + negative
    if at + 1 < stop and text[at] == _POINT:
        at += 1
        while at < stop and text[at] == _ZERO:
            at += 1
    if digits and at == stop:
        return u(0) - value if negative else value
    value = u(0xCBF29CE484222325)
    for at in range(start, stop):
        value = (value ^ u(text[at])) * u(0x100000001B3)
    return value


@kernel("const uint8[:], const int64[:], uint64[:]")
def number_texts(text: Array, lengths: Array, out: Array) -> None:
    """The 64 bits that stand for each of some strings, which lie one after another.

    One that spells an integer is that integer, so that a CSV and a Parquet file agree. Others are FNV-1a.
    """
    start = 0
    for i in range(len(lengths)):
        out[i] = _number(text, start, start + lengths[i])
        start += lengths[i]
