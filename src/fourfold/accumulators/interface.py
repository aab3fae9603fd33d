"""What the rest of the package may ask of an accumulator, beyond its public methods.

Files, reports, adapters and the monitor ask what a state can answer, never what class it is.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fourfold._types import Array, Label
from fourfold.accumulators.base import A, Accumulator, Leaf
from fourfold.accumulators.confusion import Confusion
from fourfold.accumulators.multilabel import MultiLabel
from fourfold.accumulators.scores import WIDE_BOUNDS, Scores
from fourfold.accumulators.sliced import Sliced
from fourfold.accumulators.windowed import Windowed
from fourfold.accumulators.wrapper import Wrapper
from fourfold.inputs.labels.rules import LabelRules
from fourfold.inputs.labels.vocabulary import Vocabulary
from fourfold.metrics.formulas import Counts
from fourfold.metrics.names import Metric, parse
from fourfold.metrics.ranking import Bins

__all__ = ["WIDE_BOUNDS", "A", "Accumulator", "Leaf"]


class ScoreForm(NamedTuple):
    """Predictions are scores from `low` to `high`."""

    kind: str
    """"probability", "logit" or "rank"."""
    low: float
    high: float
    columns: int | None
    """The scores in a row: 0 for a single one, and None if the settings do not say how many classes."""


@dataclass(frozen=True)
class Clock:
    """A `Windowed`'s settings. Bucket `b` starts at tick `b * every`."""

    steps: bool
    every: int
    keep: int
    """In buckets."""
    horizon: Callable[[], int]
    """The latest tick that is accepted now."""
    buckets_in: Callable[[Any, str], int]
    """(span, argument) to a whole number of buckets."""
    spell: Callable[[int], str | int]
    """Ticks as a span."""


class Spec(NamedTuple):
    """What an accumulator's settings say."""

    template: Leaf
    """An empty accumulator like the one inside all the wrappers."""
    keys: tuple[str, ...]
    """The keywords that the wrappers add to `update`, outermost first: "by" and "time"."""
    settings: dict[str, Any]
    """The template's constructor's arguments."""
    rules: LabelRules
    multilabel: bool
    scores: ScoreForm | None
    """None if predictions may be labels."""
    clock: Clock | None
    max_slices: int | None


def spec(acc: Accumulator) -> Spec:
    keys, clock, most = [], None, None
    while isinstance(acc, Wrapper):
        if isinstance(acc, Windowed):
            clock = Clock(acc._steps, acc._every, acc._keep, acc._horizon, acc._buckets_in, acc._spell)
        else:
            most = acc._max_slices
        keys.append("time" if isinstance(acc, Windowed) else "by")
        acc = acc._template
    leaf, scores = acc.empty(), None
    if isinstance(leaf, Scores):
        columns = 0 if leaf._width() == 1 and not leaf._multilabel else leaf._width()
        scores = ScoreForm(leaf._kind, *leaf._range, columns)
    elif leaf._multilabel and leaf._threshold is not None:
        scores = ScoreForm("rank", -math.inf, math.inf, len(leaf.labels))
    elif leaf._threshold is not None:
        scores = ScoreForm("rank", -math.inf, math.inf, 0)
    elif getattr(leaf, "_top_k", ()):
        scores = ScoreForm("rank", -math.inf, math.inf, len(leaf.labels) or None)
    return Spec(leaf, tuple(keys), leaf._settings(), leaf._rules, leaf._multilabel, scores, clock, most)


def description(acc: Accumulator) -> dict[str, Any]:
    """The "type" and "settings", as JSON values. A wrapper's "template" is again a description."""
    return acc._description()


def lock(acc: Accumulator) -> AbstractContextManager[Any]:
    """Hold it to make several calls one moment."""
    return acc._lock


# One leaf.


def overall(acc: Accumulator) -> Leaf:
    """The accumulator itself, or everything in its wrappers as a new one."""
    return acc._overall()


def default_names(leaf: Leaf) -> tuple[str, ...]:
    return leaf._default_names()


def measure(leaf: Leaf, metric: str | Metric, labels: Iterable[Any] | None = None) -> Any:
    """As the metric's method, but with no warning of wide bounds. An average of None gives an array."""
    metric = parse(metric) if isinstance(metric, str) else metric
    if isinstance(leaf, Scores) and metric.definition.basis == "ranking":
        value = leaf._measure(metric, labels, None)[0]
        return value if metric.average is None else float(value)
    return leaf._compute([metric], None)[0]


