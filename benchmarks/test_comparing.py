"""What folds add to counting, and a paired interval against the bootstrap that it replaces."""

from statistics import median
from timeit import repeat, timeit

import numpy as np
import pytest
from sklearn.metrics import f1_score

import fourfold as ff
from benchmarks.data import labels, scored

ROWS, DRAWS, TIMED_DRAWS = 1_000_000, 200, 7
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

    def ours():
        states = (ff.Grouped(ff.Confusion(10)).update(y, p, group=ids) for p in (old, new))
        return ff.compare(*states).interval("f1_macro")

    def draw():
        rows = rng.integers(0, ROWS, ROWS)
        truth = y[rows]
        return f1_score(truth, new[rows], average="macro") - f1_score(truth, old[rows], average="macro")

    low, high = ours()
    assert (low, high) == pytest.approx(_bootstrap(y, old, new, rng), abs=(high - low) / 8)
    # Every draw is the same work, so a few tell the time of all.
    laps = [(median(repeat(ours, number=1, repeat=5)), timeit(draw, number=1)) for _ in range(TIMED_DRAWS)]
    mine, each = map(median, zip(*laps, strict=True))
    work = f"A paired interval for macro F1 on a million rows, against {DRAWS} times the median draw"
    race.record(work, mine, "scikit-learn", DRAWS * each, target=500)


def _bootstrap(y, old, new, rng):
    """The interval that resampling rows gives, by drawing how many fall in each cell of truth and calls."""
    cells, rows = np.unique(100 * y + 10 * old + new, return_counts=True)
    matrices = np.zeros((4000, 1000))
    matrices[:, cells] = rng.multinomial(ROWS, rows / ROWS, len(matrices))
    before, after = (
        (2 * m.diagonal(0, 1, 2) / (m.sum(1) + m.sum(2))).mean(1)
        for m in map(matrices.reshape(-1, 10, 10, 10).sum, (3, 2))
    )
    return np.quantile(after - before, [0.025, 0.975])
