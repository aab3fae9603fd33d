import numpy as np
import pytest

from fourfold.kernels import counting, stand_ins

TRUTH, PRED = np.random.default_rng(0).integers(0, 4, (2, 200))


def assert_alike(name, *arguments, shape=(5, 5), dtype=np.int64):
    tables = np.ones((2, *shape), dtype)
    expected = getattr(counting, name)[np.dtype(dtype)](*arguments, tables[0])
    assert getattr(stand_ins, name)(*arguments, tables[1]) == expected
    assert tables[1].tolist() == tables[0].tolist()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("rows", [0, 200])
@pytest.mark.parametrize(("first", "size"), [(0, 4), (-1, 5), (0, 3), (1, 3), (0, 0), (-(2**63), 4)])
@pytest.mark.parametrize("ignoring", [False, True])
def test_pairs_are_counted_or_refused_alike(dtype, rows, first, size, ignoring):
    pred = np.where(TRUTH == 3, 3, PRED % 3)
    assert_alike("count_pairs", TRUTH[:rows], pred[:rows], first, size, ignoring, 3, dtype=dtype)


@pytest.mark.parametrize("pred", [PRED % 2, PRED, -(PRED % 2)])
def test_binary_pairs_are_counted_or_refused_alike(pred):
    assert_alike("count_binary", TRUTH % 2, pred)


@pytest.mark.parametrize(("joint", "shape"), [(True, (5, 5)), (False, (3, 5))])
def test_codes_are_counted_alike(joint, shape):
    assert_alike("count_codes", TRUTH, PRED, joint, shape=shape)


def test_the_stand_ins_leave_with_their_block():
    unused = np.dtype(np.uint16)
    with stand_ins.numpy_counting():
        assert counting.count_binary[unused] is stand_ins.count_binary
    assert (counting.count_binary.stand_in, unused in counting.count_binary) == (None, False)
