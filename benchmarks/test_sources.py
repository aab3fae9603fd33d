"""`evaluate` on each kind of Arrow source, against a loop that drains the same source into `update`."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from benchmarks.processes import measure
from benchmarks.sources import SOURCES, evaluate, loop

ROWS = 10_000_000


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
    program = "import sys; from benchmarks.sources import evaluate; print(evaluate(*sys.argv[1:]).count)"
    small, large = (measure("-c", program, kind, path) for path in paths)
    assert (int(small.output), int(large.output)) == (ROWS // 10, ROWS)
    work = f"`evaluate`, 10 million rows of {kind}: peak memory"
    race.record(work, large.megabytes, "on 1 million", small.megabytes, target=0.9, unit="MB")
