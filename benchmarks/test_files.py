"""`fourfold eval` against pandas with scikit-learn, as whole processes on 10 million rows.

The peer reads only the two columns that it needs.
"""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

ROWS = 10_000_000
PEER = """
import json, sys
import pandas as pd
from sklearn.metrics import classification_report

path, columns = sys.argv[1], ["label", "pred"]
data = pd.read_csv(path, usecols=columns) if path.endswith(".csv") else pd.read_parquet(path, columns=columns)
print(json.dumps(classification_report(data["label"], data["pred"], output_dict=True)))
"""
# A child's peak memory starts from its parent's, so a small process stands between it and this one.
MEASURE = """
import resource, subprocess, sys, time

start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - start, peak / 1e6)
"""


def measure(*arguments):
    """The JSON that a Python process prints, its seconds, and its peak memory in MB."""
    output = subprocess.check_output([sys.executable, "-c", MEASURE, sys.executable, *arguments], text=True)
    answer, figures = output.splitlines()
    return json.loads(answer), *map(float, figures.split())


@pytest.mark.parametrize(("kind", "write"), [("Parquet", parquet.write_table), ("CSV", csv.write_csv)])
def test_ten_million_rows(race, tmp_path, kind, write):
    rng = np.random.default_rng(0)
    label = rng.integers(0, 10, ROWS)
    pred = np.where(rng.random(ROWS) < 0.8, label, rng.integers(0, 10, ROWS))
    path = tmp_path / f"predictions.{kind.lower()}"
    write(
        pa.table({"id": np.arange(ROWS), "label": label, "pred": pred, "score": rng.random(ROWS).round(4)}),
        path,
    )
    command = "-m", "fourfold", "eval", path, "--true", "label", "--pred", "pred", "--json"
    measure(*command)  # The first run ever compiles the kernels.
    ours, peer = zip(*((measure(*command), measure("-c", PEER, path)) for _ in range(3)), strict=True)
    path.unlink()

    (result, *_), (expected, *_) = ours[0], peer[0]
    assert result["count"] == ROWS
    assert result["metrics"]["f1_macro"] == pytest.approx(expected["macro avg"]["f1-score"])
    for figure, what, unit, target in (1, "time", "s", 5), (2, "peak memory", "MB", 3):
        mine, theirs = (np.median([run[figure] for run in runs]) for runs in (ours, peer))
        work = f"`fourfold eval`, 10 million rows of {kind}: {what}"
        race.record(work, mine, "pandas and scikit-learn", theirs, target=target, unit=unit)
