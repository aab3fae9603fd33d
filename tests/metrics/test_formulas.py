"""Every metric against scikit-learn, or against its definition where scikit-learn lacks it."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

import fourfold as ff

pytestmark = pytest.mark.filterwarnings("ignore")

PER_CLASS = {
    "precision": sk.precision_score,
    "recall": sk.recall_score,
    "f1": sk.f1_score,
    "f2": partial(sk.fbeta_score, beta=2),
    "f0.5": partial(sk.fbeta_score, beta=0.5),
    "jaccard": sk.jaccard_score,
}
OVERALL = {
    "accuracy": sk.accuracy_score,
    "error_rate": sk.zero_one_loss,
    "balanced_accuracy": sk.balanced_accuracy_score,
    "mcc": sk.matthews_corrcoef,
    "kappa": sk.cohen_kappa_score,
    "kappa_linear": partial(sk.cohen_kappa_score, weights="linear"),
    "kappa_quadratic": partial(sk.cohen_kappa_score, weights="quadratic"),
}
DEFINITIONS = {
    "specificity": lambda tp, fp, fn, tn: tn / (tn + fp),
    "npv": lambda tp, fp, fn, tn: tn / (tn + fn),
    "fpr": lambda tp, fp, fn, tn: 1 - tn / (tn + fp),
    "fnr": lambda tp, fp, fn, tn: 1 - tp / (tp + fn),
    "fdr": lambda tp, fp, fn, tn: 1 - tp / (tp + fp),
    "false_omission_rate": lambda tp, fp, fn, tn: 1 - tn / (tn + fn),
    "youden": lambda tp, fp, fn, tn: (tp * tn - fp * fn) / ((tp + fn) * (tn + fp)),
    "markedness": lambda tp, fp, fn, tn: (tp * tn - fp * fn) / ((tp + fp) * (tn + fn)),
    "gmean": lambda tp, fp, fn, tn: np.sqrt(tp * tn / ((tp + fn) * (tn + fp))),
    "positive_likelihood_ratio": lambda tp, fp, fn, tn: tp * (fp + tn) / (fp * (tp + fn)),
    "negative_likelihood_ratio": lambda tp, fp, fn, tn: fn * (fp + tn) / (tn * (tp + fn)),
    "diagnostic_odds_ratio": lambda tp, fp, fn, tn: (tp / fn) / (fp / tn),
    "prevalence": lambda tp, fp, fn, tn: (tp + fn) / (tp + fp + fn + tn),
}


@st.composite
def cases(draw):
    label = st.integers(0, draw(st.integers(1, 5)))
    rows = draw(st.lists(st.tuples(label, label, st.floats(0.01, 10)), min_size=1, max_size=30))
    truth, pred, weight = map(np.array, zip(*rows, strict=True))
    return truth, pred, weight if draw(st.booleans()) else None


def close(value):
    return pytest.approx(value, abs=1e-12, rel=1e-12, nan_ok=True)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    cases(),
    st.sampled_from(list(PER_CLASS)),
    st.sampled_from(["binary", "micro", "macro", "weighted", None]),
    st.sampled_from([None, 0, 1, math.nan]),
    st.none() | st.lists(st.integers(0, 7), min_size=1, unique=True),
    st.booleans(),
)
def test_per_class_metrics(case, name, average, zero_division, labels, matrix):
    truth, pred, weight = case
    if average == "binary":
        truth, pred, labels = truth % 2, pred % 2, None
    cm = ff.Confusion(matrix=matrix).update(truth, pred, sample_weight=weight)
    method = (
        getattr(cm, name)
        if name in ("precision", "recall", "jaccard", "f1")
        else partial(cm.fbeta, float(name[1:]))
    )
    ours = method(average, labels=labels, zero_division=zero_division)
    fill = (0 if average in ("macro", "weighted") else math.nan) if zero_division is None else zero_division
    reference = partial(PER_CLASS[name], truth, pred, average=average, labels=labels, sample_weight=weight)
    if name == "jaccard" and math.isnan(fill):  # scikit-learn has no NaN here; it is wherever 0 and 1 differ.
        if average in ("macro", "weighted"):
            return
        low, high = reference(zero_division=0), reference(zero_division=1)
        assert ours == close(np.where(low == high, low, np.nan))
    else:
        assert ours == close(reference(zero_division=fill))
    if labels is None and average is not None:
        assert cm.compute(f"{name}_{average}", zero_division=zero_division) == close(
            {f"{name}_{average}": ours}
        )


@settings(max_examples=120, deadline=None, derandomize=True)
@given(cases())
def test_overall_metrics_and_the_matrix(case):
    truth, pred, weight = case
    cm = ff.Confusion().update(truth, pred, sample_weight=weight)
    for name, reference in OVERALL.items():
        undefined = name == "mcc" and min(len(set(truth)), len(set(pred))) == 1
        assert cm.compute(name)[name] == close(
            math.nan if undefined else reference(truth, pred, sample_weight=weight)
        )
    for normalize in (None, "true", "pred", "all"):
        assert cm.matrix(normalize) == close(
            sk.confusion_matrix(truth, pred, sample_weight=weight, normalize=normalize)
        )
    (tn, fp), (fn, tp) = sk.multilabel_confusion_matrix(truth, pred, sample_weight=weight).transpose(1, 2, 0)
    assert np.array(cm.counts()) == close(np.array([tp, fp, fn, tn]))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_metrics_that_scikit_learn_lacks(name, weighted):
    rng = np.random.default_rng(0)
    truth, pred = rng.integers(0, 4, (2, 300))
    weight = rng.random(300) if weighted else None
    method = getattr(ff.Confusion(positive=2).update(truth, pred, sample_weight=weight), name)
    (tn, fp), (fn, tp) = sk.multilabel_confusion_matrix(truth, pred, sample_weight=weight).transpose(1, 2, 0)
    each = DEFINITIONS[name](tp, fp, fn, tn)
    assert method(None) == close(each)
    assert method() == close(each[2])
    assert method("macro") == close(each.mean())
    assert method("weighted") == close(np.average(each, weights=tp + fn))
    assert method("micro") == close(DEFINITIONS[name](tp.sum(), fp.sum(), fn.sum(), tn.sum()))


def test_likelihood_ratios():
    truth, pred = np.random.default_rng(0).integers(0, 2, (2, 100))
    cm = ff.Confusion().update(truth, pred)
    ours = cm.positive_likelihood_ratio(), cm.negative_likelihood_ratio()
    assert ours == close(sk.class_likelihood_ratios(truth, pred))
    perfect = ff.Confusion().update(truth, truth)
    for average in ("binary", "macro"):
        assert math.isnan(perfect.positive_likelihood_ratio(average))
        assert math.isnan(perfect.diagnostic_odds_ratio(average))


def test_weighted_top_k():
    rng = np.random.default_rng(0)
    truth, scores, weight = rng.integers(0, 6, 200), rng.random((200, 6)), rng.random(200)
    cm = ff.Confusion(top_k=(3,)).update(truth, scores, sample_weight=weight)
    assert cm.top_k_accuracy(3) == close(sk.top_k_accuracy_score(truth, scores, k=3, sample_weight=weight))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acuracy", "'accuracy'"),
        ("macro_f1", "'f1_macro'"),
        ("F1", "'f1'"),
        ("recall_macor", "'recall_macro'"),
        ("auc", "'roc_auc'"),
        ("roc_auc", "Scores"),
        ("mcc_macro", "no average"),
        ("f1_samples", "MultiLabel"),
        (["f1"], "one to an argument"),
    ],
)
def test_a_wrong_name_gets_advice(name, message):
    with pytest.raises(ff.InputError, match=message):
        ff.Confusion().compute(name)
