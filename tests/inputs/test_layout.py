"""One-hot truth, ragged sequences, named columns, and whatever else `evaluate` takes as a column."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.metrics as sk

import fourfold as ff

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TRUTH, WRONG = np.eye(10)[[0, 1, 2, 3]], np.eye(10)[[9, 9, 9, 9]]


def test_one_hot_truth_warns_once_for_a_form():
    cm = ff.Confusion(10)
    with pytest.warns(UserWarning, match="class_axis=1") as caught:
        cm.update(TRUTH, WRONG).update(TRUTH, WRONG).update(TRUTH[:3], WRONG[:3])
    assert [warning.filename for warning in caught] == [__file__] and cm.accuracy() == 0.8
    assert ff.Confusion(10).update(TRUTH, WRONG, class_axis=1).accuracy() == 0


def test_a_warning_that_is_an_error_counts_nothing():
    pixels = np.moveaxis(np.eye(3, dtype=int)[np.arange(32).reshape(2, 4, 4) % 3], -1, 1)
    for acc in ff.Confusion(), ff.Scores():
        with pytest.raises(UserWarning, match="class_axis=1"):
            acc.update(pixels, pixels)
        assert acc.count == 0


def test_masks_and_multilabel_do_not_warn():
    rng = np.random.default_rng(0)
    line = np.zeros((4, 16, 16), int)
    line[0, :, 3] = 1
    for mask in line, *(rng.random((8, 1, 16, 16)) < share for share in (0, 0.06, 0.5, 1)):
        assert ff.Confusion().update(mask, mask).count == mask.size
    assert ff.MultiLabel(10).update(TRUTH, WRONG).subset_accuracy() == 0
    assert ff.Scores(10, multilabel=True).update(TRUTH, WRONG).count == 4


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("labels", [None, ["z", "y", "x"], [7, 5, 9]])
def test_soft_truth_is_its_argmax(axis, labels):
    rng = np.random.default_rng(0)
    soft, scores = (np.moveaxis(rng.dirichlet([1] * 3, (6, 5)), -1, axis) for _ in range(2))
    names, mask = np.array(labels or range(3)), rng.random((6, 5)) < 0.8
    truth, pred = names[soft.argmax(axis)], names[scores.argmax(axis)]
    expected = sk.confusion_matrix(truth[mask], pred[mask], labels=names)
    for y_pred in scores, pred, np.expand_dims(pred, axis):
        cm = ff.Confusion(labels)
        for times in 1, 2, 3:
            assert (cm.update(soft, y_pred, mask=mask, class_axis=axis).matrix() == times * expected).all()
    ranked = ff.Scores(labels).update(soft, scores, class_axis=axis)
    assert ranked == ff.Scores(labels).update(truth, scores, class_axis=axis)


def test_a_row_of_zeros_is_missing_and_one_of_several_ones_is_refused():
    truth, pred = np.array([[0, 1], [0, 0], [1, 0], [np.nan, 1]]), [1, 1, 1, 1]
    cm = ff.Confusion(missing="skip").update(truth, pred, class_axis=1)
    assert (cm.count, cm.skipped, cm.accuracy()) == (2, 2, 0.5)
    with pytest.raises(ff.InputError, match="row 1.*row of zeros"):
        ff.Confusion().update(truth, pred, class_axis=1)
    with pytest.raises(ff.InputError, match="row 1.*MultiLabel"):
        ff.Confusion().update([[0, 1], [1, 1]], [1, 1], class_axis=1)
    assert ff.Confusion().update([[0, 1], [1, 1]], [1, 1], class_axis=1, mask=[1, 0]).count == 1
    with pytest.raises(ff.InputError, match="10 values a row.*3 labels"):
        ff.Confusion(3).update(TRUTH, [0, 1, 2, 0], class_axis=1)


@pytest.mark.parametrize(
    ("truth", "pred"), [(TRUTH, WRONG * 0.9 + 0.01), (TRUTH, [9] * 4), (TRUTH * 0.9 + 0.01, WRONG)]
)
def test_every_refusal_names_class_axis(truth, pred):
    with warnings.catch_warnings(action="ignore"), pytest.raises(ff.InputError, match="class_axis=1"):
        ff.Confusion().update(truth, pred)


def test_a_score_with_no_axes():
    assert ff.Confusion(threshold=0.5).update([1], np.array(0.7)).accuracy() == 1


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("labels", [[0, 1], None])
def test_named_score_columns_are_checked_as_in_evaluate(kind, labels):
    scores = {".pred_1": [0.9, 0.2], ".pred_0": [0.1, 0.8]}
    with pytest.raises(ff.InputError, match="in the order of the classes") as direct:
        ff.Scores(labels).update([1, 0], kind(scores))
    with pytest.raises(ff.InputError) as evaluated:
        ff.evaluate(kind(scores | {"y": [1, 0]}), ff.Scores(labels), y_true="y", y_pred=list(scores))
    assert str(direct.value) == str(evaluated.value)
    assert ff.Scores(labels).update([1, 0], kind(dict(reversed(scores.items())))).roc_auc("macro") == 1


def test_one_hot_columns_are_checked_too():
    truth = pd.get_dummies(["dog", "cat"], prefix="is")
    assert ff.Confusion(["cat", "dog"]).update(truth, ["dog", "dog"], class_axis=1).recall(None)[1] == 1
    with pytest.raises(ff.InputError, match="y_true has the columns"):
        ff.Confusion(["dog", "cat"]).update(truth, ["dog", "dog"], class_axis=1)


DAYS = pd.to_datetime(["2025-01-01", "2025-01-02", None, "2025-01-01"])
KEYS = {
    "cut": pd.cut([20, 40, 90, 25], [0, 30, 99]),
    "bytes": [b"a", "é".encode(), None, b"\xff"],
    "period": DAYS.to_period("D"),
    "date": [datetime.date(2025, 1, day) for day in (1, 2, 1, 3)],
    "timestamp": DAYS,
    "zoned": DAYS.tz_localize("Europe/Paris"),
}


@pytest.mark.parametrize("name", KEYS)
def test_keys_are_read_as_evaluate_reads_them(name):
    frame = pd.DataFrame({"y": [0, 1, 1, 0], "p": [0, 1, 0, 1], "key": KEYS[name]})
    expected = ff.evaluate(frame, ff.Sliced(ff.Confusion()), y_true="y", y_pred="p", by="key")
    others = (
        [pa.array(frame.key), pl.from_pandas(frame.key)] if name in ("date", "timestamp", "zoned") else []
    )
    for keys in frame.key, frame.key.to_numpy(), frame.key.tolist(), *others:
        sliced = expected.empty().update(frame.y, frame.p, by=keys)
        assert sliced == expected
        assert sliced.update(frame.y, frame.p, by=keys) == expected + expected


def test_a_gap_does_not_respell_intervals():
    frame = pd.DataFrame({"y": [0, 1], "age": pd.cut([20, 200], [0, 30, 99])})
    sliced = ff.Sliced(ff.Confusion()).update(frame.y, frame.y, by=frame.age)
    assert set(sliced) == {"(0, 30]", None}
    assert sliced == ff.evaluate(frame, sliced, y_true="y", y_pred="y", by="age")


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pl.Series, pa.array])
def test_bytes_are_text(kind):
    cm = ff.Confusion(positive=b"a", ignore="x").update(kind([b"a", b"b", b"x"]), ["a", "a", "a"])
    assert (cm.labels, cm.precision()) == (("a", "b"), 0.5)


@pytest.mark.parametrize(
    "kind", [list, pd.Series, pl.Series, pa.array, lambda rows: list(map(np.array, rows))]
)
def test_ragged_sequences_are_flattened(kind):
    truth, pred = kind([list("NVN"), list("DN")]), kind([list("NNN"), list("DN")])
    cm = ff.Confusion()
    for times in 1, 2, 3:
        assert (cm.update(truth, pred).accuracy(), cm.count) == (0.8, 5 * times)
    sliced = ff.Sliced(ff.Confusion()).update(
        truth, pred, by=["a", "b"], sample_weight=[1, 2], mask=kind([[1, 1, 0], [1, 1]])
    )
    assert (sliced["a"].accuracy(), sliced["b"].accuracy(), sliced.total().accuracy()) == (0.5, 1, 5 / 6)


def test_long_lists_of_many_strings():
    labels = [f"class {i // 50}" for i in range(20_001)]
    cm = ff.Confusion().update(labels, labels[1:] + labels[:1])
    assert (len(cm.labels), cm.accuracy()) == (401, pytest.approx(19_600 / 20_001))


def test_ragged_lists_whose_ends_are_alike():
    for kind in list, np.array, pd.Series:
        truth, pred = ([kind(row) for row in rows] for rows in ([[0], [1, 1], [2]], [[0], [1, 0], [2]]))
        assert ff.Confusion().update(truth, pred).accuracy() == 0.75


def test_ragged_scores_and_refusals():
    truth = [[0, 1, 1], [2]]
    assert ff.Confusion().update(truth, [np.eye(3)[[0, 1, 2]], np.eye(3)[[2]]]).accuracy() == 0.75
    for pred, options, message in [
        ([[0, 1], [1, 2]], {}, "row 0 has 3 values in y_true and 2 in y_pred"),
        ([[0], [1, 1, 2]], {}, "row 0 has 3 values in y_true and 1 in y_pred"),
        ([0, 1, 1, 2], {}, "y_true is ragged"),
        ([[0, 1, 1], [None]], {}, r"y_pred has None at row \(1, 0\)"),
        ([[0, 1, 1], None], {}, "row 1"),
        (truth, {"sample_weight": [1, 1, 1]}, "one for each of the 2 sequences"),
    ]:
        with pytest.raises(ff.InputError, match=message):
            ff.Confusion().update(truth, pred, **options)
    with pytest.raises(ff.InputError, match="sample_weight is ragged"):
        ff.Confusion().update([0, 1], [0, 1], sample_weight=truth)
    with pytest.raises(ff.InputError, match="ragged.*make the row a set"):
        ff.MultiLabel(3).update(truth, truth)
