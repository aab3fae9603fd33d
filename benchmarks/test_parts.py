"""Two million rows in many slices and buckets, against Polars. Each is timed from a new object to a read."""

import numpy as np
import polars as pl
import pytest

import fourfold as ff
from benchmarks.data import labels, scored

ROWS, SLICES, BUCKETS = 2_000_000, 200, 288
START, EVERY = 1_700_000_100, 300


def keys():
    return np.random.default_rng(1).integers(0, SLICES, ROWS)


def test_weighted_slices(race):
    (y, p), by, w = labels(ROWS, 2), keys(), np.random.default_rng(2).random(ROWS)
    frame = pl.DataFrame({"by": by, "y": y, "p": p, "w": w})
    weight, truth, pred = map(pl.col, "wyp")
    sums = {"w": weight, "y": weight * truth, "p": weight * pred, "tp": weight * (truth & pred)}
    peers = {
        "Polars": lambda: frame.group_by("by", "y", "p").agg(weight.sum()),
        "Polars (sums)": lambda: frame.group_by("by").agg(**{name: e.sum() for name, e in sums.items()}),
    }

    def ours():
        return ff.Sliced(ff.Confusion(2)).update(y, p, by=by, sample_weight=w)

    expected = peers["Polars"]().sort("by", "y", "p")["w"].to_numpy()
    assert np.ravel([part.matrix() for part in ours().values()]) == pytest.approx(expected)
    race("2 million weighted rows in 200 slices", lambda: ours().count, peers, target=3)


def test_auc_of_each_slice(race):
    (y, p), by = scored(ROWS), keys()
    frame = pl.DataFrame({"by": by, "y": y == 1, "p": p})
    positives = pl.col("y").sum().cast(pl.Float64)
    ranks = pl.col("p").rank().filter("y").sum()
    auc = (ranks - positives * (positives + 1) / 2) / (positives * (pl.len() - positives))

    def polars():
        return frame.group_by("by").agg(auc=auc)

    def ours():
        return ff.Sliced(ff.Scores(kind="rank")).update(y, p, by=by).table("roc_auc")

    assert ours()["roc_auc"] == pytest.approx(polars().sort("by")["auc"].to_list(), abs=1e-6)
    race("ROC AUC of each of 200 slices, 2 million rows", ours, {"Polars": polars}, target=1, rounds=3)


def test_buckets_of_slices(race, tmp_path):
    (y, p), by = labels(ROWS, 2), keys()
    time = START + np.arange(ROWS) * (BUCKETS * EVERY) // ROWS
    frame = pl.DataFrame({"time": time, "by": by, "y": y, "p": p})
    bucket = pl.col("time") // EVERY
    sums = (pl.len(), pl.col("y").sum(), pl.col("p").sum(), (pl.col("y") & pl.col("p")).sum().alias("tp"))
    peers = {
        "Polars": lambda: frame.group_by(bucket, "by", "y", "p").len(),
        "Polars (sums)": lambda: frame.group_by(bucket, "by").agg(*sums),
    }

    def ours():
        live = ff.Windowed(ff.Sliced(ff.Confusion(2)), every="5m", keep="24h")
        return live.update(y, p, by=by, time=time)

    state, expected = ours(), peers["Polars (sums)"]().sort("time", "by")

    def round_trip():
        state.save(tmp_path / "state")
        return ff.load(tmp_path / "state").total()

    tp = expected["tp"].to_numpy().reshape(BUCKETS, SLICES)
    assert [part.tp for part in state.last("5m").values()] == tp[-1].tolist()
    assert [part.tp for part in round_trip().values()] == tp.sum(0).tolist()
    race("2 million rows in 288 buckets × 200 slices", lambda: ours().count, peers, target=2, rounds=3)
    race("Saving, loading and totalling that state", lambda: round_trip().count, peers, target=0.5, rounds=3)
