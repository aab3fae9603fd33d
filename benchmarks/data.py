"""Predictions for the benchmarks to count."""

import numpy as np


def labels(n, classes):
    """Truth, and predictions of which about four in five are right."""
    rng = np.random.default_rng(0)
    truth = rng.integers(0, classes, n)
    return truth, np.where(rng.random(n) < 0.8, truth, rng.integers(0, classes, n))


def logits(n, classes):
    """Truth, and float32 logits that favour the predictions of `labels`."""
    truth, pred = labels(n, classes)
    scores = np.random.default_rng(1).standard_normal((n, classes), np.float32)
    scores[np.arange(n), pred] += 4
    return truth, scores


def scored(n):
    """Balanced truth, and float32 probabilities with an AUC of about 0.92."""
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 2, n)
    return truth, (1 / (1 + np.exp(-rng.normal(2 * truth - 1)))).astype(np.float32)
