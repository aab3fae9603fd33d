"""A `MultiLabel` with a threshold for each label equals one that is given the decisions."""

import numpy as np
import pytest
from sklearn import metrics as sk

import fourfold as ff

RNG = np.random.default_rng(4)
TRUTH, SCORES, CUTS = RNG.integers(0, 2, (300, 3)), RNG.random((300, 3)).round(1), [0.7, 0.1, 0.4]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threshold", [CUTS, np.array(CUTS), {"c": 0.4, "a": 0.7, "b": 0.1}])
def test_each_label_has_its_own_threshold(threshold, dtype):
    tags, scores = ff.MultiLabel(["a", "b", "c"], threshold=threshold, missing="skip"), SCORES.astype(dtype)
    scores[0, 1] = np.nan
    tags.update(TRUTH, scores).update(TRUTH, scores)
    assert tags.f1(None) == pytest.approx(sk.f1_score(TRUTH[1:], SCORES[1:] >= CUTS, average=None))
    assert tags.skipped == 2
    assert ff.from_bytes(tags.to_bytes()) == tags
    assert ff.report(tags).to_dict()["threshold"] is None


def test_equal_thresholds_are_one():
    assert ff.MultiLabel(2, threshold=[0.5, 0.5]) == ff.MultiLabel(2, threshold=0.5)


@pytest.mark.parametrize(
    ("threshold", "message"),
    [([0.5], "1 numbers for 2"), ({0: 0.5}, "differs in 1"), ([0.5, None], "a number")],
)
def test_refusals(threshold, message):
    with pytest.raises(ff.InputError, match=message):
        ff.MultiLabel(2, threshold=threshold)
