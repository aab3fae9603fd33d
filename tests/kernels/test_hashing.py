import numpy as np
import pytest

from fourfold.kernels.hashing import Index


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        ([5], [3]),
        ([0], range(-20, 20)),
        (range(2**40, 2**40 + 30), range(30)),
        (range(200), range(200)),
        ([-(2**63), 2**63 - 1], [0, 1]),
        ([0, 2**32], [0, 1]),
    ],
    ids=["one key", "one column", "a small box", "a large box", "the widest", "32 bits apart"],
)
def test_keys_are_numbered_in_order_of_arrival(values, masked):
    rng, index, numbers = np.random.default_rng(0), Index(2), {}
    for rows in (10, 5000, 5000):
        keys = np.array([rng.choice(list(column), rows) for column in values])
        fate = rng.random(rows) < (0.7 if masked else 1)
        pairs = list(zip(map(tuple, keys.T.tolist()), fate, strict=True))
        known = [numbers.get(key, -1) if live else -1 for key, live in pairs]
        assert index.number(keys, fate if masked else None).tolist() == known
        expected = [numbers.setdefault(key, len(numbers)) if live else -1 for key, live in pairs]
        assert index.number(keys, fate if masked else None, add=True).tolist() == expected
