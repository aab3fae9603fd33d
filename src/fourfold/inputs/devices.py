"""Scores on a device are reduced where they are, so that only labels cross to the host."""

from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.inputs.containers.column import Column
from fourfold.inputs.containers.tensors import cast, to_numpy, widen
from fourfold.kernels.checking import NO_VALUE


def holds(column: Any) -> bool:
    """Whether a column is on a device."""
    return type(column) is Column and type(column.values) is not np.ndarray


def fetch(column: Column) -> Array:
    return np.ascontiguousarray(to_numpy(column.values))


def gaps(column: Column) -> "Array | None":
    """True for the rows that hold a NaN; None if none does."""
    absent = column.values != column.values
    found = to_numpy(absent.any(-1) if absent.ndim > 1 else absent)
    return found if found.any() else None


def argmax(column: Column, out: Array) -> int:
    """As the function from `plan_argmax`."""
    scores = column.values
    out[:] = to_numpy((widen(scores).argmax(-1) + 1) * (scores == scores).all(-1) - 1)
    return int(np.count_nonzero(out < 0))


def rank(column: Column, columns: Array, out: Array) -> None:
    """As the function from `plan_ranks`."""
    scores, own = widen(column.values), (np.arange(len(out)), columns.clip(0, column.shape[1] - 1))
    score = scores[own][:, None]
    out[:] = to_numpy((scores > score).sum(-1) + (scores == score).cumsum(-1)[own] - 1)


def passes(column: Column, threshold: float) -> Array:
    """As `pass_flags`. One byte a score crosses."""
    scores = widen(column.values)
    passed = scores >= in_precision(threshold, scores.dtype)
    return np.ascontiguousarray(to_numpy(cast(passed, "uint8") + NO_VALUE * cast(scores != scores, "uint8")))


def in_precision(threshold: float, dtype: Any) -> float:
    """The threshold that scores of a float type are compared with, so that float32 0.7 passes 0.7."""
    with np.errstate(over="ignore"):
        return float(np.float32(threshold)) if dtype.itemsize == 4 else threshold
