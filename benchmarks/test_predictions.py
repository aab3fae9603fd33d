"""Estimates without labels, against isotonic regression and weighted metrics in scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression

import fourfold as ff
from benchmarks.data import scored


def test_counting_and_estimating(race):
    y, p = scored(1_100_000)
    labels, known, scores = y[:100_000], p[:100_000], p[100_000:]

    def ours():
        found = ff.Predictions(ff.Scores()).update(None, scores)
        estimates = found.estimate(ff.Scores().update(labels, known), "accuracy", "f1", "roc_auc")
        return [value for value, _, _ in estimates.values()]

    def theirs():
        chance = IsotonicRegression(out_of_bounds="clip").fit(known, labels).predict(scores)
        truth, twice, weights = np.repeat([1, 0], len(scores)), np.tile(scores, 2), np.r_[chance, 1 - chance]
        return [
            metrics.accuracy_score(truth, twice >= 0.5, sample_weight=weights),
            metrics.f1_score(truth, twice >= 0.5, sample_weight=weights),
            metrics.roc_auc_score(truth, twice, sample_weight=weights),
        ]

    assert ours() == pytest.approx(theirs(), abs=1e-4)
    work = "Three estimates for 1 million scores, from 100,000 labelled rows"
    race(work, ours, {"scikit-learn": theirs}, target=20, rounds=2)
