"""`MultiLabel` against torchmetrics, with its checks off."""

import numpy as np
import pytest
import sklearn.metrics
import torch
import torchmetrics.classification as tm

import fourfold as ff


@pytest.mark.parametrize("scores", [True, False])
def test_hundred_thousand_rows(race, scores):
    """From a new object to macro F1. Ours also keeps the histogram behind the samples average."""
    rng = np.random.default_rng(0)
    y = (rng.random((100_000, 100)) < 0.1).astype(np.int64)
    p = (0.4 * y + 0.6 * rng.random(y.shape)).astype(np.float32)
    p = p if scores else (p > 0.5).astype(np.int64)
    ty, tp = torch.from_numpy(y), torch.from_numpy(p)
    threshold = float(np.nextafter(np.float32(0.5), 1)) if scores else None  # Theirs is score > 0.5.

    def ours():
        return ff.MultiLabel(100, threshold=threshold).update(y, p).f1("macro")

    def torchmetrics():
        metric = tm.MultilabelF1Score(100, validate_args=False)
        metric.update(tp, ty)
        return float(metric.compute())

    assert ours() == pytest.approx(torchmetrics(), abs=1e-6)
    assert ours() == pytest.approx(sklearn.metrics.f1_score(y, p > 0.5, average="macro"))
    work = f"`MultiLabel`, 100,000 × 100 {'float32 scores' if scores else 'indicators'}"
    race(work, ours, {"torchmetrics": torchmetrics}, target=4)
