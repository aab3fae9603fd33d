import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fourfold as ff

RNG = np.random.default_rng(0)
P, LOGITS = RNG.random(500), RNG.normal(size=(500, 3))


@pytest.mark.parametrize(
    ("template", "given", "rate", "mean"),
    [
        (ff.Scores(), P, (P >= 0.5).mean(), P.mean()),
        (ff.Scores(), P[:, None].tolist(), (P >= 0.5).mean(), P.mean()),
        (ff.Scores(), np.c_[1 - P, P], (P >= 0.5).mean(), P.mean()),
        (ff.Scores(["spam", "ham"], positive="spam"), np.c_[1 - P, P], (P <= 0.5).mean(), 1 - P.mean()),
        (ff.Scores(positive="spam", thresholds=0.9), pd.Series(P), (P >= 0.9).mean(), P.mean()),
        (ff.Scores([0, 1, 255], ignore=255), P, (P >= 0.5).mean(), P.mean()),
        (ff.Scores(kind="logit"), LOGITS[:, 0], (LOGITS[:, 0] >= 0).mean(), expit(LOGITS[:, 0]).mean()),
        (ff.Scores(kind="rank", thresholds=30), 100 * P, (P >= 0.3).mean(), None),
        (ff.Confusion(threshold=0.2), P, (P >= 0.2).mean(), None),
        (ff.Confusion(), P > 0.8, (P > 0.8).mean(), None),
        (ff.Confusion(ignore=0), P > 0.8, (P > 0.8).mean(), None),
        (ff.Confusion(positive=2), LOGITS, (LOGITS.argmax(1) == 2).mean(), None),
    ],
)
def test_rows_are_read_as_the_template_would(template, given, rate, mean):
    said = ff.Predictions(template).update(None, given).update(None, given)
    expected = {"selection_rate": rate} | ({} if mean is None else {"mean_score": mean})
    assert (said.count, said.selection_rate()) == (1000, pytest.approx(rate))
    assert said.compute() == pytest.approx(expected)
    if mean is None:
        with pytest.raises(ff.InputError, match="mean_score needs probabilities"):
            said.mean_score()


def test_several_classes():
    shares = np.bincount(LOGITS.argmax(1)) / 500
    probabilities = np.exp(LOGITS) / np.exp(LOGITS).sum(1, keepdims=True)
    said = ff.Predictions(ff.Scores(["a", "b", "c"], kind="logit")).update(None, LOGITS)
    expected = {f"selection_rate[{name}]": share for name, share in zip("abc", shares, strict=True)}
    assert said.compute() == pytest.approx(expected | {"mean_score": probabilities.max(1).mean()})
    assert said.selection_rate("b") == shares[1]
    assert said == said.empty().update(None, LOGITS.reshape(5, 100, 3).swapaxes(1, 2), class_axis=1)


def test_slices_and_intervals():
    by = np.arange(500) % 2
    said = ff.Sliced(ff.Predictions(ff.Scores())).update(None, P, by=by)
    assert said.table()["mean_score"] == pytest.approx([P[::2].mean(), P[1::2].mean()])
    labelled = ff.Scores().update(by, P)
    assert said.interval("selection_rate") == labelled.interval("selection_rate")
    assert labelled.mean_score() == pytest.approx(P.mean())
    low, high = said.interval("mean_score")
    assert (high - low) / 2 == pytest.approx(1.96 * P.std() / math.sqrt(500), rel=0.05)
    grouped = ff.Grouped(ff.Predictions(ff.Scores())).update(None, P.repeat(9), group=np.arange(4500) // 9)
    assert grouped.interval("mean_score") == pytest.approx((low, high), abs=0.008)


@pytest.mark.parametrize(
    ("template", "y_true", "y_pred", "message"),
    [
        (ff.Scores(), [0, 1], [0.1, 0.2], r"update\(None, y_pred\)"),
        (ff.Scores(), np.zeros(2, np.int8), np.ones(2), r"update\(None, y_pred\)"),
        (ff.Scores(), None, [0.1, 1.2], "^y_pred has 1.2 .*row 1"),
        (ff.Scores(), None, [0.1, None], "^y_pred .*missing"),
        (ff.Scores(), None, np.zeros((2, 3, 4)), "class_axis="),
        (ff.Scores(), None, [[0.1], [0.1, 0.2]], "unlike length"),
        (ff.Confusion(), None, np.ones((2, 3), int), "flatten"),
        (ff.Confusion(), None, [0.5], "^y_pred has 0.5.*threshold="),
        (ff.Confusion(2), None, [0, 2], "^y_pred has 2 .*not among"),
        (ff.Confusion(positive="a"), None, LOGITS, "Name the columns"),
    ],
)
def test_refusals(template, y_true, y_pred, message):
    said = ff.Predictions(template)
    with pytest.raises(ff.InputError, match=message):
        said.update(y_true, y_pred)
    assert said == ff.Predictions(template)


def test_a_truth_is_refused_also_once_there_is_a_plan():
    said = ff.Predictions(ff.Scores()).update(None, P).update(None, P).update_one(None, 0.5)
    for call in (lambda: said.update(np.zeros(500, np.int8), P), lambda: said.update_one(1, 0.5)):
        with pytest.raises(ff.InputError, match="no truth"):
            call()
    assert said.count == 1001


def test_what_needs_labels_is_refused():
    said = ff.Predictions(ff.Scores()).update(None, P)
    for name in ("recall", "accuracy", "roc_auc", "log_loss", "recall[*]", "selection_rate_weighted"):
        with pytest.raises(ff.InputError, match=r"needs labels|no average"):
            said.compute(name)
    for template in (ff.Sliced(ff.Scores()), ff.Spans(), said, None):
        with pytest.raises(ff.InputError, match="template must be"):
            ff.Predictions(template)
    for template in (ff.Scores(3, multilabel=True), ff.MultiLabel(3), ff.Sliced(ff.MultiLabel(3))):
        with pytest.raises(ff.InputError, match=r"cannot count multilabel.*Sliced\(Predictions"):
            ff.Predictions(template)
    with pytest.raises(ff.MergeError):
        said + ff.Scores()


@pytest.mark.parametrize(
    ("template", "given"), [(ff.Confusion, LOGITS.argmax(1)), (ff.Scores, np.abs(LOGITS) / 9)]
)
def test_relabel(template, given):
    said = ff.Sliced(ff.Predictions(template())).update(None, given, by=P > 0.5).relabel(["a", "b", "c"])
    best = given if given.ndim == 1 else given.argmax(1)
    assert said[1].selection_rate("c") == pytest.approx((best[P > 0.5] == 2).mean())
