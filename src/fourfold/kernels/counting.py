"""Counts (truth, prediction) pairs.

A table is either joint, with truth in rows, or three rows of per-class TP, FP and FN. numba checks no
bounds, so these loops do. Unsigned indices make that one comparison, and spare numba's test for negatives.
"""

import numpy as np

from fourfold._types import Array
from fourfold.kernels.compiler import helper, kernel

_TILE = 512


@kernel("const int64[:], const int64[:], int64, int64, boolean, int64, T[:,:]")
def count_pairs(
    truth: Array, pred: Array, first: int, size: int, ignoring: bool, ignore: int, table: Array
) -> int:
    """Count labels `first` to `first + size - 1` into a joint table, and return the rows counted.

    Any other label returns -1 with the table as it was. Undoing is cheaper than checking beforehand.
    """
    if not size:  # Ignored rows borrow the first cell, which an empty table lacks.
        return -1 if len(truth) else 0
    cells, width = table.reshape(-1), np.uint32(table.shape[1])
    places = np.empty(_TILE, np.uint32)
    counted = 0
    for start in range(0, len(truth), _TILE):
        # Checking a tile vectorises, and leaves a loop so short that its cache misses overlap.
        true, predicted = truth[start : start + _TILE], pred[start : start + _TILE]
        ignored = stray = 0
        for i in range(len(true)):
            t, p = true[i] - first, predicted[i] - first
            kept = -np.int64(not (ignoring and true[i] == ignore))
            ignored += kept + 1  # type: ignore[assignment]
            stray |= (t | p | (size - 1 - t) | (size - 1 - p)) & kept
            places[i] = (np.uint32(t) * width + np.uint32(p)) & np.uint32(kept)
        if stray < 0:
            for i in range(start):
                if not (ignoring and truth[i] == ignore):
                    table[truth[i] - first, pred[i] - first] -= 1
            return -1
        for i in range(len(true)):
            cells[places[i]] += 1
        cells[0] -= ignored
        counted += len(true) - ignored
    return counted


@kernel("const T[:], const T[:], int64[:,:]")
def count_binary(truth: Array, pred: Array, table: Array) -> int:
    """`count_pairs` for the labels 0 and 1. It has no branch, so it vectorises."""
    true = predicted = both = bits = 0
    for i in range(len(truth)):
        t, p = np.int64(truth[i]), np.int64(pred[i])
        true += t  # type: ignore[assignment]
        predicted += p  # type: ignore[assignment]
        both += t & p  # type: ignore[assignment]
        bits |= t | p  # type: ignore[assignment]
    if bits & ~1:
        return -1
    table[0, 0] += len(truth) - true - predicted + both
    table[0, 1] += predicted - both
    table[1, 0] += true - both
    table[1, 1] += both
    return len(truth)


@kernel("const int64[:], const int64[:], boolean, T[:,:]")
def count_codes(truth: Array, pred: Array, joint: bool, table: Array) -> None:
    """Count checked codes into either kind of table."""
    limit = np.uint64(table.shape[1])
    for i in range(len(truth)):
        t, p = np.uint64(truth[i]), np.uint64(pred[i])
        if t >= limit or p >= limit:
            continue
        if joint:
            table[t, p] += 1
        else:
            table[0, t] += t == p
            table[1, p] += t != p
            table[2, t] += t != p


@kernel("const int64[:], const int64[:], const int64[:], int64[:,:,:]")
def count_groups(groups: Array, truth: Array, pred: Array, tables: Array) -> None:
    """Count checked codes into one joint table for each group."""
    n, limit = np.uint64(tables.shape[0]), np.uint64(tables.shape[1])
    for i in range(len(truth)):
        group, t, p = np.uint64(groups[i]), np.uint64(truth[i]), np.uint64(pred[i])
        if group < n and t < limit and p < limit:
            tables[group, t, p] += 1


@helper
def _add(table: Array, carry: Array, row: int, column: int, weight: float) -> None:
    # Kahan's summation: a plain sum of ten million weights drifts by more than 1e-10.
    term = weight - carry[row, column]
    total = table[row, column] + term
    carry[row, column] = (total - table[row, column]) - term
    table[row, column] = total


@kernel("const int64[:], const int64[:], const float64[:], boolean, float64[:,:], float64[:,:]")
def weigh_codes(truth: Array, pred: Array, weight: Array, joint: bool, table: Array, carry: Array) -> None:
    """`count_codes` with weights. `carry` holds the rounding error of each cell."""
    limit = table.shape[1]
    for i in range(len(truth)):
        t, p = truth[i], pred[i]
        if not (0 <= t < limit and 0 <= p < limit):
            continue
        if joint:
            _add(table, carry, t, p, weight[i])
        elif t == p:
            _add(table, carry, 0, t, weight[i])
        else:
            _add(table, carry, 1, p, weight[i])
            _add(table, carry, 2, t, weight[i])


@kernel("const int64[:], int64[:], int64[:]")
def order_by_group(groups: Array, ends: Array, order: Array) -> None:
    """A stable counting sort. `ends` comes in as each group's start in `order`, and leaves as its end."""
    for i in range(len(groups)):
        group = np.uint64(groups[i])
        order[ends[group]] = i
        ends[group] += 1
