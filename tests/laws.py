"""The laws that every accumulator obeys.

Subclass `Laws` as `Test...`, and supply `new`, `data` and `spoil`. Data is a dict of `update`'s arguments,
each an array with one entry a row, or a dict of such arrays.
"""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

import fourfold as ff


def rows(data, index):
    return {k: rows(v, index) if isinstance(v, dict) else v[index] for k, v in data.items()}


def uneven(rng, n, parts):
    """The positions 0 to n - 1, shuffled, in pieces of uneven size; some may be empty."""
    order = rng.permutation(n)
    return [order[a:b] for a, b in pairwise([0, *np.sort(rng.integers(0, n + 1, parts - 1)), n])]


class Laws:
    float_sums = False
    """Whether the state holds sums of floats, whose last bits depend on the order."""
    large = 1_200_000
    """Enough rows for the threaded path."""

    def new(self):
        raise NotImplementedError

    def data(self, rng, n):
        raise NotImplementedError

    def spoil(self, data):
        """Make the last row of the data one that must be refused."""
        data["sample_weight"] = np.r_[np.ones(len(data["y_true"]) - 1), -1]
        if "mask" in data:
            data["mask"][-1] = True

    def filled(self, seed, n=300):
        return self.new().update(**self.data(np.random.default_rng(seed), n))

    def assert_same(self, a, b):
        assert a == b
        assert (a.count, a.skipped) == (b.count, b.skipped)
        assert a.compute() == pytest.approx(b.compute(), rel=1e-9, nan_ok=True)
        if not self.float_sums:
            assert a.to_bytes() == b.to_bytes()
            np.testing.assert_equal(a.compute(), b.compute())

    @pytest.mark.parametrize("seed", range(3))
    def test_any_split_order_and_merge_tree(self, seed):
        rng = np.random.default_rng(seed)
        data = self.data(rng, 400)
        whole = self.new().update(**data)
        assert whole.count > 0
        streamed = self.new()
        for piece in uneven(rng, 400, 12):
            assert streamed.update(**rows(data, piece)) is streamed
        self.assert_same(streamed, whole)
        parts = [self.new().update(**rows(data, piece)) for piece in uneven(rng, 400, 12)]
        self.assert_same(sum(parts), whole)
        self.assert_same(ff.merge(reversed(parts)), whole)
        while len(parts) > 1:
            parts.append(parts.pop(rng.integers(len(parts))) + parts.pop(rng.integers(len(parts))))
        self.assert_same(parts[0], whole)

    def test_one_event_at_a_time(self):
        data = self.data(np.random.default_rng(0), 150)
        data.pop("mask", None)
        one = self.new()
        for i in range(150):
            one.update_one(**rows(data, i))
            if i % 50 == 3:
                self.assert_same(one, self.new().update(**rows(data, slice(i + 1))))
        self.assert_same(one, self.new().update(**data))

    def test_a_large_batch_equals_small_ones(self):
        data = self.data(np.random.default_rng(0), self.large)
        small = self.new()
        for start in range(0, self.large, 50_000):
            small.update(**rows(data, slice(start, start + 50_000)))
        ff.set_threads(3)
        try:
            whole = self.new().update(**data)
            self.assert_same(whole, small)
            self.spoil(data)
            with pytest.raises(ff.InputError, match=f"row {self.large - 1}"):
                whole.update(**data)
            self.assert_same(whole, small)
        finally:
            ff.set_threads(None)

    def test_empty_is_the_identity(self):
        a = self.filled(0)
        assert a != a.empty() and a != self.filled(1)
        self.assert_same(a + a.empty(), a)
        self.assert_same(a.empty() + a, a)
        self.assert_same(a.copy().update(**rows(self.data(np.random.default_rng(1), 5), slice(0))), a)
        self.assert_same(a.empty(), self.new())
        self.assert_same(a.reset(), self.new())
        self.assert_same(a.update(**self.data(np.random.default_rng(1), 300)), self.filled(1))

    def test_operands_stay_untouched_and_unshared(self):
        a, b = self.filled(0), self.filled(1)
        before = a.to_bytes(), b.to_bytes()
        into = self.new()
        into += b
        for result in (
            a + b,
            a + a.empty(),
            sum([a]),
            ff.merge([a]),
            a.copy(),
            copy.copy(a),
            a.empty(),
            into,
        ):
            result.update(**self.data(np.random.default_rng(2), 100))
            result += result
            assert (a.to_bytes(), b.to_bytes()) == before

    def test_the_callers_arrays_are_neither_kept_nor_changed(self):
        data, same = (self.data(np.random.default_rng(0), 300) for _ in range(2))
        a = self.new().update(**data)
        np.testing.assert_equal(data, same)
        for key in ("y_true", "y_pred"):
            data[key][:] = data[key][0]
        self.assert_same(a, self.filled(0))

    def test_round_trips(self, tmp_path):
        for a in (self.filled(0), self.new()):
            a.save(tmp_path / "state")
            for back in (
                ff.load(tmp_path / "state"),
                ff.from_bytes(a.to_bytes()),
                pickle.loads(pickle.dumps(a)),
            ):
                assert back.to_bytes() == a.to_bytes()
                self.assert_same(back.update(**self.data(np.random.default_rng(1), 300)), a + self.filled(1))

    def test_a_refused_batch_changes_nothing(self):
        for a in (self.filled(0, 4), self.new()):
            before = a.to_bytes()
            data = self.data(np.random.default_rng(1), 300)
            self.spoil(data)
            with pytest.raises(ff.InputError, match="row 299"):
                a.update(**data)
            assert a.to_bytes() == before

    def test_a_refused_merge_changes_nothing(self):
        a = self.filled(0)
        before = a.to_bytes()
        with pytest.raises(ff.MergeError):
            a += ff.Confusion(labels=["unlike"]).update(["unlike"], ["unlike"])
        assert a.to_bytes() == before

    def test_eight_threads_lose_no_row(self):
        rng = np.random.default_rng(0)
        data = self.data(rng, 1000)
        shared = self.new()

        def work(piece):
            if len(piece) % 3:
                shared.update(**rows(data, piece))
            else:
                shared.__iadd__(self.new().update(**rows(data, piece)))
            assert ff.from_bytes(shared.to_bytes()).count <= 1000

        before = sys.getswitchinterval()
        sys.setswitchinterval(1e-5)
        try:
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(work, uneven(rng, 1000, 48)))
        finally:
            sys.setswitchinterval(before)
        self.assert_same(shared, self.new().update(**data))

    def test_memory_does_not_grow_with_rows(self):
        a = self.filled(0, 2000)
        b = a.copy()
        for _ in range(5):
            b.update(**self.data(np.random.default_rng(0), 2000))
        assert b.count == 6 * a.count
        assert 0 < b.nbytes <= 2 * a.nbytes
