import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import fourfold as ff


@pytest.mark.parametrize("classes", [2, 7, 300])
@pytest.mark.parametrize("weighted", [False, True])
def test_each_slice_equals_scikit_learn(classes, weighted):
    rng = np.random.default_rng(0)
    (truth, pred), by = rng.integers(0, classes, (2, 1000)), rng.geometric(0.3, 1000)
    weight = rng.random(1000) if weighted else np.ones(1000, int)
    sliced = ff.Sliced(ff.Confusion()).update(truth, pred, by=by, sample_weight=weight if weighted else None)
    assert list(sliced) == sorted(set(by))
    for key, part in sliced.items():
        t, p, w = truth[by == key], pred[by == key], weight[by == key]
        assert part.labels == tuple(np.union1d(t, p))
        assert part.f1("macro") == pytest.approx(sk.f1_score(t, p, average="macro", sample_weight=w))
    assert sliced.total() == ff.Confusion().update(truth, pred, sample_weight=weight)


def test_it_is_a_read_only_mapping():
    template = ff.Confusion().update([0], [1])
    sliced = ff.Sliced(template).update([1, 0, 1], [1, 0, 0], by=["FR", None, "DE"])
    assert (list(sliced), len(sliced), "DE" in sliced, sliced.get("US")) == (
        ["DE", "FR", None],
        3,
        True,
        None,
    )
    assert sliced["FR"].to_bytes() == ff.Confusion().update([1], [1]).to_bytes()
    sliced["FR"].update([0], [0])
    assert (sliced.count, template.count) == (3, 1)
    assert pd.DataFrame(sliced.table("accuracy"))["accuracy"].tolist() == [0, 1, 1]
    assert sliced.interval("accuracy") == sliced.total().interval("accuracy")


def test_crossed_keys():
    sliced = ff.Sliced(ff.Confusion()).update([1, 1], [1, 0], by={"country": "DE", "tier": [2.0, np.nan]})
    sliced.update_one(1, 1, by={"country": "DE", "tier": 2})
    assert sliced.table("recall") == {"slice": [("DE", 2), ("DE", None)], "support": [2, 1], "recall": [1, 0]}
    for by in ({"tier": "DE", "country": 2}, ("DE", 2), "DE"):
        with pytest.raises(ff.InputError):
            sliced.update_one(1, 1, by=by)
    assert sliced.count == 3


def test_keys_follow_the_first_axis_and_dropped_rows_make_no_slice():
    tokens = np.array([[1, 1, -100], [0, -100, -100], [-100] * 3])
    sliced = ff.Sliced(ff.Confusion(ignore=-100)).update(tokens, tokens, by=["a", "b", 0.5])
    assert {key: part.count for key, part in sliced.items()} == {"a": 2, "b": 1}


def test_skipped_rows_belong_to_their_slice():
    sliced = ff.Sliced(ff.Confusion(missing="skip")).update([1, None, None], [1, 1, 1], by=["a", "a", "b"])
    assert [(part.count, part.skipped) for part in sliced.values()] == [(1, 1), (0, 1)]


@pytest.mark.parametrize(
    ("truth", "by", "message"),
    [
        ([0, 0], ["new", "newer"], "max_slices is 2.*'newer'"),
        (["x"], ["new"], "all integers or all strings"),
        ([0, None, None], ["a", "new", "a"], "row 1"),
        ([0], [7], "by has 7 at row 0"),
        ([0, 0], ["a"], "by has shape"),
    ],
)
def test_a_refused_batch_adds_no_slice(truth, by, message):
    sliced = ff.Sliced(ff.Confusion(), max_slices=2).update([1], [1], by=["a"])
    before = sliced.to_bytes()
    for weight in (None, np.ones(len(truth))):
        with pytest.raises(ff.InputError, match=message):
            sliced.update(truth, truth, by=by, sample_weight=weight)
    assert sliced.to_bytes() == before


def test_a_refused_merge_adds_no_slice():
    sliced = ff.Sliced(ff.Confusion(), max_slices=2).update([1], [1], by=["a"])
    before = sliced.to_bytes()
    for other, message in [
        (sliced.empty().update([1, 1], [1, 1], by=["b", "c"]), "max_slices"),
        (sliced.empty().update(["x"], ["x"], by=["b"]), "strings"),
        (ff.Sliced(ff.Confusion(2), max_slices=2), "labels"),
    ]:
        with pytest.raises(ff.MergeError, match=message):
            sliced += other
    assert sliced.to_bytes() == before


def test_worst_is_not_won_by_noise():
    sliced, weighted = ff.Sliced(ff.Confusion()), ff.Sliced(ff.Confusion())
    for key, right, n in [("small", 20, 30), ("bad", 700, 1000), ("good", 950, 1000), ("tiny", 0, 3)]:
        sliced.update(np.ones(n), np.arange(n) < right, by=key)
        weighted.update(np.ones(n), np.arange(n) < right, by=key, sample_weight=np.full(n, 2))
    sliced.update(np.zeros(50), np.zeros(50), by="undefined")
    assert sliced.worst("recall") == sliced.worst("fnr") == ["bad", "small", "good"]
    assert sliced.worst("recall", n=1, min_count=1) == ["tiny"]
    assert weighted.worst("recall") == ["small", "bad", "good"]


def test_misuse():
    with pytest.raises(ff.InputError, match="no positive class"):
        ff.Sliced(ff.Confusion()).update([1, 2], [1, 2], by=["a", "b"]).worst("recall")
    with pytest.raises(ff.InputError, match="by="):
        ff.Sliced(ff.Confusion()).update([0], [0])
    with pytest.raises(TypeError, match="Sliced"):
        ff.Confusion().update([0], [0], by=[0])
    with pytest.raises(ff.InputError, match="template"):
        ff.Sliced(ff.Confusion)
    with pytest.raises(ff.InputError, match="dict"):
        ff.Sliced(ff.Sliced(ff.Confusion()))
