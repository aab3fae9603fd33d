"""The half of `Scores` that counts, merges and saves."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import islice
from typing import Any, Literal, Self

import numpy as np

from fourfold._errors import InputError, MergeError, show
from fourfold._types import Array, Traits
from fourfold.accumulators.base import Commit, Leaf
from fourfold.accumulators.confusion import Confusion
from fourfold.accumulators.ledger import FEW_ROWS, Layout, Ledger, as_events
from fourfold.accumulators.multilabel import MultiLabel
from fourfold.inputs.batch import CHUNK_ROWS, Batch
from fourfold.inputs.indicators import as_event, indicator_rules, read_indicators
from fourfold.inputs.labels.rules import LabelRules, threshold_setting
from fourfold.inputs.labels.vocabulary import as_label
from fourfold.inputs.rows import MAX_WEIGHT
from fourfold.inputs.scores import FLOAT32, HIGHEST, LOWEST, Scored, ScoreReader
from fourfold.kernels.scoring import are_plain
from fourfold.kernels.threads import share_out
from fourfold.state.format import State, require

_COLUMNS = "columns of scores"  # A trait.
_MAX_ROWS = 2**53
_CHUNK_CELLS = 1 << 18


class Scorekeeper(Leaf):
    _columns: int
    """1 for binary scores. It is 0, and there is no ledger, until a row is counted."""
    _ledger: Ledger | None
    _decisions: Any
    """What counts whole rows, which columns cannot: a Confusion of the argmax, or a MultiLabel."""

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
        self._range = (LOWEST, HIGHEST) if kind == "probability" else (-math.inf, math.inf)
        usual = 0.0 if kind == "logit" else 0.5
        self._thresholds = _thresholds_setting(usual if thresholds is None else thresholds, *self._range)
        self._max_bins = None if max_bins is None else _whole(max_bins, "max_bins", 2, 2**30)
        self._calibration_bins = _whole(calibration_bins, "calibration_bins", 1, 10_000)
        # These follow from the settings, so copies share them.
        self._readers: dict[int, ScoreReader] = {}
        self._layouts: dict[int, Layout] = {}
        super().__init__(self._rules.traits)

    # Counting.

    def _add_quickly(self, truth: Array, scores: Array) -> bool:
        """A training step's batch, of zeros and ones with their scores, goes straight to the queue."""
        if (
            truth.shape != scores.shape
            or not 0 < truth.size <= 4 * FEW_ROWS
            or truth.dtype.kind not in "biuf"
            or scores.dtype.char not in "fd"
        ):
            return False
        with self._lock:
            traits, float32, is_positive = self._traits, scores.itemsize == 4, self._rules.is_positive_one
            if self._ledger is None or self._decisions is not None or (float32 and FLOAT32 not in traits):
                return False
            if is_positive(0, traits) is not False or not is_positive(1, traits):
                return False
            events = np.zeros((truth.size, 3))
            events[:, 0], events[:, 1] = scores.ravel(), truth.ravel()
            if not are_plain[None](events, *self._range):
                return False
            self._ledger.extend(events, float32, False)
            self._count += truth.size
            return True

    def _read(self, y_true: Any, y_pred: Any, weight: Any, mask: Any, class_axis: Any, **keys: Any) -> Batch:
        if keys or not self._multilabel:
            return super()._read(y_true, y_pred, weight, mask, class_axis, **keys)
        return read_indicators(y_true, y_pred, weight, mask, class_axis, self._rules, scores=True)

    def _as_batch(self, y_true: Any, y_pred: Any, keys: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        if self._multilabel:
            return as_event(y_true, "y_true"), as_event(y_pred, "y_pred"), keys
        return super()._as_batch(y_true, y_pred, keys)

    def _add_one(self, y_true: Any, y_pred: Any, weight: Any, keys: dict[str, Any], traits: Traits) -> bool:
        if keys or self._ledger is None or self._decisions is not None:
            return False
        float32 = y_pred.__class__ is np.float32 and FLOAT32 in traits
        if float32 or (y_pred.__class__ is int and abs(y_pred) < 2**63):
            y_pred = float(y_pred)
        if not (isinstance(y_pred, float) and self._range[0] <= y_pred <= self._range[1]):
            return False
        if weight is not None and not (isinstance(weight, float | int) and 0 <= weight <= MAX_WEIGHT):
            return False
        label = y_true if y_true.__class__ is int and -1 <= y_true <= 1 else as_label(y_true)
        true = None if label is None else self._rules.is_positive_one(label, traits)
        if true is None:
            return False
        self._ledger.queue(float32, weight is not None).fromlist([y_pred, true, weight or 0])
        self._count += 1
        return True

    def _reader(self, batch: Batch, traits: Traits) -> ScoreReader:
        given = batch.columns
        if given not in self._readers:
            self._readers[given] = ScoreReader(self._rules, self._kind, self._multilabel, given)
        reader = self._readers[given]
        if (before := self._columns or traits.get(_COLUMNS, reader.columns)) != reader.columns:
            raise InputError(
                f"y_pred has {_describe(given or 1)} a row, but earlier rows had {_describe(before)}. "
                "Keep to one form"
            )
        return reader

    def _prepare(self, batch: Batch, traits: Traits) -> Commit:
        reader = self._reader(batch, traits)
        layout = self._layout(reader.columns)
        limit = min(max(_CHUNK_CELLS // layout.columns, FEW_ROWS), CHUNK_ROWS)
        bins = min(layout.max_bins, 2**15)
        # A long batch, or a thread's share, is counted apart. Merging it repays at several rows to a bin.
        apart = batch.size > max(limit, 4 * bins)

        def fill(start: int, stop: int) -> tuple[list[Scored], Ledger | None, int, int]:
            held, ledger, count, skipped = [], Ledger(layout, self._ledger) if apart else None, 0, 0
            for rows in batch.chunks(start, stop, limit):
                scored, missing = reader.read(rows, traits)
                count, skipped = count + rows.size, skipped + missing
                if scored and ledger:
                    ledger.add(scored)
                elif scored:
                    held.append(scored)
            return held, ledger, count, skipped

        shares = share_out(fill, batch.size, min(layout.columns, 2**16 // bins) * apart)
        count, skipped = sum(share[2] for share in shares), sum(share[3] for share in shares)
        if not count:
            return lambda: self._advance(0, skipped)
        traits[_COLUMNS] = layout.columns
        decisions = self._decisions or self._new_decisions(layout.columns)
        decide = decisions and decisions._prepare(batch, traits)

        def commit() -> None:
            ledger = self._open(layout.columns, decisions)
            for held, counted, _, _ in shares:
                for scored in held:
                    ledger.add(scored)
                if counted:
                    ledger.merge(counted)
            if decide:
                decide()
                decisions._skipped = 0  # Ours is the true one: it misses batches that are wholly skipped.
            self._advance(count, skipped)

        return commit

    def _prepare_groups(self, parts: Sequence[Self], batch: Batch, groups: Array, traits: Traits) -> Commit:
        """Binary scores for many small parts are read once, and dealt out to the parts' queues."""
        reader, n = self._reader(batch, traits), len(parts)
        binary = reader.columns == 1 and not self._multilabel and all(part._columns < 2 for part in parts)
        if not binary or n == 1 or batch.size > 4 * FEW_ROWS * n:
            return super()._prepare_groups(parts, batch, groups, traits)
        offered, sort = np.zeros(n, np.int64), (False, False)
        chunks, owners = [np.empty((0, 3))], [groups[:0]]
        for rows in batch.chunks(0, batch.size):
            own, groups, live = groups[: rows.size], groups[rows.size :], rows.live(self._ignore)
            offered += np.bincount(own if live is None else own[live], minlength=n)
            if scored := reader.read(rows, traits)[0]:
                traits[_COLUMNS], sort = 1, (scored.scores.itemsize == 4, scored.weights is not None)
                chunks.append(as_events(scored))
                owners.append(own if rows.kept is None else own[rows.kept])
        groups = np.concatenate(owners)
        counts = np.bincount(groups, minlength=n)
        events = np.concatenate(chunks).take(groups.argsort(), 0)

        def commit() -> None:
            start = 0
            for part, count, skipped in zip(parts, counts.tolist(), (offered - counts).tolist(), strict=True):
                if count:
                    part._open(1, None).extend(events[start : start + count], *sort)
                part._advance(count, skipped)
                start += count

        return commit

    def _prepare_merge(self, other: Self) -> Commit:
        theirs = other._ledger
        if theirs is None:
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
            self._open(other._columns, decisions).merge(theirs)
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

    def _clear(self) -> None:
        self._columns, self._decisions, self._ledger = 0, None, None

    def _scale(self, factor: float) -> None:
        if self._ledger:
            self._ledger.scale(factor)
        if self._decisions:
            self._decisions._scale(factor)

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
        held = self._ledger.nbytes if self._ledger else 0
        return held + (self._decisions._nbytes() if self._decisions else 0)

    def _dump(self) -> State:
        arrays = self._ledger.dump() if self._ledger else {}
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


def _describe(columns: object) -> str:
    return "one score" if columns == 1 else f"{columns} scores"


def _whole(value: Any, argument: str, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= value <= high:
        raise InputError(f"{argument} must be a whole number from {low} to {high:,}; got {show(value)}")
    return int(value)


def _thresholds_setting(given: Any, low: float, high: float) -> tuple[float, ...]:
    """The first threshold, and then the others in order."""
    if isinstance(given, Set | Mapping):
        raise InputError(f"thresholds must be an ordered sequence such as a list; got {show(given)}")
    if not isinstance(given, Iterable) or isinstance(given, str | bytes) or getattr(given, "shape", 0) == ():
        given = [given]
    values = [threshold_setting(value, "each of thresholds") for value in islice(given, 10_001)]
    if not 1 <= len(values) <= 10_000:
        raise InputError(f"thresholds must hold from 1 to 10,000 numbers; got {'more' if values else 'none'}")
    for value in values:
        if not low <= value <= high:
            raise InputError(
                f"thresholds has {value:g}, which is not a probability. List the thresholds themselves, "
                "or set kind="
            )
    return (values[0], *sorted(set(values) - {values[0]}))
