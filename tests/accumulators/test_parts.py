"""Many parts in shared arrays: occupied cells, eviction, copies that share, and plans that are remembered."""

import tracemalloc

import numpy as np
import pytest
from sklearn import metrics as sk

import fourfold as ff
from tests.laws import Laws


class TestOccupiedCells(Laws):
    large = 200_000

    def new(self):
        return ff.Sliced(ff.Confusion(300))

    def data(self, rng, n):
        truth, pred = rng.integers(0, 4, (2, n)) * 99
        return {"y_true": truth, "y_pred": pred, "by": rng.integers(0, 60, n)}


class TestOccupiedCountsWithoutMatrix(TestOccupiedCells):
    float_sums = True

    def new(self):
        return ff.Sliced(ff.Confusion(30_000, matrix=False))

    def data(self, rng, n):
        return super().data(rng, n) | {"sample_weight": rng.random(n), "mask": rng.random(n) < 0.9}


@pytest.mark.parametrize("declared", [None, 1000])
def test_many_slices_of_many_classes_are_small_and_right(declared):
    rng = np.random.default_rng(0)
    (truth, noise), by = rng.integers(0, 1000, (2, 50_000)), rng.integers(0, 500, 50_000)
    pred = np.where(rng.random(50_000) < 0.7, truth, noise)
    sliced = ff.Sliced(ff.Confusion(declared))
    for start in range(0, 50_000, 5000):
        sliced.update(
            *(column[start : start + 5000] for column in (truth, pred)), by=by[start : start + 5000]
        )
    assert sliced.nbytes < 10e6
    table = ff.from_bytes(sliced.to_bytes()).table("f1_macro", "mcc")
    for key in (0, 250, 499):
        t, p = truth[by == key], pred[by == key]
        assert table["f1_macro"][key] == pytest.approx(sk.f1_score(t, p, average="macro"))
        assert table["mcc"][key] == pytest.approx(sk.matthews_corrcoef(t, p))
    assert (sliced.total().matrix() == sk.confusion_matrix(truth, pred)).all()


def test_a_slice_keeps_its_matrix_however_many_labels_the_others_have():
    rng = np.random.default_rng(0)
    truth, pred = rng.integers(0, 5000, (2, 300_000))
    sliced = ff.Sliced(ff.Confusion()).update([0, 1], [1, 1], by="few")
    for start in range(0, len(truth), 10_000):
        sliced.update(truth[start : start + 10_000], pred[start : start + 10_000], by="many")
    assert sliced.nbytes < 12e6
    for state in (sliced, ff.from_bytes(sliced.to_bytes())):
        assert state["few"].matrix().tolist() == [[0, 1], [0, 1]]
        assert state["many"] == ff.Confusion().update(truth, pred)
        with pytest.raises(ff.InputError, match="matrix=True"):
            state["many"].matrix()
    assert (
        sliced.to_bytes()
        == sliced.empty()
        .update(np.r_[0, 1, truth], np.r_[1, 1, pred], by=["few"] * 2 + ["many"] * len(truth))
        .to_bytes()
    )


def test_evicted_keys_and_labels_are_forgotten():
    live, sizes = ff.Windowed(ff.Sliced(ff.Confusion(), max_slices=5), every=1, keep=10), []
    for step in range(300):
        live.update([f"label {step}"], ["other"], by=[f"key {step}"], time=step)
        sizes.append(live.nbytes)
    assert max(sizes[200:]) <= 1.5 * max(sizes[:100])
    assert (live.expired, len(live.total()), len(live.total().total().labels)) == (290, 10, 11)


def test_only_the_parts_that_had_weights_are_weighted():
    sliced = (
        ff.Sliced(ff.Confusion(2))
        .update([1, 0], [1, 1], by="plain")
        .update([1], [1], by="heavy", sample_weight=[2.5])
    )
    for state in (sliced, ff.from_bytes(sliced.to_bytes())):
        assert (state["plain"].matrix().dtype, state["heavy"].tp) == (np.int64, 2.5)
        assert state["plain"].interval("accuracy") == ff.Confusion(2).update([1, 0], [1, 1]).interval(
            "accuracy"
        )


def test_a_report_does_not_copy_the_state_and_does_not_follow_it():
    rng = np.random.default_rng(0)
    n, sliced = 1_500_000, ff.Sliced(ff.Scores(kind="rank"))
    sliced.update(rng.integers(0, 2, n), rng.random(n), by=rng.integers(0, 300, n))
    str(ff.report(sliced.empty().update([0, 1], [0.2, 0.9], by=[0, 1])))
    held = sliced.nbytes
    tracemalloc.start()
    try:
        report = ff.report(sliced)
        assert tracemalloc.get_traced_memory()[1] < held / 2
    finally:
        tracemalloc.stop()
    sliced.update([1], [0.5], by=[0])
    assert (
        report.to_dict()["count"],
        sum(part["count"] for part in report.to_dict()["slices"]),
        sliced.count,
    ) == (n, n, n + 1)


