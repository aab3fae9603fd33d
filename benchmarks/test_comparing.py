"""What folds add to counting, and a paired interval against the bootstrap that it replaces."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

import fourfold as ff
from benchmarks.data import labels, scored

ROWS, DRAWS = 1_000_000, 200
LEAVES = {
    "labels of 10 classes": (ff.Confusion(10), lambda rows: labels(rows, 10)),
    "binary scores": (ff.Scores(), scored),
}


@pytest.mark.parametrize("kind", LEAVES)
def test_a_large_grouped_update(race, kind):
    (template, make), ids = LEAVES[kind], np.arange(ROWS)
    y, p = make(ROWS)
    plain, grouped = template.empty(), ff.Grouped(template)
    assert grouped.update(y, p, group=ids).total() == plain.update(y, p)
    peers = {"fourfold without groups": lambda: plain.update(y, p).count}
    race(f"A million {kind} in groups", lambda: grouped.update(y, p, group=ids).count, peers, target=0.5)


@pytest.mark.parametrize("kind", LEAVES)
def test_small_grouped_updates(race, kind):
    (template, make), ids = LEAVES[kind], np.arange(256)
    y, p = make(256)
    plain, grouped = template.empty(), ff.Grouped(template)
    peers = {"fourfold without groups": lambda: plain.update(y, p)}
    race.steady(f"256 {kind} in groups", grouped, lambda: grouped.update(y, p, group=ids), peers, target=0.5)


def test_a_paired_interval(race):
    (y, old), ids, rng = labels(ROWS, 10), np.arange(ROWS), np.random.default_rng(1)
    new = np.where(rng.random(ROWS) < 0.01, y, old)
    drawn = []

    def ours():
        states = (ff.Grouped(ff.Confusion(10)).update(y, p, group=ids) for p in (old, new))
        return ff.compare(*states).interval("f1_macro")

    def bootstrap():
        for _ in range(DRAWS):
            rows = rng.integers(0, ROWS, ROWS)
            before, after = (f1_score(y[rows], p[rows], average="macro") for p in (old, new))
            drawn.append(after - before)

    low, high = ours()
    work = f"A paired interval for macro F1 on a million rows, against {DRAWS} draws"
    race(work, ours, {"scikit-learn": bootstrap}, target=500, rounds=1)
    assert (low, high) == pytest.approx(np.quantile(drawn, [0.025, 0.975]), abs=(high - low) / 4)
