"""Accumulators of every kind and in every condition, for reports and plots."""

import numpy as np

import fourfold as ff

START = 1_735_689_600  # 2025-01-01 00:00 UTC.
AWKWARD = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=a()>',
    "[bold red]x[/]",
    r"$\oops{$ and $5",
    "\x1b[2J\x1b]0;x\x07",
    "two\nlines\u202e",
    "_private",
]


def _leaves(rng, n):
    y, z, tags = rng.integers(0, 2, n), rng.integers(0, 4, n), rng.random((n, 3)) < 0.4
    logit, logits = rng.normal(2 * y - 1), rng.normal(2 * np.eye(4)[z])
    guess, p, words = logits.argmax(1), 1 / (1 + np.exp(-logit)), np.array(["ok", "fraud"])
    return {
        "binary": (ff.Confusion(), y, logit > 0),
        "negatives only": (ff.Confusion(), 0 * y, 0 * y),
        "positives only": (ff.Confusion(), 0 * y + 1, 0 * y + 1),
        "thresholded": (ff.Confusion(positive="fraud", threshold=0.5), words[y], p),
        "multiclass": (ff.Confusion(4, top_k=(2,)), z, logits),
        "one of many": (ff.Confusion(positive=2), z, guess),
        "unseen positive": (ff.Confusion(positive=9), z, guess),
        "ignoring": (ff.Confusion(ignore=0), z, guess),
        "no matrix": (ff.Confusion(matrix=False), z, guess),
        "binary, no matrix": (ff.Confusion(matrix=False), y, logit > 0),
        "all missing": (ff.Scores(missing="skip"), y, p * np.nan),
        "multilabel": (ff.MultiLabel(["a", "b", "c"]), tags, tags ^ (rng.random((n, 3)) < 0.2)),
        "no labels": (ff.MultiLabel(3), tags & False, tags & False),
        "scores": (ff.Scores(positive="fraud"), words[y], p),
        "tied scores": (ff.Scores(), y, 0 * p),
        "infinite logits": (ff.Scores(kind="logit"), y, np.where(logit > 0, np.inf, -np.inf)),
        "ranks": (ff.Scores(kind="rank"), y, 600 + 50 * logit),
        "class scores": (ff.Scores(kind="logit"), z, logits),
        "class scores, positive": (ff.Scores(4, positive=1, kind="logit"), z, logits),
        "label scores": (ff.Scores(multilabel=True, kind="logit"), tags, rng.normal(2 * tags - 1.0)),
    }


LEAVES = list(_leaves(np.random.default_rng(0), 1))
NESTINGS = ["", "S", "W", "SW", "WS"]


def state(leaf, nesting="", rows=300, weight=None):
    """`nesting` lists the wrappers from the inside out: S for Sliced and W for Windowed."""
    rng = np.random.default_rng(0)
    acc, y_true, y_pred = _leaves(rng, max(rows, 1))[leaf]
    keys = {}
    for wrapper in nesting:
        if wrapper == "S":
            acc, keys["by"] = ff.Sliced(acc), rng.choice(["DE", "FR", "US"], rows)
        else:
            acc, keys["time"] = ff.Windowed(acc, every="1h", keep="1d"), START + rng.integers(0, 18_000, rows)
    weights = None if weight is None else weight * rng.random(rows)
    return acc.update(y_true, y_pred, sample_weight=weights, **keys) if rows else acc


def awkward():
    """Scores whose classes and slices have names that mean something to browsers, terminals or TeX."""
    rng, size = np.random.default_rng(0), len(AWKWARD)
    y, by = rng.integers(0, size, (2, 3000))
    logits = rng.normal(np.eye(size)[np.where(by == 0, (y + 1) % size, y)] * 3)
    acc = ff.Windowed(ff.Sliced(ff.Scores(AWKWARD, kind="logit")), every=1, keep=9)
    return acc.update(np.take(AWKWARD, y), logits, by=np.take(AWKWARD, by), time=rng.integers(0, 9, 3000))
