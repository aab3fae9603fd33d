import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss

import fourfold as ff
from tests.cli.command import run_process
from tests.tables.sample import evaluate


@pytest.mark.parametrize("kind", [pa.decimal128(10, 6), pa.decimal128(38, 18), pa.decimal256(50, 30)])
def test_a_decimal_is_the_number_that_it_spells(tmp_path, kind):
    def column(*texts):
        return pa.array(map(Decimal, texts), kind)

    lists = pa.ListArray.from_arrays([0, 1, 2], column("0.2", "0.199999"))
    table = pa.table(
        {
            "label": column("1", "0"),
            "pred": column("0.2", "0.199999"),
            "lists": lists,
            "key": column("100", "0.50"),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet")
    for source in table, tmp_path / "a.parquet":
        for y_pred in "pred", "lists.0":
            assert evaluate(source, ff.Confusion(threshold=0.2), y_pred=y_pred).accuracy() == 1
        assert list(evaluate(source, y_pred="label").labels) == [0, 1]
        assert list(evaluate(source, ff.Sliced(ff.Confusion()), y_pred="label", by="key")) == ["0.5", "100"]


def test_the_types_of_polars(tmp_path):
    labels = pl.Series(["a", "c"], dtype=pl.Enum(["a", "b", "c"]))
    pl.DataFrame({"label": labels, "pred": ["a", "a"]}).write_ipc(tmp_path / "a.arrow")
    objects = pl.DataFrame({"label": pl.Series(["a", "c"], dtype=pl.Object), "pred": ["a", "a"]})
    for source in tmp_path / "a.arrow", objects:
        result = evaluate(source)
        assert (list(result.labels), result.accuracy()) == (["a", "c"], 0.5)
    with pytest.raises(ff.InputError, match="'label' has the type Object"):
        evaluate(objects.with_columns(label=pl.Series([object(), object()], dtype=pl.Object)))


def test_sparks_vectors_dense_and_sparse(tmp_path):
    vectors = [
        {"type": 1, "size": None, "indices": None, "values": [0.2, 0.5, 0.3]},
        {"type": 0, "size": 3, "indices": [0, 2], "values": [0.25, 0.75]},
        None,
        {"type": 1, "size": None, "indices": None, "values": [0.6, 0.3, 0.1]},
    ]
    pq.write_table(pa.table({"label": [1, 2, 0, 0], "pred": vectors}), tmp_path / "a.parquet")
    result = evaluate(tmp_path / "a.parquet", ff.Scores(missing="skip"))
    assert result.log_loss() == pytest.approx(-np.log([0.5, 0.75, 0.6]).mean())
    one = evaluate(tmp_path / "a.parquet", ff.Scores(positive=2, missing="skip"), y_pred="pred.2")
    assert one.log_loss() == pytest.approx(log_loss([0, 1, 0], [0.3, 0.75, 0.1]))


@pytest.mark.parametrize("row", [list, np.array])
def test_lists_that_pandas_printed_into_a_csv_file(tmp_path, row):
    pd.DataFrame({"label": [1, 0], "pred": [row([0.25, 0.75]), row([1.0, 0.0])]}).to_csv(tmp_path / "a.csv")
    assert evaluate(tmp_path / "a.csv", ff.Scores()).log_loss() == pytest.approx(-np.log(0.75) / 2)


def test_a_row_of_very_many_commas_is_an_error(write):
    # In a process of its own, where pyarrow's overflow of a buffer, before version 20, is a crash.
    path = write("label,pred\n1,1\n1" + "," * 100_000 + "\n")
    result = run_process("eval", path, "--true", "label", "--pred", "pred")
    assert (result.returncode, "line 3: ragged row" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "minute"),
    [
        ("2016-12-31T23:59:60Z", "2016-12-31 23:59"),
        ("2017-01-01T00:59:60.5+01:00", "2016-12-31 23:59"),
        ("2025-01-31 13:00:00.123 +01:00", "2025-01-31 12:00"),
        ("2025-01-31 13:00:00.123456789 +0000 UTC", "2025-01-31 13:00"),
        ("2025-01-31 13:00:00 +0100 CET m=+0.000012", "2025-01-31 12:00"),
        ("2025-01-31T13:00:00+01:00[Europe/Paris]", "2025-01-31 12:00"),
    ],
)
def test_times_as_other_languages_write_them(write, text, minute):
    template = ff.Windowed(ff.Confusion(), every="1m", keep="1h")
    result = evaluate(write(f"label,pred,at\n1,1,{text}\n"), template, time="at")
    assert result == template.update([1], [1], time=minute)


@pytest.mark.parametrize("unit", ["Y", "D", "s"])
def test_a_huge_datetime64_is_dropped(unit):
    windows = ff.Windowed(ff.Confusion(), every="1m", keep="1h")
    windows.update([1], [1], time=np.array([2**55], f"M8[{unit}]"))
    assert (windows.count, windows.dropped) == (0, 1)


def test_runs_views_and_extensions(tmp_path):
    ids = [uuid.UUID(int=number) for number in (5, 0, 2**127, 0)]
    lists = [[0.9, 0.1], [0.4, 0.6], None, [0.7, 0.3]]
    table = pa.table(
        {
            "label": pa.RunEndEncodedArray.from_arrays([2, 4], [1, 0]),
            "pred": pa.array(lists, pa.list_view(pa.float64())),
            "flag": pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 2, 0, 1], pa.int8())),
            "id": pa.array([each.bytes for each in ids], pa.uuid()),
        }
    )[1:]
    result = evaluate(table, ff.Confusion(missing="skip"))
    assert (result.matrix().tolist(), result.skipped) == ([[1, 0], [0, 1]], 1)
    grouped = ff.Grouped(ff.Confusion())
    expected = grouped.empty().update([1, 0, 0], [1, 0, 1], group=list(map(str, ids[1:])))
    assert evaluate(table, grouped, y_pred="flag", group="id") == expected


@pytest.mark.parametrize("lazy", [False, True])
def test_the_wide_integers_of_polars(lazy):
    data = pl.DataFrame({"label": [0, 1], "pred": [1, 1]}).cast({"label": pl.Int128})
    assert evaluate(data.lazy() if lazy else data).matrix().tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize("kind", [pa.duration("ms"), pa.time64("us")])
def test_ticks_are_not_taken_for_seconds(kind):
    table = pa.table({"label": [1], "pred": [1], "at": pa.array([5000], kind)})
    with pytest.raises(ff.InputError, match="column 'at': .* have no date"):
        evaluate(table, ff.Windowed(ff.Confusion(), every="1s", keep="1h"), time="at")


def test_dates_that_are_far_off():
    table = pa.table({"label": [1, 1], "pred": [1, 1], "at": pa.array([20_000, 2**31 - 1], pa.date32())})
    windows = evaluate(table, ff.Windowed(ff.Confusion(), every="1d", keep="7d"), time="at")
    assert (windows.count, windows.dropped) == (1, 1)
    for source in table, table.to_reader():
        with pytest.raises(ff.InputError, match="column 'at': .*out of range"):
            evaluate(source, ff.Sliced(ff.Confusion()), by="at")


def test_tags_that_pandas_printed_into_a_csv_file(tmp_path):
    tags, guesses = [["B-X", "O", "B-Y"], [], ["B-X"]], [["B-X", "O", "O"], [], ["B-X"]]
    pd.DataFrame({"label": tags, "pred": guesses}).to_csv(tmp_path / "a.csv")
    assert evaluate(tmp_path / "a.csv", ff.Spans()).recall(average="micro") == 2 / 3
