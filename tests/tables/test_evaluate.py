import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics

import fourfold as ff
from tests.real_data import real
from tests.tables.sample import evaluate, frame, matrix, run_example, save

DATA = frame()
FORMATS = ["a.csv", "a.jsonl", "a.parquet"]


def test_the_template_is_neither_changed_nor_counted():
    template = ff.Confusion().update(["fish"], ["fish"])
    assert evaluate(DATA, template).matrix().tolist() == matrix(DATA)
    assert template.count == 1


@pytest.mark.parametrize("name", FORMATS)
def test_scores_by_slice(tmp_path, name):
    path, template = save(DATA, tmp_path / name), ff.Sliced(ff.Scores())
    result = ff.evaluate(path, template, y_true="binary", y_pred="score", by="country", workers=2)
    expected = {key: metrics.roc_auc_score(part.binary, part.score) for key, part in DATA.groupby("country")}
    assert {key: part.roc_auc() for key, part in result.items()} == pytest.approx(expected)


def test_a_column_may_serve_twice(tmp_path):
    result = evaluate(save(DATA, tmp_path / "a.csv"), ff.Sliced(ff.Confusion()), by="label")
    assert {key: part.count for key, part in result.items()} == DATA.label.value_counts().to_dict()


@pytest.mark.parametrize("name", FORMATS)
def test_a_column_for_each_class(tmp_path, name):
    scores = np.random.default_rng(0).dirichlet([1, 1, 1], len(DATA))
    path = save(DATA.assign(a=scores[:, 0], b=scores[:, 1], c=scores[:, 2]), tmp_path / name)
    result = evaluate(path, ff.Scores(["bird", "café", "dog"]), y_pred=["a", "b", "c"])
    assert result.log_loss() == pytest.approx(metrics.log_loss(DATA.label, scores))


@pytest.mark.parametrize("name", FORMATS)
def test_a_column_for_each_label(tmp_path, name):
    cells = np.random.default_rng(0).random((50, 4)) < 0.5
    path = save(pd.DataFrame(cells, columns=list("abAB")), tmp_path / name)
    result = ff.evaluate(path, ff.MultiLabel(2), y_true=["a", "b"], y_pred=["A", "B"])
    assert result.f1(average="macro") == pytest.approx(
        metrics.f1_score(cells[:, :2], cells[:, 2:], average="macro")
    )


@pytest.mark.parametrize(
    ("template", "y_true", "y_pred"),
    [
        (ff.Scores(["cat", "cow"]), "label", ["cow", "cat"]),
        (ff.Confusion(["cat", "cow"]), "label", ["P(Cow)", "P(Cat)"]),
        (ff.Scores(), "label", ["score_1", "score_0"]),
        (ff.MultiLabel(["a", "b"]), ["is_b", "is_a"], ["a", "b"]),
    ],
)
def test_columns_that_name_the_classes_in_another_order_are_refused(template, y_true, y_pred):
    with pytest.raises(ff.InputError, match="in the order of the classes"):
        ff.evaluate(DATA, template, y_true=y_true, y_pred=y_pred)


def test_what_only_pandas_has():
    month, size = pd.period_range("2025-01", periods=2, freq="M"), pd.cut([1, 5], [0, 2, 9])
    table = pd.DataFrame({"label": pd.arrays.SparseArray([1, 0]), "pred": 1, "month": month, "size": size})
    result = evaluate(table.set_index("month"), ff.Sliced(ff.Confusion()), by=["month", "size"])
    accuracies = {key: part.accuracy() for key, part in result.items()}
    assert accuracies == {("2025-01", "(0, 2]"): 1, ("2025-02", "(2, 9]"): 0}
    with pytest.raises(ff.InputError, match="'label' holds sets of integers"):
        evaluate(pd.DataFrame({"label": [{0, 1}], "pred": [{0, 1}]}), ff.MultiLabel(2))


def test_lists_of_strings_are_label_sets():
    table = pa.table({"label": [["a", "b"], []], "pred": [["b", "a"], ["a"]]})
    assert evaluate(table, ff.MultiLabel(["a", "b"])).hamming_loss() == 1 / 4


def test_float32_scores_are_compared_in_float32():
    table = pa.table({"label": [1], "pred": np.float32([0.7])})
    assert evaluate(table, ff.Confusion(threshold=0.7)).tp == 1


