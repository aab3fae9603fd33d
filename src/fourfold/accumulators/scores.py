"""`Scores`: ranking, thresholds and calibration, from a sketch of the scores."""

import math
import warnings
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from fourfold._errors import InputError, MergeError
from fourfold._types import Array, Label, Traits
from fourfold.accumulators.base import Commit, Leaf
from fourfold.accumulators.confusion import Confusion
from fourfold.accumulators.ledger import Layout, Ledger
from fourfold.accumulators.methods import average_setting
from fourfold.accumulators.multilabel import MultiLabel
from fourfold.inputs.batch import CHUNK_ROWS, Batch
from fourfold.inputs.indicators import as_event, indicator_rules, read_indicators
from fourfold.inputs.rows import MAX_WEIGHT, show
from fourfold.inputs.rules import LabelRules, label_list, label_setting, threshold_setting
from fourfold.inputs.scores import HIGHEST, LOWEST, Scored, ScoreReader
from fourfold.inputs.vocabulary import Vocabulary, as_label
from fourfold.kernels.threads import share_out
from fourfold.metrics import calibration, ranking, thresholds
from fourfold.metrics.intervals import UNDEFINED, unsupported
from fourfold.metrics.names import CALIBRATION, RANKING, Metric, parse
from fourfold.state.format import State, require

_FORM, _FLOAT32 = "scores", "float32 scores"  # Traits.
_MAX_ROWS = 2**53
_WAITING = 256  # Events that update_one gathers before it adds them as a batch.
_WIDE = 0.01


