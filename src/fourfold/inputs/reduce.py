"""From scores to predicted labels. Device tensors are reduced where they are, so only labels cross."""

from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.inputs.containers.column import Column
from fourfold.inputs.containers.tensors import cast, to_numpy, widen
from fourfold.kernels.argmax import argmax, rank_of


def best_column(scores: Any, absent: "Array | None") -> Column:
    """The argmax of each row of floats. A row that holds a NaN or an absent entry is absent."""
    if type(scores) is np.ndarray:
        best = argmax(scores)
    else:
        best = to_numpy((widen(scores).argmax(-1) + 1) * (scores == scores).all(-1) - 1).astype(np.int64)
    if absent is not None:
        best[absent.any(-1)] = -1
    return Column(best, None, best < 0 if best.min() < 0 else None)


def ranks(scores: Any, rows: Array, columns: Array) -> Array:
    """For each of `rows`, how many columns beat the given one. A tie is won by the lower column."""
    if type(scores) is np.ndarray:
        out = np.empty(len(rows), np.int64)
        rank_of[scores.dtype](np.ascontiguousarray(scores), rows, columns, out)
        return out
    scores, own = widen(scores)[rows], (np.arange(len(rows)), columns.copy())
    score = scores[own][:, None]
    return to_numpy((scores > score).sum(-1) + (scores == score).cumsum(-1)[own] - 1)


def passes(scores: Any, threshold: float) -> Any:
    """`scores >= threshold`, in the scores' own precision, so that float32 0.7 passes 0.7."""
    if scores.dtype.itemsize == 4:
        threshold = as_float32(threshold)
    return scores >= threshold


def passes_on_device(scores: Any, threshold: float) -> Column:
    """`passes` as zeros and ones, absent where a score is NaN. One byte a score crosses to the host."""
    scores = widen(scores)
    outcome = to_numpy(cast(passes(scores, threshold), "int8") - cast(scores != scores, "int8"))
    return Column(outcome, None, outcome < 0)


def as_float32(threshold: float) -> float:
    """The threshold that float32 scores are compared with."""
    with np.errstate(over="ignore"):
        return float(np.float32(threshold))
