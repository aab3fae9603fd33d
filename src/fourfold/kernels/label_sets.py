"""Counts indicator matrices. Outcomes are in the order TP, FP, FN, TN, by label and by row."""

import numpy as np

from fourfold._types import Array
from fourfold.kernels.compiler import helper, kernel


@kernel("const uint8[:,:], const uint8[:,:], int64[:,:], int64[:,:]")
def count_cells(truth: Array, pred: Array, by_label: Array, by_row: Array) -> None:
    """Fill both tables from zeros and ones. It has no branch, and narrow sums, so it vectorises."""
    rows, labels = truth.shape
    both, true, predicted = np.zeros(labels, np.int32), np.zeros(labels, np.int32), np.zeros(labels, np.int32)
    for i in range(rows):
        tp = positives = flagged = np.int32(0)
        for j in range(labels):
            t, p = np.int32(truth[i, j]), np.int32(pred[i, j])
            both[j] += t & p
            true[j] += t
            predicted[j] += p
            tp, positives, flagged = np.int32(tp + (t & p)), np.int32(positives + t), np.int32(flagged + p)
        by_row[i, 0], by_row[i, 1], by_row[i, 2] = tp, flagged - tp, positives - tp
        by_row[i, 3] = labels - positives - flagged + tp
    for j in range(labels):
        by_label[0, j], by_label[1, j], by_label[2, j] = both[j], predicted[j] - both[j], true[j] - both[j]
        by_label[3, j] = rows - true[j] - predicted[j] + both[j]


@kernel("const uint8[:,:], const uint8[:,:], const uint8[:,:], const T[:], T[:,:], int64[:,:]")
def weigh_cells(
    truth: Array, pred: Array, live: Array, weight: Array, by_label: Array, by_row: Array
) -> None:
    """`count_cells` into tables of zeros, for the live cells of weighted rows."""
    for i in range(truth.shape[0]):
        for j in range(truth.shape[1]):
            outcome = np.uint64(3 - truth[i, j] - 2 * pred[i, j]) & np.uint64(3)
            by_label[outcome, j] += weight[i] * live[i, j]
            by_row[i, outcome] += live[i, j]


@helper
def _slot(key: Array, keys: Array, totals: Array) -> np.uint64:
    mixed = np.uint64(0)
    for j in range(4):
        mixed = (mixed + np.uint64(key[j])) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    mask = np.uint64(len(totals) - 1)
    slot = mixed & mask
    while totals[slot] and (
        keys[slot, 0] != key[0]
        or keys[slot, 1] != key[1]
        or keys[slot, 2] != key[2]
        or keys[slot, 3] != key[3]
    ):
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel("const int64[:,:], const T[:], int64, int64[:,:], T[:], T[:]")
def group_rows(
    by_row: Array, weight: Array, used: int, keys: Array, totals: Array, carry: Array
) -> tuple[int, int]:
    """Add rows to a hash table, of a power-of-two length, in which a total of 0 marks a free slot.

    It stops when the table is half full, and returns the rows taken and the slots in use.
    """
    for i in range(len(by_row)):
        if not weight[i]:
            continue
        slot = _slot(by_row[i], keys, totals)
        if not totals[slot]:
            if 2 * used >= len(totals):
                return i, used
            for j in range(4):
                keys[slot, j] = by_row[i, j]
            used += 1
        term = weight[i] - carry[slot]  # Kahan's summation.
        total = totals[slot] + term
        carry[slot] = (total - totals[slot]) - term
        totals[slot] = total
    return len(by_row), used
