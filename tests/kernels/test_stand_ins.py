import numpy as np
import pytest

from fourfold.kernels import checking, counting, stand_ins

TRUTH, PRED = np.random.default_rng(0).integers(0, 4, (2, 200))
INT64 = np.dtype(np.int64)
PLAIN = (INT64, INT64)


@pytest.mark.parametrize("rows", [0, 200])
@pytest.mark.parametrize(
    ("truth", "pred", "size"),
    [
        (TRUTH, PRED, 4),
        (TRUTH, PRED, 3),
        (TRUTH, -PRED, 5),
        (TRUTH % 2, PRED % 2, 2),
        (TRUTH % 2, PRED, 2),
        (TRUTH, PRED[1:], 4),
    ],
)
def test_pairs_are_counted_or_refused_alike(rows, truth, pred, size):
    results = []
    for count in (counting.count_labels[PLAIN], stand_ins.count_labels):
        table, cells = np.ones((1, 3), np.int64), np.ones(25, np.int64)
        done = count(truth[:rows], pred[:rows], size, 5, table, cells, np.empty(2, np.uint32))
        results.append((done, table.tolist(), cells.tolist()))
    assert results[0] == results[1]


@pytest.mark.parametrize("low", [0, -1, 2, -(2**63), 2**63 - 2])
@pytest.mark.parametrize("ignoring", [False, True])
def test_labels_are_looked_up_alike(low, ignoring):
    out, table = np.empty((2, 200), np.int64), np.array([2, 0, 1, -1])
    lowest = checking.look_up(TRUTH, low, table, ignoring, 3, out[0])
    assert stand_ins.look_up(TRUTH, low, table, ignoring, 3, out[1]) == lowest
    assert out[0].tolist() == out[1].tolist()


def test_the_stand_ins_leave_with_their_block(monkeypatch):
    monkeypatch.delitem(counting.count_labels, PLAIN, raising=False)
    with stand_ins.numpy_counting():
        assert counting.count_labels[PLAIN] is stand_ins.count_labels
    assert (counting.count_labels.stand_ins, PLAIN in counting.count_labels) == ({}, False)
