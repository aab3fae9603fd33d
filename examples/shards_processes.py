"""Count simulated shards in worker processes, merge their states, and find the country that does worst.

Needs the `tables` extra.
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import fourfold as ff


def simulate(path, seed, rows=100_000):
    rng = np.random.default_rng(seed)
    country = rng.choice(["DE", "ES", "FR", "IT"], rows)
    fraud = rng.random(rows) < 0.05
    skill = np.where(country == "ES", 1.5, 4.0)
    score = 1 / (1 + np.exp(3 - skill * fraud - rng.standard_normal(rows)))
    parquet.write_table(
        pa.table({"label": np.where(fraud, "fraud", "ok"), "score": score, "country": country}), path
    )


def count(path):
    template = ff.Sliced(ff.Scores(positive="fraud"))
    return ff.evaluate(path, template, y_true="label", y_pred="score", by="country")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"day-{day}.parquet") for day in range(4)]
        for day, path in enumerate(paths):
            simulate(path, day)
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            total = ff.merge(pool.map(count, paths))
        assert total == count(folder)

    for country, part in total.items():
        print(f"{country}: ROC AUC {part.roc_auc():.3f} on {part.count:,} rows")
    print("Worst:", *total.worst("roc_auc", n=1))