class Scores(Leaf, stored_as="Scores"):
    """Keeps what ROC and PR curves, thresholds and calibration need of a model's scores, in fixed memory.

    `y_pred` is one score for the positive class, or a score for each class. Results are exact while the
    distinct scores fit in `max_bins`. Beyond that, `bounds` says how far off they can be.

    Args:
        labels: A sequence of labels, or their number. Without it, columns are the classes 0 to K - 1.
        positive: The class that a binary score is for. It is 1 if the labels lie within {0, 1} or {-1, 1}.
        kind: "probability", "logit", or "rank" for any other score, which has no calibration.
        thresholds: Where counts stay exact at any size: by default 0.5, or 0 for logits. `compute` takes
            metrics such as recall at the first.
        multilabel: Whether a row has any number of true labels, given as in `MultiLabel`.
        max_bins: The bins for each column. By default 32,768, and 524,288 for all columns together.
        calibration_bins: The number of equal bins for `ece` and `calibration_curve`.
        ignore: A true label whose rows are dropped, such as -100. For multilabel, it drops single cells.
        missing: "raise", or "skip" to drop rows with NaN or null and count them in `skipped`.

    >>> import fourfold as ff
    >>> scores = ff.Scores().update([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> scores.roc_auc(), scores.best_threshold("f1"), scores.at(0.35).recall()
    (0.75, 0.35, 1.0)
    """

    def __init__(
        self,
        labels: int | Iterable[Any] | None = None,
        *,
        positive: Any = None,
        kind: Literal["probability", "logit", "rank"] = "probability",
        thresholds: float | Iterable[float] | None = None,
        multilabel: bool = False,
        max_bins: int | None = None,
        calibration_bins: int = 10,
        ignore: Any = None,
        missing: Literal["raise", "skip"] = "raise",
    ) -> None:
        if kind not in ("probability", "logit", "rank"):
            raise InputError(f'kind must be "probability", "logit" or "rank"; got {show(kind)}')
        if not isinstance(multilabel, bool | np.bool_):
            raise InputError(f"multilabel must be True or False; got {show(multilabel)}")
        if multilabel and positive is not None:
            raise InputError("multilabel scores have no positive class. Leave positive= out")
        self._rules = (
            indicator_rules(labels, ignore, missing)
            if multilabel
            else LabelRules(labels, positive, ignore, missing)
        )
        self._kind, self._multilabel, self._ignore = kind, bool(multilabel), self._rules.ignore
        self._thresholds = _thresholds_setting(
            (0.0 if kind == "logit" else 0.5) if thresholds is None else thresholds
        )
        self._max_bins = None if max_bins is None else _whole(max_bins, "max_bins", 2, 2**30)
        self._calibration_bins = _whole(calibration_bins, "calibration_bins", 1, 10_000)
        self._range = (LOWEST, HIGHEST) if kind == "probability" else (-math.inf, math.inf)
        # These follow from the settings, so copies share them.
        self._readers: dict[int, ScoreReader] = {}
        self._layouts: dict[int, Layout] = {}
        super().__init__(self._rules.traits)

    # Counting.

    def _read(self, y_true: Any, y_pred: Any, weight: Any, mask: Any, class_axis: Any, **keys: Any) -> Batch:
        if keys or not self._multilabel:
            return super()._read(y_true, y_pred, weight, mask, class_axis, **keys)
        return read_indicators(y_true, y_pred, weight, mask, class_axis, self._rules, scores=True)

    def _as_batch(self, y_true: Any, y_pred: Any, keys: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        if self._multilabel:
            return as_event(y_true, "y_true"), as_event(y_pred, "y_pred"), keys
        return super()._as_batch(y_true, y_pred, keys)

    def _add_one(self, y_true: Any, y_pred: Any, weight: Any, keys: dict[str, Any], traits: Traits) -> bool:
        narrow = y_pred.__class__ is np.float32
        if keys or self._columns != 1 or self._multilabel:
            return False
        if not (_FLOAT32 in traits if narrow else isinstance(y_pred, float)):
            return False
        if not self._range[0] <= float(y_pred) <= self._range[1]:
            return False
        if weight is not None and not (isinstance(weight, float | int) and 0 <= weight <= MAX_WEIGHT):
            return False
        label = y_true if y_true.__class__ is int and -1 <= y_true <= 1 else as_label(y_true)
        true = None if label is None else self._rules.is_positive_one(label, traits)
        if true is None:
            return False
        if self._waiting_as != (narrow, weight is not None) or len(self._waiting) >= 3 * _WAITING:
            self._current()
            self._waiting_as = (narrow, weight is not None)
        self._waiting.extend((y_pred, true, weight or 0))
        self._count += 1
        return True

    def _prepare(self, batch: Batch, traits: Traits) -> Commit:
        reader = self._readers.get(batch.columns)
        if reader is None:
            reader = ScoreReader(self._rules, self._kind, self._multilabel, batch.columns)
            self._readers[batch.columns] = reader
        layout, form = self._layout(reader.columns), _describe(reader.columns)
        before = _describe(self._columns) if self._columns else traits.get(_FORM, form)
        if before != form:
            raise InputError(f"y_pred has {form} a row, but earlier rows had {before}. Keep to one form")
        # A long batch is counted apart and then merged, which repays its cost at several rows to a bin.
        apart = batch.size > 4 * min(layout.max_bins, CHUNK_ROWS // 2)

        def fill(start: int, stop: int) -> tuple[list[Scored] | Ledger, int, int]:
            counted, count, skipped = self._beside(layout) if apart else [], 0, 0
            for rows in batch.chunks(start, stop):
                scored, missing = reader.read(rows, traits)
                count, skipped = count + rows.size, skipped + missing
                if scored is not None:
                    if scored.scores.itemsize == 4:
                        traits[_FLOAT32] = "seen"
                    counted.append(scored) if isinstance(counted, list) else counted.add(scored)
            return counted, count, skipped

        worth = layout.columns * min(CHUNK_ROWS, 2**32 // (layout.columns * layout.max_bins)) // 2**15
        shares = share_out(fill, batch.size, worth if apart else 0)
        count, skipped = sum(share[1] for share in shares), sum(share[2] for share in shares)
        if not count:
            return lambda: self._advance(0, skipped)
        traits[_FORM] = form
        decisions = self._decisions or self._new_decisions(layout.columns)
        decide = decisions and decisions._prepare(batch, traits)

        def commit() -> None:
            ledger = self._open(layout.columns, decisions)
            for counted, *_ in shares:
                if isinstance(counted, Ledger):
                    ledger.merge(counted)
                else:
                    for scored in counted:
                        ledger.add(scored)
            if decisions and decide:
                decide()
                decisions._skipped = 0  # It misses the batches in which every row is skipped.
            self._advance(count, skipped)

        return commit

    def _prepare_merge(self, other: Self) -> Commit:
        if not other._columns:
            return lambda: self._advance(0, other._skipped)
        if self._columns not in (0, other._columns):
            raise MergeError(
                f"cannot merge: one has {_describe(self._columns)} a row and the other "
                f"{_describe(other._columns)}. Count both from data of the same form"
            )
        if self._count + other._count > _MAX_ROWS:
            raise MergeError("cannot merge: the count of a Scores would pass 2**53 rows")
        decisions = self._decisions or self._new_decisions(other._columns)
        decide = decisions and decisions._prepare_merge(other._decisions)

        def commit() -> None:
            self._open(other._columns, decisions).merge(other._current())
            if decide:
                decide()
            self._advance(other._count, other._skipped)

        return commit

    def _advance(self, count: int, skipped: int) -> None:
        self._count += count
        self._skipped += skipped

    def _layout(self, columns: int) -> Layout:
        if columns not in self._layouts:
            multiclass, cuts = columns > 1 and not self._multilabel, np.sort(self._thresholds)
            self._layouts[columns] = Layout(
                columns, multiclass, self._kind, cuts, self._max_bins, self._calibration_bins
            )
        return self._layouts[columns]

    def _new_decisions(self, columns: int) -> Any:
        """What counts whole rows, which the columns cannot: by their argmax, or at the first threshold."""
        if columns == 1 and not self._multilabel:
            return None
        settings = self._rules.settings()
        settings["labels"] = settings["labels"] or columns
        if not self._multilabel:
            return Confusion(**settings)
        del settings["positive"]
        return MultiLabel(**settings, threshold=self._thresholds[0])

    def _open(self, columns: int, decisions: Any) -> Ledger:
        if self._ledger is None:
            self._columns, self._decisions, self._ledger = columns, decisions, Ledger(self._layout(columns))
        return self._ledger

    def _beside(self, layout: Layout) -> Ledger:
        """An empty ledger that is to be merged into ours, and so need be no finer."""
        ledger = Ledger(layout)
        for theirs, ours in zip(ledger.sketches, self._ledger.sketches if self._ledger else (), strict=False):
            theirs.shift = ours.shift
        return ledger

    def _current(self) -> Ledger:
        """The ledger with every event in it. Before the first row it is a stand-in."""
        if self._ledger is None:
            return Ledger(self._layout(self._width()))
        if self._waiting:
            (narrow, weighted), events = self._waiting_as, np.array(self._waiting).reshape(-1, 3)
            scores = events[:, :1].astype(np.float32 if narrow else np.float64)
            weights = events[:, 2].copy() if weighted else None
            self._ledger.add(Scored(scores, events[:, 1:2].astype(np.uint8), weights))
            del self._waiting[:]
        return self._ledger

    def _clear(self) -> None:
        self._columns = 0
        self._ledger: Ledger | None = None
        self._decisions: Any = None
        self._waiting, self._waiting_as = array("d"), (False, False)

    def _scale(self, factor: float) -> None:
        self._current().scale(factor)
        if self._decisions:
            self._decisions._scale(factor)

    # The form.

    @property
    def labels(self) -> tuple[Label, ...]:
        """The class of each column. For binary scores it is (0, 1): the rest, and the positive class."""
        with self._lock:
            return (0, 1) if self._form() == "binary" else tuple(self._classes().labels.tolist())

    @property
    def positive(self) -> Label | None:
        """The class that the binary metrics are about, if there is one."""
        with self._lock:
            return None if self._multilabel else self._rules.positive_among(self._classes())

    def _form(self) -> str:
        return "multilabel" if self._multilabel else "binary" if self._width() == 1 else "multiclass"

    def _width(self) -> int:
        """The number of columns, or before the first row the likeliest."""
        declared = self._rules.declared
        if self._columns or declared is None:
            return self._columns or 1
        return declared.size if self._multilabel or self._rules.positive_among(declared) is None else 1

    def _classes(self) -> Vocabulary:
        return self._rules.declared or Vocabulary(np.arange(self._columns))

    def _column(self, label: Any, argument: str = "label") -> int:
        label = label_setting(label, argument)
        if self._form() == "binary" and label == self.positive:
            return 0
        if not self._columns and self._width() == 1:
            return 0
        if self._form() == "binary":
            raise InputError(
                f"{argument} has {show(label)}, but the scores are for {show(self.positive)} alone"
            )
        if (column := self._classes().code(label)) < 0:
            raise InputError(
                f"{argument} has {show(label)}, which is not among the labels {show(self.labels)}"
            )
        return column

    def _columns_for(self, label: Any) -> list[int]:
        """The columns that a curve or threshold is about: one, or for multilabel all of them pooled."""
        if label is None and self._form() != "multiclass":
            return list(range(self._width()))
        if label is None and self.positive is None:
            raise InputError("there is no positive class. Name a class with label=, or set positive=")
        return [self._column(self.positive if label is None else label)]

    # Ranking.

    def roc_auc(self, average: str | None = "binary", *, labels: Iterable[Any] | None = None) -> Any:
        """The area under the ROC curve: how often a positive outranks a negative, with half for a tie.

        Each class is taken against the rest. `average` is "binary" (the positive class), "micro", "macro",
        "weighted", or None for an array with an entry for each column. `labels` picks the classes. One
        without both positives and negatives is NaN, and is left out of a mean.
        """
        return self._rank(Metric("roc_auc", average_setting(average)), labels)

    def average_precision(
        self, average: str | None = "binary", *, labels: Iterable[Any] | None = None
    ) -> Any:
        """The sum of precision over the steps in recall, without interpolation. The rest is as in `roc_auc`."""
        return self._rank(Metric("average_precision", average_setting(average)), labels)

    def ks(self, average: str | None = "binary", *, labels: Iterable[Any] | None = None) -> Any:
        """Kolmogorov and Smirnov's widest gap between TPR and FPR. The rest is as in `roc_auc`."""
        return self._rank(Metric("ks", average_setting(average)), labels)

    def bounds(self, name: str) -> tuple[float, float]:
        """A guaranteed `(low, high)` around the exact "roc_auc", "average_precision" or "ks".

        This is the error from binning; `interval` is that from sampling. The name may have an average.
        """
        metric = parse(name)
        if metric.name not in RANKING:
            raise InputError(f"{name} is exact. Only roc_auc, average_precision and ks have bounds")
        _, low, high = self._measure(metric, None, None).tolist()
        return low, high

    def roc_curve(self, label: Any = None) -> tuple[Array, Array, Array]:
        """`(fpr, tpr, thresholds)`, from an infinite threshold down. `label` picks a class or label."""
        bins, sure = self._curve(label)
        with np.errstate(all="ignore"):
            fpr, tpr = (ranking.rate(np.append(0, c))[np.append(True, sure)] for c in bins[2:])
        return fpr, tpr, np.append(np.inf, bins.low[sure])

    def pr_curve(self, label: Any = None) -> tuple[Array, Array, Array]:
        """`(precision, recall, thresholds)`, from the lowest threshold up, and ending in the point (1, 0)."""
        bins, sure = self._curve(label)
        with np.errstate(all="ignore"):
            precision, recall = ranking.precision(bins)[sure], ranking.rate(bins.positives)[sure]
        return np.append(precision[::-1], 1.0), np.append(recall[::-1], 0.0), bins.low[sure][::-1]

    def _curve(self, label: Any) -> tuple[ranking.Bins, Array]:
        with self._lock, np.errstate(over="ignore"):
            bins = self._current().bins(self._columns_for(label))
            return bins, thresholds.sure_edges(bins, _FLOAT32 in self._traits)

    def _rank(self, metric: Metric, labels: Iterable[Any] | None, fill: float | None = None) -> Any:
        value, low, high = self._measure(metric, labels, fill)
        if metric.name != "ks" and (high - low > _WIDE).any():
            warnings.warn(
                f"binning leaves {metric.name} uncertain by more than {_WIDE}: see bounds(). "
                "Raise max_bins, or clip outlying scores",
                RuntimeWarning,
                stacklevel=3,
            )
        return value if metric.average is None else float(value)

    def _measure(self, metric: Metric, labels: Iterable[Any] | None, fill: float | None) -> Array:
        """The value, and its lower and upper bound."""
        with self._lock, np.errstate(all="ignore"):
            ledger, columns = self._current(), self._covered(metric, labels)
            groups = [columns] if metric.average == "micro" else [[column] for column in columns]
            values = np.array([ranking.measure(metric.name, ledger.bins(group)) for group in groups])
            if fill is not None:
                values[np.isnan(values)] = fill
            if metric.average is None:
                return values.T
            defined = ~np.isnan(values[:, 0])
            if len(values) == 1 or not defined.any():
                return np.asarray(values[0])
            support = ledger.sums.cells[columns, :, 1].sum(1)[defined]
            weighted = metric.average == "weighted" and support.any()
            return np.asarray(np.average(values[defined], 0, support if weighted else None))

    def _covered(self, metric: Metric, labels: Iterable[Any] | None) -> list[int]:
        """The columns that a ranking metric is about."""
        if metric.average == "samples":
            raise InputError(
                f'{metric.name} has no average over samples. Choose "micro", "macro" or "weighted"'
            )
        listed = None if labels is None else [self._column(label, "labels=") for label in label_list(labels)]
        if metric.average == "binary" and self._form() != "binary":
            if self.positive is None:
                raise InputError(
                    'there is no positive class, so choose average="micro", "macro", "weighted" or None '
                    f'(in a name, as in "{metric.name}_macro")'
                )
            if listed is not None and self._column(self.positive) not in listed:
                raise InputError('labels= leaves out the positive class. Choose average="macro", or None')
            return [self._column(self.positive)]
        averaged = metric.average is not None and self._form() == "multiclass" and self._ignore is not None
        ignored = self._classes().code(self._ignore) if averaged and self._ignore is not None else -1
        return listed or [column for column in range(self._width()) if column != ignored]

    # Calibration.

    def log_loss(self, label: Any = None) -> float:
        """The mean of -log(the truth's probability). Multilabel cells are pooled unless `label` picks one."""
        return self._calibrated(Metric("log_loss"), label)

    def brier(self, label: Any = None) -> float:
        """The mean squared error of the probabilities, summed over the classes if there are more than two."""
        return self._calibrated(Metric("brier"), label)

    def ece(self, label: Any = None) -> float:
        """The expected calibration error: the mean gap in `calibration_curve`, weighted by the bins' rows."""
        return self._calibrated(Metric("ece"), label)

    def calibration_curve(self, label: Any = None) -> tuple[Array, Array]:
        """The share of positives, and the mean probability, in each occupied bin. Multiclass: the top label."""
        return calibration.curve(self._calibration(Metric("calibration_curve"), label)[1])

    def _calibrated(self, metric: Metric, label: Any = None) -> float:
        with np.errstate(all="ignore"):
            return calibration.measure(metric.name, *self._calibration(metric, label))

    def _calibration(self, metric: Metric, label: Any) -> tuple[Array, Array]:
        if self._kind == "rank":
            raise InputError(f'{metric.name} needs probabilities. Count with kind="probability" or "logit"')
        if metric.average != "binary":
            raise InputError(
                f"{metric.name} covers all the classes and takes no average. Drop _{metric.average}"
            )
        with self._lock:
            if label is not None and self._form() == "multiclass":
                raise InputError(f"{metric.name} covers all the classes together. Leave label= out")
            which = slice(None) if label is None else [self._column(label)]
            _, losses, bins = self._current().sums
            return losses[which].sum(0), bins[which].sum(0)

    # Thresholds.

    def at(self, threshold: float | None = None, label: Any = None) -> Confusion:
        """The `Confusion` when scores from `threshold` up are called positive.

        It is exact at the declared `thresholds`, at any returned since the last change, and while the scores
        fit in `max_bins`. Otherwise it is taken at the next bin's edge. The default is the first declared
        threshold, or for multiclass the argmax. `label` picks one class against the rest; without it,
        multilabel cells are pooled, and each counts as a row.
        """
        with self._lock, np.errstate(over="ignore"):
            form, ledger, rules = self._form(), self._current(), self._rules
            if threshold is None and label is None and form == "multiclass":
                table: Confusion = (self._decisions or self._new_decisions(self._width())).copy()
            elif form == "binary" and self.positive is None:
                table = Confusion(**rules.settings())  # No row can have been counted.
            else:
                threshold = self._thresholds[0] if threshold is None else threshold_setting(threshold)
                cells = self._cells_at(ledger, self._columns_for(label), threshold)
                own = {"positive": rules.positive if label is None or form == "binary" else label}
                table = Confusion(**({} if self._multilabel else rules.settings() | own), threshold=threshold)
                count = self._count
                if self._multilabel:
                    count = count * len(self._columns_for(label)) if ledger.weighted else int(cells.sum())
                table._fill(cells if ledger.weighted else cells.astype(np.int64), count)
            table._skipped = self._skipped
            if not self._multilabel:
                table._traits |= {k: v for k, v in self._traits.items() if k.endswith("labels")}
            return table

    def _cells_at(self, ledger: Ledger, columns: list[int], threshold: float) -> Array:
        if threshold in self._thresholds:
            cells, below = ledger.sums.cells[columns].sum(0), sorted(self._thresholds).index(threshold) + 1
            return np.stack([cells[:below].sum(0), cells[below:].sum(0)], 1)
        narrow = _FLOAT32 in self._traits
        each = [thresholds.counts_at(ledger.bins([c]), np.array([threshold]), narrow) for c in columns]
        tp, fp, fn, tn = np.sum(each, (0, 2))
        return np.array([[tn, fp], [fn, tp]])

    def best_threshold(
        self,
        name: str,
        *,
        at_least: Mapping[str, float] | None = None,
        fp_cost: float | None = None,
        fn_cost: float | None = None,
        label: Any = None,
    ) -> float:
        """The threshold at which a metric such as "f1" is best, or "cost" is lowest. Costs default to 1.

        `at_least` holds floors for other metrics, as in `{"precision": 0.9}`; if no threshold meets them
        the error says how near one comes. Infinity calls nothing positive. `label` is as in `at`.
        """
        with self._lock, np.errstate(all="ignore"):
            bins = self._current().bins(self._columns_for(label))
            return thresholds.best(bins, _FLOAT32 in self._traits, name, at_least, fp_cost, fn_cost)

    # Metrics by name.

    def _counted(self) -> Leaf:
        """What answers for the metrics that follow from counts."""
        if self._multilabel:
            return self._decisions or self._new_decisions(self._width())  # type: ignore[no-any-return]
        return self._decisions or self.at()

    def _default_names(self) -> tuple[str, ...]:
        suffix = "" if self._form() == "binary" else "_macro"
        calibrated = () if self._kind == "rank" else CALIBRATION
        return (
            f"roc_auc{suffix}",
            f"average_precision{suffix}",
            *calibrated,
            *self._counted()._default_names(),
        )

    def _compute(self, metrics: Sequence[Metric], fill: float | None) -> list[float]:
        by_counts = [metric for metric in metrics if metric.name not in RANKING + CALIBRATION]
        _refuse_top_k(by_counts)
        values = dict(
            zip(by_counts, self._counted()._compute(by_counts, fill) if by_counts else (), strict=True)
        )
        for metric in metrics:
            if metric.name in RANKING:
                values[metric] = self._rank(metric, None, fill)
            elif metric.name in CALIBRATION:
                value = self._calibrated(metric)
                values[metric] = fill if fill is not None and math.isnan(value) else value
        return [values[metric] for metric in metrics]

    def _interval(self, metric: Metric, level: float) -> tuple[float, float]:
        if metric.name not in RANKING + CALIBRATION:
            _refuse_top_k([metric])
            return self._counted()._interval(metric, level)
        ledger, ranked = self._current(), metric.name in RANKING
        columns = (
            self._covered(metric, None)
            if ranked
            else range(len(self._calibration(metric, None)) and len(ledger.sums.losses))
        )
        if ledger.weighted:
            raise unsupported("intervals assume unweighted rows, and these counts are weighted")
        if not self._count:
            return UNDEFINED
        if len(columns) > 1:
            raise unsupported(
                "the scores of one row's classes are not independent, and are not kept together"
            )
        with np.errstate(all="ignore"):
            if ranked:
                return ranking.interval(metric.name, ledger.bins(list(columns)), level)
            return calibration.interval(metric.name, *self._calibration(metric, None), level)

    # Saving.

    def _settings(self) -> dict[str, Any]:
        return self._rules.settings() | {
            "kind": self._kind,
            "thresholds": list(self._thresholds),
            "multilabel": self._multilabel,
            "max_bins": self._max_bins,
            "calibration_bins": self._calibration_bins,
        }

    def _nbytes(self) -> int:
        held = self._current().nbytes if self._columns else 0
        return held + (self._decisions._nbytes() if self._decisions else 0)

    def _dump(self) -> State:
        arrays = self._current().dump() if self._columns else {}
        children = [self._decisions._dump()] if self._decisions else []
        return State({"count": self._count, "skipped": self._skipped}, arrays, children)

    def _restore(self, state: State) -> None:
        self._count, self._skipped = state.natural("count"), state.natural("skipped")
        require(self._count <= _MAX_ROWS and bool(self._count) == bool(state.arrays), "its count is wrong")
        if not self._count:
            return
        columns, declared = len(state.array("sizes", "i", None)), self._rules.declared
        given = columns if columns > 1 or self._multilabel else 0
        fits = columns and (not given or declared is None or declared.size == given)
        fits = fits and ScoreReader(self._rules, self._kind, self._multilabel, given).columns == columns
        require(bool(fits), "its columns contradict its settings")
        self._ledger = Ledger.restore(self._layout(columns), state, self._count, self._multilabel)
        self._columns, self._decisions = columns, self._new_decisions(columns)
        require(len(state.children) == bool(self._decisions), "it lacks the counts of whole rows")
        if self._decisions:
            self._decisions._restore(state.children[0])
            require(self._decisions._totals() == (self._count, 0), "its counts do not add up to its rows")


def _describe(columns: int) -> str:
    return "one score" if columns == 1 else f"{columns} scores"


def _refuse_top_k(metrics: Iterable[Metric]) -> None:
    for metric in metrics:
        if metric.name == "top_k_accuracy" and metric.option > 1:
            raise InputError(f"Scores does not count top-k accuracy. Use Confusion(top_k=({metric.option},))")


def _whole(value: Any, argument: str, low: int, high: int) -> int:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise InputError(f"{argument} must be a whole number from {low} to {high:,}; got {show(value)}")
    return int(value)


def _thresholds_setting(given: Any) -> tuple[float, ...]:
    """The first threshold, and then the others in order."""
    single = not isinstance(given, Iterable) or isinstance(given, str) or getattr(given, "shape", None) == ()
    values = [threshold_setting(value, "each of thresholds") for value in ([given] if single else given)]
    if not 1 <= len(values) <= 10_000:
        raise InputError(f"thresholds must hold from 1 to 10,000 numbers; got {len(values):,}")
    return (values[0], *sorted(set(values) - {values[0]}))