def decisions(leaf: Leaf) -> Confusion | MultiLabel | None:
    """What answers for the metrics of per-class counts: often the leaf itself. None if it has no such counts."""
    return leaf._counted() if isinstance(leaf, Scores) else leaf


def occupied_cells(counts: Confusion | MultiLabel) -> int:
    """The number of counts that a resampled interval draws, to which its time is proportional."""
    if isinstance(counts, MultiLabel):
        return len(counts._counts.histogram()[1])
    return int(np.count_nonzero(counts._table.cells))


def matrix_cells(counts: Confusion | MultiLabel) -> tuple[Array, Array, Array] | None:
    """The row, column and amount of each occupied cell, in the matrix's order. None if it has no matrix."""
    if isinstance(counts, MultiLabel) or not counts._table.joint:
        return None
    where = np.nonzero(matrix := counts.matrix())
    return where[0], where[1], matrix[where]


def negative_label(leaf: Leaf) -> Label | None:
    """0 or -1, where binary scores have met one and no setting names the classes."""
    return leaf._traits.get("negative labels")


class Ranking:
    """What curves need beyond the public methods of `scores`."""

    def __init__(self, scores: Scores) -> None:
        self.scores, self.kind = scores, scores._kind
        self.form = scores._form()
        """"binary", "multiclass" or "multilabel"."""

    def column(self, label: Any) -> int:
        return self.scores._column(label)

    def bins(self, label: Any = None) -> Bins:
        return self.scores._curve(label)[0]

    def calibration(self, label: Any = None) -> Array:
        """For each calibration bin its negatives, its positives and the sum of its probabilities."""
        return self.scores._calibration(Metric("ece"), label)[1]


def ranking(leaf: Leaf) -> Ranking | None:
    """None if the leaf keeps no distribution of scores."""
    return Ranking(leaf) if isinstance(leaf, Scores) else None


# Many parts at once.


class Parts:
    """The rows of one moment of an accumulator, totalled by slice or by period. Arrays follow `keys`."""

    def __init__(self, leaves: dict[Any, Leaf]) -> None:
        self._leaves = list(leaves.values())
        self.keys = list(leaves)
        """Sorted: the keys of slices, or the ticks at which periods start."""
        self.counts: Array = np.array([leaf.count for leaf in self._leaves], np.int64)

    def values(self, name: str) -> Array:
        """A metric of every part, with no warning of wide bounds. NaN where it is undefined."""
        return np.array([measure(leaf, name) if leaf.count else math.nan for leaf in self._leaves], float)

    def outcomes(self, positive: Label | None) -> tuple[Array, Array, Counts] | None:
        """The amount of rows that are right, of all rows, and one class's counts (zeros for None).

        None where `decisions` is. With a threshold the class is the positive one, whatever its label.
        """
        found = []
        for leaf in self._leaves:
            counted = decisions(leaf)
            c = counted.counts()
            if leaf._multilabel:
                right = np.nan_to_num(counted.accuracy()) * leaf.count
                found.append((right if c.tp.dtype.kind == "f" else round(right), leaf.count, 0, 0, 0, 0))
                continue
            total, label = (c.tp + c.fn).sum(), positive if counted._threshold is None else 1
            cells = (0, 0, 0, total * (positive is not None))
            if positive is not None and label in counted.labels:
                cells = [n[counted.labels.index(label)] for n in c]
            found.append((c.tp.sum(), total, *cells))
        right, rows, *cells = np.reshape(found, (-1, 6)).T
        return right, rows, Counts(*cells)

    def part(self, at: int) -> Leaf:
        """One part as a new accumulator. It costs some hundred microseconds, so ask only for a few."""
        return self._leaves[at].copy()


def _leaves(acc: Accumulator, first: Any, last: Any) -> list[tuple[Any, Any, Leaf]]:
    found = [(None, None, acc)]
    while found and isinstance(found[0][2], Wrapper):
        timed = isinstance(found[0][2], Windowed)
        found = [
            (key, k, part) if timed else (k, bucket, part)
            for key, bucket, held in found
            for k, part in held._parts.items()
        ]
    if (clock := spec(acc).clock) and found:
        oldest = max(bucket for _, bucket, _ in found) - clock.keep + 1
        oldest = oldest if first is None else max(first, oldest)
        found = [entry for entry in found if oldest <= entry[1] and (last is None or entry[1] <= last)]
    return found


