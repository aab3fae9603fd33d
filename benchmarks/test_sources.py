"""`evaluate` on each kind of Arrow source, against a loop that drains the same source into `update`."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from pyarrow import parquet

import fourfold as ff
from benchmarks.processes import measure

ROWS, BATCH = 10_000_000, 2**16
COLUMNS = ["label", "pred"]


def batches(path):
    return parquet.ParquetFile(path, pre_buffer=False).iter_batches(BATCH, columns=COLUMNS)


def query(path):
    return duckdb.connect(config={"autoinstall_known_extensions": False}).sql(
        f"SELECT label, pred FROM '{path}'"
    )


def reader(path):
    return pa.RecordBatchReader.from_batches(parquet.read_schema(path), batches(path))


# How to open each source, and how a user's loop gets its batches.
SOURCES = {
    "an Arrow reader": (reader, iter),
    "a DuckDB query": (query, lambda relation: relation.to_arrow_reader(BATCH)),
    "an Arrow dataset": (ds.dataset, lambda dataset: dataset.to_batches(columns=COLUMNS)),
    "a LazyFrame": (pl.scan_parquet, lambda frame: frame.select(COLUMNS).collect_batches()),
    "an iterable of batches": (batches, iter),
}


def evaluate(kind, path):
    return ff.evaluate(SOURCES[kind][0](path), ff.Confusion(), y_true="label", y_pred="pred")


def loop(kind, path):
    (source, drain), total = SOURCES[kind], ff.Confusion()
    for batch in drain(source(path)):
        total.update(batch["label"], batch["pred"])
    return total


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("sources")
    label = rng.integers(0, 10, ROWS)
    table = pa.table(
        {"label": label, "pred": np.where(rng.random(ROWS) < 0.8, label, rng.integers(0, 10, ROWS))}
    )
    for rows in ROWS // 10, ROWS:
        parquet.write_table(table[:rows], folder / f"{rows}.parquet", row_group_size=2**17)
    return [str(folder / f"{rows}.parquet") for rows in (ROWS // 10, ROWS)]


@pytest.mark.parametrize("kind", SOURCES)
def test_time(race, paths, kind):
    path = paths[1]
    assert evaluate(kind, path) == loop(kind, path)
    peers = {"a loop over `update`": lambda: loop(kind, path)}
    race(f"`evaluate`, 10 million rows of {kind}", lambda: evaluate(kind, path), peers, target=0.8, rounds=3)


@pytest.mark.parametrize("kind", SOURCES)
def test_memory(race, paths, kind):
    program = "import sys; from benchmarks.test_sources import evaluate; print(evaluate(*sys.argv[1:]).count)"
    small, large = (measure("-c", program, kind, path) for path in paths)
    assert (int(small.output), int(large.output)) == (ROWS // 10, ROWS)
    work = f"`evaluate`, 10 million rows of {kind}: peak memory"
    race.record(work, large.megabytes, "on 1 million", small.megabytes, target=0.9, unit="MB")
