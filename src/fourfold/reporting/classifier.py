"""One way to read a `Confusion`, a `MultiLabel` or a `Scores`."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fourfold._errors import InputError
from fourfold._types import Array, Label
from fourfold.accumulators.base import Leaf
from fourfold.accumulators.confusion import Confusion
from fourfold.accumulators.multilabel import MultiLabel
from fourfold.accumulators.scores import Scores
from fourfold.metrics.formulas import Counts
from fourfold.metrics.intervals import wilson
from fourfold.metrics.lists import CALIBRATION, PER_CLASS, PROPORTIONS, RANKING, ROW_SHARES
from fourfold.metrics.names import Metric, parse
from fourfold.reporting import wording

LEVEL = 0.95
_NEVER_RESAMPLED = (*ROW_SHARES, "subset_accuracy", *RANKING, *CALIBRATION)


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None = None


class Pair(NamedTuple):
    """A cell of the matrix, by the positions of its classes."""

    true: int
    predicted: int
    rows: float


def measure(leaf: Leaf, name: str) -> float:
    """As `compute`, but with no warning of wide bounds: the findings tell of those."""
    if isinstance(leaf, Scores) and (metric := parse(name)).name in RANKING:
        return float(leaf._measure(metric, None, None)[0])
    return leaf.compute(name)[name]


class Classifier:
    """The total of an accumulator that nobody else changes. Classes go by their position in `labels`."""

    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self.count = self.leaf.count
        self.scores = self.leaf if isinstance(self.leaf, Scores) else None
        decisions = self.leaf if self.scores is None else self.scores._counted()
        assert isinstance(decisions, Confusion | MultiLabel)
        self.decisions, self.threshold = decisions, decisions._threshold
        self.multilabel = leaf._multilabel
        self.noun, self.nouns = ("label", "labels") if self.multilabel else ("class", "classes")
        self.labels: list[Label] = list(decisions.labels)
        self.counts = decisions.counts()
        self.weighted = self.counts.tp.dtype.kind == "f"
        self.positive = decisions.positive if isinstance(decisions, Confusion) else None
        self.target: int | None = None
        """The position of the positive class."""
        if self.positive is not None:
            positive = self.positive if self.threshold is None else 1  # The table is then over (0, 1).
            if positive not in self.labels:
                rows = (self.counts.tp + self.counts.fn).sum()
                self.labels.append(positive)
                self.counts = Counts(*map(np.append, self.counts, (0, 0, 0, rows)))
            self.target = self.labels.index(positive)
        self.binary = self.target is not None and len(self.labels) <= 2
        self.support: Array = self.counts.tp + self.counts.fn
        self.predicted: Array = self.counts.tp + self.counts.fp

    # Metrics.

    def interval(self, name: str, most_cells: float = math.inf) -> tuple[float, float] | None:
        """None if the state supports none, or if it would take resampling more than so many counts."""
        metric = parse(name)
        small = metric.name in _NEVER_RESAMPLED or (metric.name in PER_CLASS and metric.average == "binary")
        try:
            low, high = (
                self.leaf.interval(name, LEVEL) if small or self._cells <= most_cells else [np.nan] * 2
            )
        except InputError:
            return None
        return (float(low), float(high)) if math.isfinite(low + high) else None

    @cached_property
    def _cells(self) -> int:
        if isinstance(self.decisions, MultiLabel):
            return len(self.decisions._counts.histogram()[1])
        return int(np.count_nonzero(self.decisions._table.cells))

    def proportion(self, successes: float, trials: float) -> Estimate:
        if not trials:
            return Estimate(math.nan)
        return Estimate(successes / trials, None if self.weighted else wilson(successes, trials, LEVEL))

    @property
    def outcomes(self) -> dict[str, float]:
        """The fourfold table of the positive class, if there is one."""
        if self.target is None:
            return {}
        return {name: count.item(self.target) for name, count in self.counts._asdict().items()}

    # Classes.

    @cached_property
    def names(self) -> list[str]:
        """The classes as they are shown."""
        if self.threshold is None or self.multilabel:
            return wording.labels(self.labels)
        declared, seen = self.decisions._rules.declared, self.decisions._traits.get("negative labels")
        known = [seen] if declared is None else declared.labels[:3].tolist()
        others = [label for label in known if label not in (self.positive, None)]
        *negatives, positive = wording.labels([*others, self.positive])
        return [negatives[0] if len(negatives) == 1 else f"not {positive}", positive]

    @cached_property
    def classes(self) -> list[int]:
        """Those that averages cover."""
        covered = (self.support + self.predicted > 0) | self.multilabel
        ignore = self.decisions._ignore
        if self.threshold is None and not self.multilabel and ignore is not None and ignore in self.labels:
            covered[self.labels.index(ignore)] = False
        return [int(position) for position in np.flatnonzero(covered)]

    def share(self, name: str, position: int) -> Estimate:
        """Precision, recall or the like, of one class."""
        counts = Counts(*(count.item(position) for count in self.counts))
        return self.proportion(*map(float, PROPORTIONS[name](counts)))

    def of_class(self, position: int) -> dict[str, Estimate]:
        both = self.support.item(position) + self.predicted.item(position)
        metrics = {name: self.share(name, position) for name in ("precision", "recall")}
        metrics["f1"] = Estimate(2 * self.counts.tp.item(position) / both if both else math.nan)
        if self.aucs is not None:
            metrics["roc_auc"] = Estimate(self.aucs.item(position))
        return metrics

    @cached_property
    def aucs(self) -> "Array | None":
        """Each class's ROC AUC, if each has a score of its own."""
        if self.scores is None or self.scores._form() == "binary":
            return None
        values = self.scores._measure(Metric("roc_auc", None), None, None)[0]
        return np.append(values, [math.nan] * (len(self.labels) - len(values)))

    def worst_classes(self, most: int) -> list[int]:
        """All the classes in their order, or those whose F1 is most surely low if there are too many."""

        def best_case(position: int) -> float:
            value, interval = self.share("jaccard", position)  # F1 rises with it, and its interval is cheap.
            return math.inf if math.isnan(value) else value if interval is None else interval[1]

        return self.classes if len(self.classes) <= most else sorted(self.classes, key=best_case)[:most]

    # The matrix.

    @cached_property
    def matrix(self) -> "Array | None":
        if not isinstance(self.decisions, Confusion):
            return None
        if len(self.labels) <= 2:  # It follows from the per-class counts, so it need not have been kept.
            return np.asarray(np.diag(self.counts.tp) + np.diag(self.counts.fn)[:, ::-1])
        if not self.decisions._table.joint:
            return None
        cells = self.decisions.matrix()
        return cells if len(cells) == len(self.labels) else np.pad(cells, (0, 1))

    @cached_property
    def confused(self) -> list[Pair]:
        """The ten largest cells off the diagonal."""
        if self.matrix is None:
            return []
        size, cells = len(self.matrix), self.matrix.ravel()
        errors = np.flatnonzero(cells)
        errors = errors[errors % (size + 1) > 0]
        largest = errors[np.argsort(-cells[errors], kind="stable")[:10]].tolist()
        return [Pair(cell // size, cell % size, cells.item(cell)) for cell in largest]

    def excerpt(self, most: int) -> list[int]:
        """The classes of a matrix that fits: all, or those of the most confused pairs and then the worst."""
        if len(self.labels) <= most:
            return list(range(len(self.labels)))
        paired = dict.fromkeys(position for pair in self.confused for position in pair[:2])
        if len(paired) < most:
            paired |= dict.fromkeys(self.worst_classes(most))
        return list(paired)[:most]

    def cell_name(self, true: int, predicted: int) -> str:
        """TP, FP, FN or TN."""
        return "FT"[true == predicted] + "NP"[predicted == self.target]
