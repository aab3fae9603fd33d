import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import fourfold as ff
from tests.tables.sample import evaluate, frame, matrix

DATA = frame(100)
RECORDS = [
    {
        "truth": {"name": row.label, "binary": row.binary},
        "output": {"scores": [1 - row.score, row.score], "top": [{"a.b": row.pred}], "note": "x"},
    }
    for row in DATA.itertuples()
]


@pytest.fixture(params=["jsonl", "json", "parquet", "arrow", "pandas", "polars", "lazy"])
def nested(request, tmp_path):
    def nested(records):
        path, table = tmp_path / f"a.{request.param}", pa.Table.from_pylist(records)
        if request.param == "parquet":
            pq.write_table(table, path)
        elif request.param == "arrow":
            pl.from_arrow(table).write_ipc(path)
        elif request.param.startswith("json"):
            path.write_text(json.dumps(records) if request.param == "json" else lines(records))
        else:
            return {"pandas": pd.DataFrame, "polars": pl.DataFrame, "lazy": pl.LazyFrame}[request.param](
                records
            )
        return path

    return nested


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_a_path_leads_through_records_and_lists(nested):
    source = nested(RECORDS)
    assert evaluate(source, y_true="Truth.Name", y_pred="output.top.0.a.b").matrix().tolist() == matrix(DATA)
    for y_pred in "output.scores.1", "output.scores", ["output.scores.0", "output.scores.1"]:
        result = evaluate(source, ff.Scores(), y_true="truth.binary", y_pred=y_pred)
        assert result.roc_auc() == pytest.approx(roc_auc_score(DATA.binary, DATA.score))


def test_a_name_with_dots_wins(nested):
    assert evaluate(nested([{"label": 1, "a": {"b": 0}, "a.b": 1}]), y_pred="a.b").accuracy() == 1


def test_what_a_path_does_not_reach_is_missing(nested):
    outputs = [None, {"top": None}, {"top": [0]}, {"top": [0, 1]}, {"top": [1, 0]}]
    source = nested([{"label": 1, "output": output} for output in outputs])
    result = evaluate(source, ff.Confusion(missing="skip"), y_pred="output.top.1")
    assert (result.count, result.accuracy()) == (2, 0.5)
    with pytest.raises(ff.InputError, match="there is no column 'output.best'"):
        evaluate(source, y_pred="output.best")


def test_json_lines_may_change_their_shape(write, block_size):
    shapes = [{"a": {"b": 1}}, {"a.b": 1, "a": {"b": 0}}, {"A": {"B": "1"}}, {"a.b": 1}]
    for order in shapes, shapes[::-1]:
        records = [{"label": 1} | shape for shape in order for _ in range(20)]
        assert evaluate(write(lines(records)), y_pred="a.b").matrix()[-1, -1] == 80


def test_a_path_leads_into_a_map():
    scores = pa.array([[("ok", 0.1), ("fraud", 0.9)], [("fraud", 0.2)]], pa.map_(pa.string(), pa.float64()))
    assert evaluate(pa.table({"label": [1, 0], "p": scores}), ff.Scores(), y_pred="p.fraud").roc_auc() == 1


@pytest.mark.parametrize("kind", ["csv", "parquet", "pandas", "arrow"])
def test_a_column_twice_is_read_if_it_is_the_same(tmp_path, kind):
    def source(copy):
        table = pa.table([[1, 0], [1, 1], copy], ["pred", "label", "pred"])
        frame = pd.DataFrame(
            [*zip(*(column.to_pylist() for column in table), strict=True)], columns=table.schema.names
        )
        pq.write_table(table, tmp_path / "parquet")
        frame.to_csv(tmp_path / "csv", index=False)
        return {"pandas": frame, "arrow": table}.get(kind, tmp_path / kind)

    assert evaluate(source([1.0, 0.0] if kind != "csv" else [1, 0])).accuracy() == 0.5
    with pytest.raises(ff.InputError, match="(line 3|row 1): duplicate column 'pred', whose values differ"):
        evaluate(source([1, 1]))
