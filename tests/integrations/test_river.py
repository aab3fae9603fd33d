import pickle

import pytest
import sklearn.metrics as sk
from river import (
    anomaly,
    datasets,
    evaluate,
    forest,
    linear_model,
    metrics,
    multioutput,
    naive_bayes,
    preprocessing,
)

import fourfold as ff
from fourfold.integrations.river import Metric
from tests.integrations.launch import run_example


def logistic():
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


def predictions(data, model, predict):
    """The truth and the prediction of each event that the model had an answer for."""
    pairs = []
    for x, y in data:
        pairs.append((y, getattr(model, predict)(x)))
        model.learn_one(*((x, y) if model._supervised else (x,)))
    return zip(*(pair for pair in pairs if pair[1] not in (None, {})), strict=True)


def test_it_joins_rivers_own_metrics_and_keeps_its_intervals():
    ours = [Metric(template, "f1") for template in (ff.Confusion(), ff.Confusion(threshold=0.50001))]
    loss = Metric(ff.Scores(), "log_loss")
    together = metrics.F1() + metrics.LogLoss() + ours[0] + ours[1] + loss
    f1, log_loss, *values = evaluate.progressive_val_score(datasets.Phishing(), logistic(), together).get()
    assert values == pytest.approx([f1, f1, log_loss])
    low, high = ours[0].accumulator.interval("f1")
    assert low < f1 < high
    assert (ours[0].bigger_is_better, loss.bigger_is_better) == (True, False)


def test_string_classes_that_the_model_meets_one_by_one():
    data = list(datasets.ImageSegments().take(300))
    labels = sorted({y for _, y in data})
    truth, answers = predictions(data, naive_bayes.GaussianNB(), "predict_proba_one")
    table = [[answer.get(label, 0) for label in labels] for answer in answers]
    best = [max(answer, key=answer.get) for answer in answers]
    for metric, expected in (
        (Metric(ff.Confusion(), "f1_macro"), sk.f1_score(truth, best, average="macro")),
        (Metric(ff.Scores(labels), "roc_auc_macro"), sk.roc_auc_score(truth, table, multi_class="ovr")),
    ):
        evaluate.progressive_val_score(data, naive_bayes.GaussianNB(), metric)
        assert metric.get() == pytest.approx(expected)


def test_multilabel_and_anomaly_models():
    data = list(datasets.Yeast().take(60))
    chain = multioutput.ClassifierChain(logistic(), order=list(data[0][1]))
    ours = evaluate.progressive_val_score(data, chain.clone(), Metric(ff.MultiLabel(chain.order), "f1_micro"))
    theirs = evaluate.progressive_val_score(
        data, chain.clone(), metrics.multioutput.MicroAverage(metrics.F1())
    )
    assert ours.get() == pytest.approx(theirs.get())
    data, detector = list(datasets.Phishing().take(200)), anomaly.OneClassSVM()
    auc = evaluate.progressive_val_score(data, detector.clone(), Metric(ff.Scores(kind="rank"), "roc_auc"))
    assert auc.get() == pytest.approx(sk.roc_auc_score(*predictions(data, detector, "score_one")))
    assert not auc.works_with(linear_model.LinearRegression())


def test_a_multilabel_dict_is_checked_like_any_row():
    def loss(y_true, y_pred, **settings):
        metric = Metric(ff.MultiLabel(["a", "b"], **settings), "hamming_loss")
        metric.update(y_true, y_pred)
        return metric.get()

    assert loss({"b": True}, {"b": 0.9, "a": 0.7}, threshold=0.5) == 0.5
    assert loss({"a": True, "b": -1}, {"a": False, "b": True}, ignore=-1) == 1
    assert loss({"a"}, {"a": True, "b": True, "c": False}) == 0.5
    for y_pred, message in [({"a": 0.1}, "threshold="), ({"a": None}, "missing"), ({"c": True}, "has 'c'")]:
        with pytest.raises(ff.InputError, match=message):
            loss({"a": True}, y_pred)


def test_a_positive_class_among_three_does_not_hide_the_others():
    metric = Metric(ff.Scores(3, positive=1), "accuracy")
    metric.update(0, {0: 0.1, 1: 0.2, 2: 0.7})
    metric.update(1, {0: 0.3, 1: 0.4, 2: 0.3})
    metric.update(1, {0: 0.3, 1: 0.4, 2: 0.3})
    assert metric.get() == 2 / 3


def test_a_model_that_has_no_answer_at_first():
    data, model = list(datasets.Phishing().take(40)), forest.ARFClassifier(n_models=2, seed=0)
    expected = evaluate.progressive_val_score(data, model.clone(), metrics.Accuracy()).get()
    plain, skipping = Metric(ff.Confusion(), "accuracy"), Metric(ff.Confusion(missing="skip"), "accuracy")
    strict, rivers = Metric(ff.Confusion(missing="wrong"), "accuracy"), metrics.Accuracy()
    assert model.predict_one(data[0][0]) is None
    for x, y in data:
        for metric in (plain, strict, rivers):
            metric.update(y, model.predict_one(x))
        skipping.update(y, model.predict_proba_one(x))
        model.learn_one(x, y)
    assert plain.get() == skipping.get() == pytest.approx(expected)
    assert strict.get() == pytest.approx(rivers.get())
    assert (plain.accumulator.count, skipping.accumulator.skipped) == (39, 1)


def test_templates_that_river_cannot_feed_are_refused():
    with pytest.raises(ff.InputError, match="probabilities, not logits"):
        evaluate.progressive_val_score(datasets.Phishing(), logistic(), Metric(ff.Scores(kind="logit"), "f1"))
    with pytest.raises(ff.InputError, match="river does not give"):
        Metric(ff.Windowed(ff.Confusion(), every=1, keep=9), "f1")


def test_weights_windows_clones_and_pickles():
    metric = Metric(ff.Windowed(ff.Confusion(), every="1h", keep="24h"), "recall")
    assert metric.get() == 0
    metric.update(1, 1, w=3)
    metric.update(1, 0)
    assert (metric.get(), pickle.loads(pickle.dumps(metric)).get()) == (0.75, 0.75)
    assert metric.clone().accumulator.count == 0
    assert metric.is_better_than(metric.clone())
    with pytest.raises(NotImplementedError, match="Windowed"):
        metric.revert(1, 0)


def test_the_example_equals_scikit_learn(capsys):
    run_example("training_river.py")
    truth, answers = predictions(datasets.Phishing(), logistic(), "predict_proba_one")
    expected = sk.roc_auc_score(truth, [answer[True] for answer in answers])
    assert f"[1,250] roc_auc: {expected:.4f}" in capsys.readouterr().out