@pytest.mark.parametrize(
    "times",
    [
        ["2025-01-31T10:59:59Z", "2025-01-31T12:00:00+01:00", "2025-01-31T11:30:00Z"],
        ["2025-01-31 10:59:59", "2025-01-31 11:00:00", "2025-01-31 11:30:00.5"],
        ["2025-01-31 10:59:59", "2025-01-31T12:00:00+01:00", "1738323000"],
        [1738321199, 1738321200, 1738323000],
        [1738321199.5, 1738321200.0, 1738323000.0],
        pd.to_datetime([1738321199, 1738321200, 1738323000], unit="s", utc=True).tz_convert("Asia/Tokyo"),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_times(tmp_path, name, times):
    path = save(pd.DataFrame({"label": 1, "pred": 1, "at": times}), tmp_path / name)
    result = evaluate(path, ff.Windowed(ff.Confusion(), every="1h", keep="24h"), time="at")
    assert (result.count, result.last("1h").count) == (3, 2)


def test_a_time_that_could_be_read_two_ways_is_refused(write):
    with pytest.raises(ff.InputError, match="line 2, column 'at': found '01/02/2025', which is not a time"):
        evaluate(
            write("label,pred,at\n1,1,01/02/2025"),
            ff.Windowed(ff.Confusion(), every="1h", keep="1h"),
            time="at",
        )


def test_the_first_block_does_not_fix_a_type(write):
    path = write("label,pred\n" + "0,0\n1,1\n" * 150_000 + "1,0.7\n")
    result = evaluate(path, ff.Confusion(threshold=0.7))
    assert result.matrix().tolist() == [[150_000, 0], [0, 150_001]]


@pytest.mark.parametrize(
    ("template", "arguments", "message"),
    [
        (ff.Confusion, {}, "template must be an accumulator"),
        (ff.Confusion(), {"by": "country"}, "by= needs a template wrapped in Sliced"),
        (ff.Sliced(ff.Confusion()), {}, "a Sliced template needs by="),
        (ff.Confusion(), {"y_true": DATA.label}, "y_true must name a column"),
        (ff.Confusion(), {"y_pred": []}, "y_pred must name a column"),
        (ff.Confusion(), {"y_true": ["label", "pred"]}, "needs a multilabel template"),
        (ff.Confusion(), {"y_pred": ["score", "score"]}, "names a column twice"),
        (ff.Confusion(), {"y_true": "binary", "y_pred": "score"}, "row 0, column 'score': .*threshold="),
        (ff.Confusion(), {"workers": 0}, "workers must be"),
        (ff.Confusion(), {"workers": 10**6}, "workers must be"),
        (ff.Sliced(ff.Confusion(), max_slices=2), {"by": "country"}, "the table, row .*max_slices"),
    ],
)
def test_bad_arguments(template, arguments, message):
    with pytest.raises(ff.InputError, match=message):
        evaluate(DATA, template, **arguments)


def test_published_results():
    two = ff.evaluate(
        real("yardstick_two_class_example.csv"), ff.Scores(positive="Class1"), y_true="truth", y_pred="Class1"
    )
    assert two.roc_auc() == pytest.approx(0.939, abs=5e-4)
    folds = evaluate(real("yardstick_hpc_cv.csv"), ff.Sliced(ff.Confusion()), y_true="obs", by="Resample")
    assert (len(folds), folds.compute("precision_macro")) == (
        10,
        pytest.approx({"precision_macro": 0.631}, abs=5e-4),
    )
    imagenet = evaluate(real("reliability_imagenet_resnext101.csv"), y_true="true_label", y_pred="pred_label")
    assert imagenet.accuracy() == pytest.approx(0.79312)


PEAK = """
import sys, fourfold as ff
assert "pyarrow" not in sys.modules
count = ff.evaluate(sys.argv[1], ff.Confusion(), y_true="label", y_pred="pred").count
print(count, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(tmp_path, ending):
    from pyarrow import csv, parquet

    evaluate(pa.table({"label": [1], "pred": [1]}))  # Compiling would raise the first peak.
    peaks = []
    for rows in 600_000, 6_000_000:
        path, labels = tmp_path / f"a.{ending}", np.arange(rows) % 3 + 10**9
        table = pa.table({"label": labels, "pred": labels})
        if ending == "csv":
            csv.write_csv(table, path)
        else:  # One row group, and as large on disk as in memory.
            parquet.write_table(table, path, row_group_size=rows, use_dictionary=False, compression=None)
        count, peak = map(int, subprocess.check_output([sys.executable, "-c", PEAK, path]).split())
        path.unlink()
        assert count == rows
        peaks.append(peak)
    assert peaks[1] <= 1.3 * peaks[0]


@pytest.mark.slow
def test_the_example(tmp_path):
    assert "Worst: ES" in run_example("shards_processes.py", tmp_path)


@pytest.mark.parametrize("name", FORMATS)
def test_predictions_that_have_no_truth_yet(tmp_path, name):
    path = save(DATA.drop(columns="label"), tmp_path / name)
    calls = evaluate(path, ff.Predictions(ff.Confusion()), y_true=None)
    assert calls.selection_rate("dog") == (DATA.pred == "dog").mean()
    scores = evaluate(path, ff.Sliced(ff.Predictions(ff.Scores())), y_true=None, y_pred="score", by="country")
    assert scores["DE"].mean_score() == pytest.approx(DATA.score[DATA.country == "DE"].mean())
    with pytest.raises(ff.InputError, match="y_true must be None"):
        evaluate(path, ff.Predictions(ff.Confusion()))
    with pytest.raises(ff.InputError, match="y_true must name a column"):
        evaluate(path, y_true=None)
