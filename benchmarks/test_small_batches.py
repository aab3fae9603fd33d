"""The ordinary calls of a training or serving loop, against libraries and a hand-written line of NumPy.

Our checks are on. The line has none, and torchmetrics has its checks off.
"""

from collections import Counter

import numpy as np
import pytest
import sklearn.metrics
import torch
import torcheval.metrics as te
import torchmetrics.classification as tm

import fourfold as ff
from benchmarks.data import labels, logits, scored


def test_labels(race):
    y, p = labels(256, 10)
    cm, total = ff.Confusion(10), np.zeros(100, np.int64)

    def line():
        nonlocal total
        total += np.bincount(y * 10 + p, minlength=100)

    line()
    assert cm.update(y, p).matrix().ravel().tolist() == total.tolist()
    race.steady("256 labels", cm, lambda: cm.update(y, p), {"the line": line}, target=1.8)


def test_weights(race):
    y, p = labels(256, 10)
    w = np.random.default_rng(1).random(256)
    cm, total = ff.Confusion(10), np.zeros(100)

    def line():
        nonlocal total
        total += np.bincount(y * 10 + p, w, minlength=100)

    line()
    assert cm.update(y, p, sample_weight=w).matrix().ravel() == pytest.approx(total)
    race.steady(
        "256 rows with weights", cm, lambda: cm.update(y, p, sample_weight=w), {"the line": line}, target=1
    )


def test_mask(race):
    y, p = labels(256, 10)
    mask = np.random.default_rng(1).random(256) < 0.9
    cm, total = ff.Confusion(10), np.zeros(100, np.int64)

    def line():
        nonlocal total
        total += np.bincount((y * 10 + p)[mask], minlength=100)

    line()
    assert cm.update(y, p, mask=mask).matrix().ravel().tolist() == total.tolist()
    race.steady("256 rows with a mask", cm, lambda: cm.update(y, p, mask=mask), {"the line": line}, target=1)


def test_slices(race):
    y, p = labels(256, 10)
    by = np.random.default_rng(1).integers(0, 20, 256)
    sliced, total = ff.Sliced(ff.Confusion(10)), np.zeros(2000, np.int64)

    def line():
        nonlocal total
        total += np.bincount(by * 100 + y * 10 + p, minlength=2000)

    line()
    assert (
        np.ravel([part.matrix() for part in sliced.update(y, p, by=by).values()]).tolist() == total.tolist()
    )
    race.steady(
        "256 rows in 20 slices", sliced, lambda: sliced.update(y, p, by=by), {"the line": line}, target=1
    )


def test_scores_at_a_threshold(race):
    y, p = map(torch.from_numpy, scored(256))
    cm, matrix, f1 = ff.Confusion(threshold=0.5), te.BinaryConfusionMatrix(), te.BinaryF1Score()
    assert cm.update(y, p).matrix().tolist() == matrix.update(p, y).compute().tolist()
    assert cm.f1() == pytest.approx(f1.update(p, y).compute().item())
    peers = {"torcheval": lambda: matrix.update(p, y), "torcheval (counts)": lambda: f1.update(p, y)}
    race.steady("256 scores at a threshold, as tensors", cm, lambda: cm.update(y, p), peers, target=7)


def test_logits_with_top_five(race):
    y, p = map(torch.from_numpy, logits(256, 10))
    cm, top = ff.Confusion(10, top_k=(5,)).update(y, p), te.MulticlassAccuracy(k=5)
    assert cm.top_k_accuracy(5) == pytest.approx(top.update(p, y).compute().item())
    peers = {"torcheval (top-5 alone)": lambda: top.update(p, y)}
    race.steady("256 × 10 logits with top-5, as tensors", cm, lambda: cm.update(y, p), peers, target=5)


def against_torchmetrics(classes, y, p, cm, ignore=None):
    matrix = tm.MulticlassConfusionMatrix(classes, ignore_index=ignore, validate_args=False)
    counts = tm.MulticlassStatScores(classes, average=None, ignore_index=ignore, validate_args=False)
    assert cm.matrix().tolist() == matrix(p, y).tolist()
    return {"torchmetrics": lambda: matrix.update(p, y), "torchmetrics (counts)": lambda: counts.update(p, y)}


def test_bfloat16_logits(race):
    y, p = map(torch.from_numpy, logits(256, 10))
    p = p.bfloat16()
    cm = ff.Confusion(10).update(y, p)
    peers = against_torchmetrics(10, y, p, cm)
    race.steady("256 × 10 logits in bfloat16", cm, lambda: cm.update(y, p), peers, target=5)


def test_token_logits(race):
    y, p = map(torch.from_numpy, logits(16 * 128, 9))
    y, p = y.reshape(16, 128), p.reshape(16, 128, 9)
    lengths = torch.from_numpy(np.random.default_rng(2).integers(64, 129, (16, 1)))
    y[torch.arange(128) >= lengths] = -100
    cm = ff.Confusion(9, ignore=-100).update(y, p, class_axis=-1)
    peers = against_torchmetrics(9, y.reshape(-1), p.reshape(-1, 9), cm, ignore=-100)
    work = "16 × 128 × 9 token logits, -100 ignored"
    race.steady(work, cm, lambda: cm.update(y, p, class_axis=-1), peers, target=6)


def test_multilabel_scores(race):
    y, p = (torch.from_numpy(column.reshape(256, 20)) for column in scored(256 * 20))
    tags = ff.MultiLabel(20, threshold=0.5).update(y, p)
    peer = tm.MultilabelF1Score(20, validate_args=False)
    assert tags.f1("macro") == pytest.approx(peer(p, y).item())
    peers = {"torchmetrics": lambda: peer.update(p, y)}
    race.steady("256 × 20 multilabel scores, as tensors", tags, lambda: tags.update(y, p), peers, target=8)


def test_lists_of_strings(race):
    names = [f"category_{i}" for i in range(10)]
    y, p = ([names[code] for code in codes] for codes in labels(256, 10))
    cm, pairs = ff.Confusion().update(y, p), Counter()
    assert cm.matrix().tolist() == sklearn.metrics.confusion_matrix(y, p).tolist()
    peers = {"`Counter.update`": lambda: pairs.update(zip(y, p))}  # noqa: B905
    race.steady("Two lists of 256 strings", cm, lambda: cm.update(y, p), peers, target=0.8)