def by_slice(acc: Accumulator, first: int | None = None, last: int | None = None) -> Parts:
    """Each slice's total over the buckets that the whole still keeps, or those from `first` to `last`.

    A slice with no rows there is absent, unless `Sliced` is the outermost wrapper.
    """
    from fourfold.accumulators.sliced import _sort_key

    with acc._lock:
        groups = {key: [] for key in acc} if isinstance(acc, Sliced) else {}
        for key, _, leaf in _leaves(acc, first, last):
            groups.setdefault(key, []).append(leaf)
        blank = spec(acc).template
        return Parts({key: blank._merged(groups[key], acc._traits) for key in sorted(groups, key=_sort_key)})


def by_period(acc: Accumulator, length: int) -> Parts:
    """The totals of the periods that have rows. Each is `length` ticks long, a multiple of `every`."""
    with acc._lock:
        groups, about = {}, spec(acc)
        for _, bucket, leaf in _leaves(acc, None, None):
            groups.setdefault(bucket * about.clock.every // length * length, []).append(leaf)
        return Parts({key: about.template._merged(groups[key], acc._traits) for key in sorted(groups)})


def between(acc: Accumulator, first: int | None = None, last: int | None = None) -> Parts:
    """The total of the buckets from `first` to `last`, as exactly one part."""
    with acc._lock:
        return Parts(
            {None: spec(acc).template._merged([e[2] for e in _leaves(acc, first, last)], acc._traits)}
        )


def buckets(acc: Accumulator) -> list[int]:
    """The buckets that have rows and that the whole still keeps, ascending."""
    with acc._lock:
        return sorted({bucket for _, bucket, _ in _leaves(acc, None, None)})


def left_out(acc: Accumulator) -> tuple[int, int]:
    """`expired` and `dropped`, wherever the `Windowed` lies; zeros if there is none."""
    while isinstance(acc, Wrapper) and not isinstance(acc, Windowed):
        acc = acc.total()
    return (acc.expired, acc.dropped) if isinstance(acc, Windowed) else (0, 0)


def part_count(acc: Accumulator) -> int:
    """The number of slices and buckets, at every depth."""
    return sum(map(part_count, acc._parts.values())) if isinstance(acc, Wrapper) else 1


# For the monitor, whose outermost wrapper is a `Windowed`.


def leave_out(windows: Windowed[Any], *, expired: int = 0, dropped: int = 0) -> None:
    """Count rows that never reached `update`. Call it once for a batch, not for each row."""
    windows._expired += expired
    windows._dropped += dropped


def without_buckets(windows: Windowed[Any]) -> Windowed[Any]:
    """A copy with no rows but those left out."""
    bare = windows.empty()
    bare._traits, bare._expired, bare._dropped = windows._traits, windows._expired, windows._dropped
    return bare


def bucket_states(windows: Windowed[Any], wanted: Iterable[int]) -> dict[int, Accumulator]:
    """Those of some buckets that are held, each as a new accumulator like the wrapper's template."""
    return {at: windows._combined([windows._parts[at]]) for at in wanted if at in windows._parts}


def add_buckets(windows: Windowed[Any], states: Iterable[tuple[int, Accumulator]]) -> None:
    """The inverse of `bucket_states`. Raises `MergeError` for a state that is unlike the template."""
    for at, state in states:
        windows._parts[at] = windows._template.empty() + state


def relabelled(acc: A, rename: Callable[[list[Label]], list[Label] | None]) -> A:
    """A copy whose discovered labels have other, distinct names. None from `rename` keeps them."""
    acc = acc.copy()
    leaves = [leaf for *_, leaf in _leaves(acc, None, None) if isinstance(leaf, Confusion)]
    old = sorted({label for leaf in leaves for label in leaf.labels})
    if old and (new := rename(old)) is not None:
        names = dict(zip(old, new, strict=True))
        for leaf in leaves:
            leaf._vocabulary = Vocabulary(
                np.array([names[x] for x in leaf._vocabulary.labels.tolist()], np.int64)
            )
        acc._traits["labels"] = "integers"
    return acc