def test_a_remembered_plan_checks_what_its_form_does_not_say():
    scores, truth = np.random.default_rng(0).random((50, 6)), np.arange(50) % 3
    cm = ff.Confusion().update(truth, scores).update(truth, scores).update(truth, scores[:, :3])
    assert (
        np.trace(cm.matrix())
        == 2 * (scores.argmax(1) == truth).sum() + (scores[:, :3].argmax(1) == truth).sum()
    )
    sliced, ones = ff.Sliced(ff.Confusion(3, ignore=-1)), np.ones(50)
    arguments = {"y_true": truth, "y_pred": truth, "by": truth, "sample_weight": ones, "mask": ones > 0}
    sliced.update(**arguments).update(**arguments)
    for name, column in arguments.items():
        with pytest.raises(ff.InputError, match="shape"):
            sliced.update(**arguments | {name: column[:49]})
    assert sliced.count == 100


def test_an_error_carries_its_place():
    with pytest.raises(ff.InputError) as refusal:
        ff.Scores().update([0, 1], [[0.5, 0.5], [0.5, 7.0]])
    error = refusal.value
    assert (error.argument, error.row, error.column, error.value) == ("y_pred", 1, 1, 7.0)


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("windowed", [False, True])
def test_a_refused_first_batch_leaves_no_fields_behind(windowed, merged):
    template, time = ff.Sliced(ff.Confusion(), max_slices=2), {"time": 0} if windowed else {}
    template = ff.Windowed(template, every=1, keep=5) if windowed else template
    acc, crossed = template.empty(), {"a": [1, 2, 3], "b": [1, 2, 3]}
    with pytest.raises(ff.InputError, match="max_slices"):
        acc.update([1, 1, 1], [1, 1, 1], by=crossed, **time)
    expected = template.empty().update([1, 1, 1], [1, 0, 1], by=[1, 2, 1], **time)
    acc = acc.__iadd__(expected) if merged else acc.update([1, 1, 1], [1, 0, 1], by=[1, 2, 1], **time)
    assert acc.to_bytes() == expected.to_bytes()
    assert (acc.total() if windowed else acc).table("accuracy")["accuracy"] == [1, 0]


def test_a_total_past_max_slices_takes_its_own_keys_in_a_batch_of_any_size():
    keys = np.arange(300_000) % 20_000
    batch = {"y_true": keys % 2, "y_pred": keys % 2, "by": keys}
    total = ff.Windowed(ff.Sliced(ff.Confusion()), every=1, keep=2).update(**batch, time=keys % 2).total()
    assert total.update(**batch).count == 600_000
    with pytest.raises(ff.InputError, match="max_slices"):
        total.update(**batch | {"by": keys + 1})


def test_a_queued_event_that_has_no_room_is_refused_once_and_alone():
    live, labels = ff.Windowed(ff.Confusion(matrix=True), every=1, keep=2), np.arange(32_768)
    live.update_one(0, 0, time=9).update_one(-1, -1, time=0).update(labels, labels, time=9)
    for label in (0, 0, -1, 0):
        live.update_one(label, label, time=9)
    with pytest.raises(ff.InputError, match=r"1 of update_one's events went uncounted: .* 32,769"):
        live.to_bytes()
    assert (live.count, live.expired) == (32_772, 1)
    assert ff.from_bytes(live.to_bytes()) == live


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("window_outside", [True, False])
def test_large_batches_that_move_a_window_equal_small_ones(window_outside, threads):
    """Each brings a label and a key late, revisits old parts, and has rows with no time."""
    rng, rows, leaf = np.random.default_rng(0), 800_000, ff.Confusion(missing="skip")
    window = {"every": 10, "keep": 50}
    whole = (
        ff.Windowed(ff.Sliced(leaf), **window) if window_outside else ff.Sliced(ff.Windowed(leaf, **window))
    )
    pieces = whole.empty()
    ff.set_threads(threads)
    try:
        for batch in range(3):
            y, p, by = rng.integers(0, 3, (3, rows))
            y[-5:], by[-9:] = 7 + batch, 20 + batch
            time = 30 * batch + np.arange(rows) * 60 // rows + rng.integers(-15, 1, rows)
            time = np.ma.masked_array(time, rng.random(rows) < 1e-5 * (batch == 2))
            whole.update(y, p, by=by, time=time)
            for at in range(0, rows, 40_000):
                cut = slice(at, at + 40_000)
                pieces.update(y[cut], p[cut], by=by[cut], time=time[cut])
            assert whole == pieces
    finally:
        ff.set_threads(None)
