import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import fourfold as ff


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 300, 301), (70_001, 2), (1, 2, 70_001)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_class_axis(shape, axis):
    rng = np.random.default_rng(0)
    truth = rng.choice([0, 1, 2, 255], shape)
    scores = np.ascontiguousarray(np.moveaxis(rng.random((*shape, 3), np.float32), -1, axis))
    kept = truth != 255
    expected = confusion_matrix(truth[kept], scores.argmax(axis)[kept])
    for y_true in (truth, np.expand_dims(truth, axis)):
        assert (ff.Confusion(ignore=255).update(y_true, scores, class_axis=axis).matrix() == expected).all()
    assert (ff.Confusion(ignore=255).update(truth, scores.argmax(axis)).matrix() == expected).all()


def test_the_class_axis_is_never_guessed():
    with pytest.raises(ff.InputError, match="class_axis"):
        ff.Confusion().update(np.zeros((2, 4, 1), int), np.zeros((2, 4, 4)))
    with pytest.raises(ff.InputError, match="class_axis"):
        ff.Confusion().update(np.zeros((2, 4), int), np.zeros((2, 4, 4)))
    with pytest.raises(ff.InputError, match="class_axis"):
        ff.Confusion().update(np.zeros((2, 4), int), np.zeros((2, 4, 5)), class_axis=3)


def test_a_trailing_axis_of_one_is_squeezed():
    assert ff.Confusion(threshold=0.5).update([1, 0], [[0.9], [0.1]]).accuracy() == 1
    assert ff.Confusion().update([[1], [0]], [1, 0], sample_weight=[[2], [1]]).tp == 2
    assert ff.Confusion().update([[1], [0]], [[0.1, 0.9], [0.9, 0.1]]).accuracy() == 1
    assert ff.Confusion().update(np.ones((2, 3)), np.ones((2, 3, 1))).tp == 6
    with pytest.raises(ff.InputError, match="threshold="):
        ff.Confusion().update([1, 0], [[0.9], [0.1]])


def test_short_arguments_follow_the_first_axis():
    truth = np.array([[0, 0], [1, 1]])
    assert ff.Confusion().update(truth, truth, sample_weight=[1, 5]).matrix().tolist() == [[2, 0], [0, 10]]
    assert ff.Confusion().update(truth, truth, mask=[False, True]).labels == (1,)
    with pytest.raises(ff.InputError, match=r"mask has shape \(3,\)"):
        ff.Confusion().update(np.zeros((2, 3)), np.zeros((2, 3)), mask=[True] * 3)


def test_a_mask_is_not_a_list_of_positions():
    with pytest.raises(ff.InputError, match="mask has 2 at row 1"):
        ff.Confusion().update([0, 1, 1], [0, 1, 1], mask=[0, 2, 1])


@pytest.mark.parametrize(
    ("truth", "pred"), [((3,), (2,)), ((3,), (2, 3)), ((0,), (2,)), ((2, 3), (3, 2)), ((2,), (2, 0))]
)
def test_shapes_that_do_not_match(truth, pred):
    with pytest.raises(ff.InputError, match="shape"):
        ff.Confusion(3).update(np.zeros(truth, int), np.zeros(pred, int))


def test_an_error_gives_the_place_in_the_callers_array():
    truth = np.zeros((4, 50_000), int)
    truth[3, 17] = 9
    with pytest.raises(ff.InputError, match=r"y_true has 9 at row \(3, 17\)"):
        ff.Confusion(2).update(truth, truth, mask=[False, True, False, True])


def test_an_empty_batch_is_a_no_op():
    cm = ff.Confusion().update([], []).update([], np.empty((0, 5)), sample_weight=[])
    cm.update([0], [[0.2, 0.8]], mask=[False], sample_weight=[1.5])
    assert cm.to_bytes() == ff.Confusion().to_bytes()


def test_update_one_takes_one_event():
    assert ff.Confusion().update_one(np.array(1), [0.2, 0.8]).tp == 1
    with pytest.raises(ff.InputError, match="Use update"):
        ff.Confusion().update_one([0, 1], [0, 1])
