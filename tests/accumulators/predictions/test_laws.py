"""The shared laws, over each way that `Predictions` reads a row, alone and in the wrappers."""

import numpy as np

import fourfold as ff
from tests.laws import Laws


class TestScores(Laws):
    float_sums, large = True, 600_000

    def new(self):
        return ff.Predictions(ff.Scores(max_bins=256))

    def data(self, rng, n):
        return {"y_true": None, "y_pred": rng.random(n)}

    def spoil(self, data):
        data["y_pred"][-1] = 1.5


class TestLabels(Laws):
    large = 300_000

    def new(self):
        return ff.Predictions(ff.Confusion())

    def data(self, rng, n):
        names = np.array([f"class {i}" for i in range(9)], object)
        return {"y_true": None, "y_pred": names[rng.geometric(0.3, n) % 9]}


class TestWeightedLogits(Laws):
    float_sums, large = True, 300_000

    def new(self):
        return ff.Predictions(ff.Confusion(["a", "b", "c"], missing="skip"))

    def data(self, rng, n):
        logits = rng.normal(size=(n, 3)).astype(np.float32)
        logits[:-1][rng.random(n - 1) < 0.1, 1] = np.nan
        return {"y_true": None, "y_pred": logits, "sample_weight": rng.random(n), "mask": rng.random(n) < 0.9}


class TestWindowedSlices(TestScores):
    large = 200_000

    def new(self):
        return ff.Windowed(ff.Sliced(super().new()), every=10, keep=30)

    def data(self, rng, n):
        return super().data(rng, n) | {"by": rng.choice(["a", "b"], n), "time": rng.integers(0, 50, n)}


class TestGroupedThreshold(Laws):
    large = 200_000

    def new(self):
        return ff.Grouped(ff.Predictions(ff.Confusion(positive="spam", threshold=0.7)), folds=8)

    def data(self, rng, n):
        return {"y_true": None, "y_pred": rng.random(n), "group": rng.integers(0, 1000, n)}
