"""One small table, the ways to save it, and its answers from scikit-learn."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import confusion_matrix

import fourfold as ff

CLASSES = ["bird", "café", "dog"]


def frame(rows=600, seed=0):
    random = np.random.default_rng(seed)
    label = random.choice(CLASSES, rows)
    binary = random.integers(0, 2, rows)
    return pd.DataFrame(
        {
            "label": label,
            "pred": np.where(random.random(rows) < 0.7, label, random.choice(CLASSES, rows)),
            "binary": binary,
            "score": (0.3 * binary + 0.7 * random.random(rows)).round(3),
            "country": random.choice(["DE", "FR", "NA"], rows),
            "weight": random.integers(1, 400, rows) / 4,
        }
    )


def matrix(data, weighted=False):
    weights = data["weight"] if weighted else None
    return confusion_matrix(data["label"], data["pred"], sample_weight=weights).tolist()


def save(data, path):
    """Write a data frame in the format that the path's ending names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table, sink = pa.Table.from_pandas(data, preserve_index=False), pa.BufferOutputStream()
    ending = path.name.removesuffix(".gz").rpartition(".")[2]
    if ending == "parquet":
        pq.write_table(table, sink, row_group_size=50)
    elif ending in ("arrow", "arrows"):
        with (pa.ipc.new_file if ending == "arrow" else pa.ipc.new_stream)(sink, table.schema) as writer:
            writer.write_table(table, max_chunksize=50)
    elif ending == "jsonl":
        sink.write(data.to_json(orient="records", lines=True).encode())
    else:
        sink.write(data.to_csv(index=False, sep="\t" if ending == "tsv" else ",").encode())
    content = sink.getvalue().to_pybytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def run_example(name, folder):
    script = Path(__file__).parents[2] / "examples" / name
    return subprocess.check_output([sys.executable, script], cwd=folder, text=True, timeout=300)


def evaluate(source, template=None, **columns):
    template = ff.Confusion() if template is None else template
    return ff.evaluate(source, template, **{"y_true": "label", "y_pred": "pred", **columns})
