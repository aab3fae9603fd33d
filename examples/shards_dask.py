"""Count a simulated Dask data frame on a local cluster. Needs the `dask` extra."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import fourfold as ff
from fourfold.integrations.dask import evaluate


def simulate(day, rows=100_000):
    rng = np.random.default_rng(day)
    label = rng.integers(0, 2, rows)
    right = rng.random(rows) < 0.95 - 0.01 * day
    return pd.DataFrame({"label": label, "prediction": np.where(right, label, 1 - label), "day": day})


if __name__ == "__main__":
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        frame = dd.from_map(simulate, range(7))
        by_day = evaluate(frame, ff.Sliced(ff.Confusion()), y_true="label", y_pred="prediction", by="day")
    print(pd.DataFrame(by_day.table("accuracy", "f1")))
