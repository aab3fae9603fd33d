"""The shared laws, over each form of `Scores`, alone and in `Sliced`."""

import numpy as np
import pytest

import fourfold as ff
from tests.laws import Laws

pytestmark = pytest.mark.filterwarnings("ignore:binning leaves")


class TestBinary(Laws):
    float_sums = True

    def new(self):
        return ff.Scores(thresholds=(0.7, 0.2))

    def data(self, rng, n):
        return {"y_true": rng.integers(0, 2, n), "y_pred": rng.random(n, np.float32)}

    def spoil(self, data):
        data["y_pred"][-1] = 2.5


class TestFewBins(Laws):
    def new(self):
        return ff.Scores(kind="rank", max_bins=7, positive="spam")

    def data(self, rng, n):
        scores = np.where(
            rng.random(n) < 0.1, rng.choice([np.inf, -np.inf, 0.0, -0.0], n), rng.normal(size=n)
        )
        return {"y_true": rng.choice(np.array(["ham", "spam", "eggs"], object), n), "y_pred": scores}


class TestWeighted(Laws):
    float_sums = True

    def new(self):
        return ff.Scores(kind="logit", max_bins=100, missing="skip")

    def data(self, rng, n):
        scores = rng.normal(size=n).round(2)
        scores[:-1][rng.random(n - 1) < 0.1] = np.nan
        extra = {"sample_weight": rng.random(n) * (rng.random(n) < 0.7), "mask": rng.random(n) < 0.9}
        return {"y_true": rng.choice([-1, 1], n), "y_pred": scores} | extra


class TestTwoColumns(TestBinary):
    def data(self, rng, n):
        return {"y_true": rng.integers(0, 2, n), "y_pred": rng.dirichlet([1, 1], n)}


class TestMulticlass(Laws):
    float_sums = True
    large = 300_000

    def new(self):
        return ff.Scores(kind="logit", max_bins=50, ignore=-100, missing="skip")

    def data(self, rng, n):
        scores = rng.normal(size=(n, 4)).astype(np.float32)
        scores[:-1][rng.random(n - 1) < 0.1, 2] = np.nan
        return {"y_true": np.r_[rng.choice([-100, 0, 1, 3], n - 1), 0], "y_pred": scores}


class TestMultilabel(Laws):
    large = 300_000

    def new(self):
        return ff.Scores(list("abcd"), kind="rank", multilabel=True, max_bins=50, ignore=-1)

    def data(self, rng, n):
        truth = rng.integers(-1, 2, (n, 4))
        truth[-1] = 1
        return {"y_true": truth, "y_pred": rng.random((n, 4), np.float32)}


class TestWeightedMultilabel(TestMultilabel):
    float_sums = True

    def new(self):
        return ff.Scores(multilabel=True, ignore=-1)

    def data(self, rng, n):
        return super().data(rng, n) | {"sample_weight": rng.random(n) * (rng.random(n) < 0.7)}


class InSlices:
    large = 200_000

    def new(self):
        return ff.Sliced(super().new())

    def data(self, rng, n):
        return super().data(rng, n) | {"by": rng.geometric(0.3, n)}


class TestSlicedBinary(InSlices, TestBinary):
    pass


class TestSlicedWeighted(InSlices, TestWeighted):
    pass


class TestSlicedMulticlass(InSlices, TestMulticlass):
    pass


class TestSlicedMultilabel(InSlices, TestMultilabel):
    pass
