import numpy as np

from fourfold.kernels.checking import DROPPED, to_buckets, widen_halves


def test_every_float16_is_widened_as_numpy_does():
    bits, out = np.arange(2**16).astype(np.uint16), np.empty(2**16, np.float32)
    widen_halves(bits, out)
    expected = bits.view(np.float16).astype(np.float32)
    assert np.array_equal(out, expected, equal_nan=True)
    assert np.array_equal(np.signbit(out), np.signbit(expected))


def test_buckets_do_not_depend_on_the_row_before():
    top = 2**63 - 1
    ends = [DROPPED + 1, DROPPED + 9, -(2**60), -8, -7, -1, 0, 6, 7, 2**60, top - 9, top]
    steps = np.array([step for first in ends for second in ends for step in (first, second)])
    for every in (1, 7, 2**60 + 1):
        out = np.empty_like(steps)
        assert to_buckets[steps.dtype](steps, DROPPED + 1, top, 1, every, top, out)
        assert out.tolist() == [step // every for step in steps.tolist()]
