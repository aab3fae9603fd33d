"""`fourfold eval` against DuckDB, and pandas with scikit-learn, as whole processes on 10 million rows.

The peers read only the two columns that they need.
"""

import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from benchmarks.data import labels
from benchmarks.processes import measure

ROWS = 10_000_000
PEER = """
import json, sys
import pandas as pd
from sklearn.metrics import classification_report

path, columns = sys.argv[1], ["label", "pred"]
data = pd.read_csv(path, usecols=columns) if path.endswith(".csv") else pd.read_parquet(path, columns=columns)
print(json.dumps(classification_report(data["label"], data["pred"], output_dict=True)))
"""
DUCKDB = """
import json, sys
import duckdb

connection = duckdb.connect(config={"autoinstall_known_extensions": False})
connection.execute("SET enable_progress_bar = false")
query = f"SELECT label, pred, count(*) FROM '{sys.argv[1]}' GROUP BY ALL"
print(json.dumps(connection.sql(query).fetchall()))
"""


@pytest.fixture(scope="module")
def table():
    measure("-c", "import duckdb, pandas, sklearn.metrics")  # No peer is timed on a cold disk.
    rng = np.random.default_rng(0)
    label = rng.integers(0, 10, ROWS)
    pred = np.where(rng.random(ROWS) < 0.8, label, rng.integers(0, 10, ROWS))
    return pa.table({"id": np.arange(ROWS), "label": label, "pred": pred, "score": rng.random(ROWS).round(4)})


@pytest.mark.parametrize(
    ("kind", "write", "share"), [("Parquet", parquet.write_table, 0.7), ("CSV", csv.write_csv, 1)]
)
def test_ten_million_rows(race, tmp_path, table, kind, write, share):
    path = tmp_path / f"predictions.{kind.lower()}"
    write(table, path)
    command = "-m", "fourfold", "eval", path, "--true", "label", "--pred", "pred", "--json"
    peer = measure("-c", PEER, path)  # Once, since it takes many seconds.
    contenders = command, (*command, "--workers", "2"), ("-c", DUCKDB, path)
    ours, shared, duckdb = zip(*([measure(*each) for each in contenders] for _ in range(3)), strict=True)
    path.unlink()

    result, expected = json.loads(ours[0].output), json.loads(peer.output)
    assert result["count"] == ROWS
    assert result["metrics"]["f1_macro"] == pytest.approx(expected["macro avg"]["f1-score"])
    for figure, what, unit, target in (1, "time", "s", 5), (2, "peak memory", "MB", 3):
        mine = np.median([run[figure] for run in ours])
        work = f"`fourfold eval`, 10 million rows of {kind}: {what}"
        race.record(work, mine, "pandas and scikit-learn", peer[figure], target=target, unit=unit)
    right = sum(rows for truth, guess, rows in json.loads(duckdb[0].output) if truth == guess)
    assert result["metrics"]["accuracy"] == pytest.approx(right / ROWS)
    for option, runs in ("", ours), (" --workers 2", shared):
        mine, theirs = (np.median([run.seconds for run in each]) for each in (runs, duckdb))
        work = f"`fourfold eval{option}`, 10 million rows of {kind}: time"
        race.record(work, mine, "DuckDB's GROUP BY", theirs, target=share)


def test_memory_of_many_classes_in_many_slices(race, tmp_path):
    label, pred = labels(50_000, 1000)
    site = np.random.default_rng(1).integers(0, 500, len(label))
    path = tmp_path / "predictions.parquet"
    parquet.write_table(pa.table({"label": label, "pred": pred, "site": site}), path)
    command = "-m", "fourfold", "eval", path, "--true", "label", "--pred", "pred", "--by", "site"
    result = json.loads(measure(*command, "--json").output)  # The first run ever compiles the kernels.
    assert result["count"] == len(label)
    assert result["metrics"]["accuracy"] == pytest.approx((label == pred).mean())
    peak = max(measure(*command, *form).megabytes for form in ([], ["--json"]))
    work = "`fourfold eval`, 50,000 rows of 1,000 classes in 500 slices: peak memory"
    race.record(work, peak, "the limit", 400, target=1, unit="MB")
