"""The plain counting kernels again, in NumPy.

Loading numba takes half a second and 100 MB. A command that spends its time parsing files never earns
that back, though these are several times slower than the kernels.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fourfold._types import Array
from fourfold.kernels import counting


@contextmanager
def numpy_counting() -> Iterator[None]:
    """Within this, counting unweighted labels compiles nothing, in any thread."""
    stand_ins = (count_pairs, count_binary, count_codes)
    for stand_in in stand_ins:
        getattr(counting, stand_in.__name__).stand_in = stand_in
    try:
        yield
    finally:
        for stand_in in stand_ins:
            getattr(counting, stand_in.__name__).stand_in = None


def count_pairs(
    truth: Array, pred: Array, first: int, size: int, ignoring: bool, ignore: int, table: Array
) -> int:
    if ignoring:
        truth, pred = truth[truth != ignore], pred[truth != ignore]
    truth, pred = truth - first, pred - first
    if max(truth.view(np.uint64).max(initial=0), pred.view(np.uint64).max(initial=0)) >= size and len(truth):
        return -1
    count_codes(truth, pred, True, table)
    return len(truth)


def count_binary(truth: Array, pred: Array, table: Array) -> int:
    return count_pairs(truth.astype(np.int64), pred.astype(np.int64), 0, 2, False, 0, table)


def count_codes(truth: Array, pred: Array, joint: bool, table: Array) -> None:
    width = table.shape[1]
    if joint:
        cells = truth * width + pred
    else:
        wrong = truth != pred
        cells = np.concatenate([truth[~wrong], width + pred[wrong], 2 * width + truth[wrong]])
    np.add.at(table.reshape(-1), cells, table.dtype.type(1))
