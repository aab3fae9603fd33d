"""Adds pairs to the windows, within bounds on the slices and labels that a stream can bring."""

import json
from itertools import chain
from typing import Any

import numpy as np

from fourfold._errors import InputError, show
from fourfold.accumulators.sliced import Sliced
from fourfold.accumulators.windowed import Windowed
from fourfold.inputs.containers.column import Column
from fourfold.inputs.labels.vocabulary import Vocabulary
from fourfold.monitor.alerts import note
from fourfold.monitor.events import Events
from fourfold.monitor.parsing import Bad
from fourfold.monitor.values import is_open
from fourfold.tables.spelling import as_integer

MAX_LABELS = 1000
OTHER = "(other)"
_BINARY = ({"0", "1"}, {"-1", "1"})


class Roster:
    """Up to `limit` values, first come first served, each with the bucket in which it last came."""

    def __init__(self, limit: int, saved: list[Any]) -> None:
        self._limit, self.seen = limit, dict(saved)

    def dump(self) -> list[Any]:
        return sorted(self.seen.items(), key=str)

    def admit(self, clock: int, *columns: list[Any]) -> set[Any]:
        """Enrol the values row by row, and return those that find no room."""
        values = set(chain(*columns))
        refused = set()
        if len(values - self.seen.keys()) > (room := self._limit - len(self.seen)):
            in_order = dict.fromkeys(chain(*zip(*columns, strict=True)))
            refused = set([value for value in in_order if value not in self.seen][room:])
        self.seen |= dict.fromkeys(values - refused, clock)
        return refused

    def forget(self, first: int) -> None:
        self.seen = {value: bucket for value, bucket in self.seen.items() if bucket >= first}


class Counting:
    def __init__(
        self, windows: Windowed[Any], by: list[str], discovered: bool, saved: dict[str, Any]
    ) -> None:
        self._windows, self._by, self._discovered = windows, by, discovered
        self._slices = Roster(windows._template._max_slices - 1 if by else 0, saved.get("slices", []))
        self._labels = Roster(MAX_LABELS, saved.get("labels", []))
        self._overflow: int = saved.get("overflow", 0)
        self.changed: set[int] = set()
        """The buckets that differ from the last commit."""

    def dump(self) -> dict[str, Any]:
        return {"slices": self._slices.dump(), "labels": self._labels.dump(), "overflow": self._overflow}

    def advance(self, clock: int) -> None:
        for roster in (self._slices, self._labels):
            roster.forget(clock - self._windows._keep)

    def add(self, pairs: Events, clock: int) -> dict[int, Bad]:
        """Count the pairs, and return those that are refused, by line."""
        bad, was_binary = {}, self._labels.seen.keys() in _BINARY
        if self._discovered and (strangers := self._labels.admit(clock, pairs.truths, pairs.preds)):
            fits = np.array(list(map(strangers.isdisjoint, zip(pairs.truths, pairs.preds, strict=True))))
            problem = Bad(
                "unknown_label", f"there are {MAX_LABELS:,} other labels already. Declare the labels"
            )
            bad, pairs = dict.fromkeys(pairs.lines[~fits].tolist(), problem), pairs[np.flatnonzero(fits)]
        if was_binary and len(self._labels.seen) > 2:
            message = (
                f"the label {show(list(self._labels.seen)[2])} makes a third class, which hides the binary "
                "metrics while it is kept. If it is a stray, declare the labels or the positive class"
            )
            note("warning", message=message)
        if self._by and (strangers := self._slices.admit(clock, pairs.keys)):
            other = OTHER if len(self._by) == 1 else json.dumps([OTHER] * len(self._by))
            self._overflow += sum(map(strangers.__contains__, pairs.keys))
            pairs.keys = [other if key in strangers else key for key in pairs.keys]
        self.changed.update(np.unique(pairs.buckets).tolist())
        return bad | self._update(pairs) if len(pairs) else bad

    def _update(self, pairs: Events) -> dict[int, Bad]:
        keys: dict[str, Any] = {"time": (pairs.buckets * self._windows._every).view("M8[us]")}
        if self._by:
            keys["by"] = self._keys(_encode(pairs.keys))
        try:
            self._windows.update(_column(pairs.truths), _column(pairs.preds), **keys)
        except InputError as error:  # Whatever else the accumulator refuses is found by halving.
            if len(pairs) == 1:
                return {int(pairs.lines[0]): Bad("refused", str(error).replace(" at row 0", ""))}
            half = len(pairs) // 2
            return self._update(pairs[:half]) | self._update(pairs[half:])
        return {}

    def _keys(self, keys: Column) -> Any:
        if len(self._by) == 1:
            return keys
        fields = map(_encode, zip(*map(json.loads, keys.names or ()), strict=True))
        return {
            name: field.map(lambda x: x[keys.values]) for name, field in zip(self._by, fields, strict=True)
        }


def _column(values: list[Any]) -> Any:
    if isinstance(values[0], bytes):
        return np.frombuffer(b"".join(values), "<f8").reshape(len(values), -1)
    return (
        _encode(values) if isinstance(values[0], str) else np.fromiter(values, type(values[0]), len(values))
    )


def _encode(texts: Any) -> Column:
    codes = {text: code for code, text in enumerate(set(texts))}
    values = np.fromiter(map(codes.__getitem__, texts), np.int64, len(texts))
    return Column(values, list(codes), values == codes[None] if None in codes else None)


def settle_labels(held: Any) -> Any:
    """Turn labels that were kept as text into integers, in place, if every one of them is an integer."""
    if is_open(held._leaf()):
        leaves = _leaves(held)
        numbers = [list(map(as_integer, leaf._vocabulary.labels.tolist())) for leaf in leaves]
        if any(numbers) and None not in chain(*numbers):
            for leaf, labels in zip(leaves, numbers, strict=True):
                leaf._vocabulary = Vocabulary(np.array(labels, np.int64))
                leaf._traits = leaf._traits and {"labels": "integers"}
            held._traits["labels"] = "integers"
    return held


def _leaves(held: Any) -> list[Any]:
    if isinstance(held, Sliced | Windowed):
        return list(chain(*map(_leaves, held._parts.values())))
    return [held]
