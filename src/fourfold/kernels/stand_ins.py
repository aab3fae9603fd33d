"""The kernels that count plain labels again, in NumPy.

Loading numba takes half a second and 100 MB. A command that spends its time parsing files never earns
that back, though these are several times slower than the kernels.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fourfold._types import Array
from fourfold.kernels import checking, counting

_PLAIN = (np.dtype(np.int64), np.dtype(np.int64))


@contextmanager
def numpy_counting() -> Iterator[None]:
    """Within this, counting labels with no weights, gaps or slices compiles nothing, in any thread."""
    counting.count_labels.stand_ins, checking.look_up.stand_ins = {_PLAIN: count_labels}, {(): look_up}
    try:
        yield
    finally:
        counting.count_labels.stand_ins = checking.look_up.stand_ins = {}


def count_labels(
    truth: Array, pred: Array, size: int, width: int, rows: Array, cells: Array, tile: Array
) -> bool:
    if len(truth) != len(pred):
        return False
    if len(truth) and max(truth.view(np.uint64).max(), pred.view(np.uint64).max()) >= size:
        return False
    places = truth * width
    places += pred
    np.add.at(cells, places, 1)
    rows[0, 0] += len(truth)
    return True


def look_up(values: Array, low: int, table: Array, ignoring: bool, ignore: int, out: Array) -> int:
    out[:] = table[np.minimum((values - low).view(np.uint64), len(table) - 1)]
    if ignoring:
        out[values == ignore] = checking.IGNORED
    return int(out.min(initial=0))
