"""Reduces per-class scores. Ties go to the lowest column, and a row that holds NaN gives -1."""

from collections.abc import Callable

import numpy as np

from fourfold._types import Array
from fourfold.kernels.compiler import kernel

_WIDE = 48  # From about here NumPy's vectorised argmax beats a scalar loop.


def argmax(scores: Array) -> Array:
    """The best column of each row of a float32 or float64 matrix, in any memory order."""
    rows, columns = scores.shape
    best = np.empty(rows, np.int64)
    if scores.strides[0] < scores.strides[1] and rows > 1:
        _argmax_planes[scores.dtype](np.ascontiguousarray(scores.T), np.empty(rows, scores.dtype), best)
    elif columns < _WIDE:
        _argmax_rows[scores.dtype](np.ascontiguousarray(scores), best)
    else:
        scores.argmax(axis=1, out=best)  # It stops at a NaN.
        best[np.isnan(scores[np.arange(rows), best])] = -1
    return best


@kernel("const T[:,:], int64[:]")
def _argmax_rows(scores: Array, out: Array) -> None:
    for i in range(scores.shape[0]):
        top, best = scores[i, 0], 0
        total = top
        for j in range(1, scores.shape[1]):
            score = scores[i, j]
            best = j if score > top else best
            top = score if score > top else top
            total += score  # The cheapest test for a NaN, though inf - inf also trips it.
        if total != total:
            for j in range(scores.shape[1]):
                best = -1 if scores[i, j] != scores[i, j] else best
        out[i] = best


@kernel("const T[:,:], T[:], int64[:]")
def _argmax_planes(planes: Array, top: Array, out: Array) -> None:
    """For (classes, rows), the order of segmentation logits. It vectorises across the rows."""
    for i in range(planes.shape[1]):
        top[i], out[i] = -np.inf, 0
    for j in range(planes.shape[0]):
        for i in range(planes.shape[1]):
            score = planes[j, i]
            out[i] = j if score > top[i] else out[i]
            top[i] = score if score > top[i] or score != score else top[i]
    for i in range(planes.shape[1]):
        out[i] = -1 if top[i] != top[i] else out[i]


@kernel("const T[:,:], const int64[:], const int64[:], int64[:]")
def rank_of(scores: Array, rows: Array, columns: Array, out: Array) -> None:
    """How many columns of row `rows[i]` come before `columns[i]`."""
    for i in range(len(rows)):
        row, column = rows[i], columns[i]
        own = scores[row, column]
        ahead = 0
        for j in range(scores.shape[1]):
            ahead += (scores[row, j] > own) | ((scores[row, j] == own) & (j < column))
        out[i] = ahead


def plan_argmax(example: Array) -> Callable[[Array, Array], int]:
    """For matrices with the dtype and strides of `example`, a function `(scores, out)`.

    It fills contiguous int64 `out` with each row's best column, or -1, and returns the number of those.
    """

    def run(scores: Array, out: Array) -> int:
        out[:] = argmax(_widened(scores))
        return int(np.count_nonzero(out < 0))

    return run


def plan_ranks(example: Array) -> Callable[[Array, Array, Array], None]:
    """Likewise a function `(scores, columns, out)`: how many columns of row i come before `columns[i]`.

    Both are contiguous int64. A column out of range, or a row with NaN, gives any number.
    """

    def run(scores: Array, columns: Array, out: Array) -> None:
        scores = np.ascontiguousarray(_widened(scores))
        rank_of[scores.dtype](scores, np.arange(len(out)), columns.clip(0, scores.shape[1] - 1), out)

    return run


def _widened(scores: Array) -> Array:
    if scores.dtype.kind == "V":
        return np.left_shift(scores.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    return scores.astype(np.float32) if scores.itemsize == 2 else scores
