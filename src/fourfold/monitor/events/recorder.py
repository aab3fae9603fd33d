"""Adds pairs to the windows, within bounds on the slices and labels that a stream can bring."""

import json
from itertools import chain
from typing import Any

import numpy as np

from fourfold._errors import InputError, problem_of, show
from fourfold.accumulators.interface import Accumulator, Clock, spec
from fourfold.inputs.containers.column import Column
from fourfold.monitor.events.parsing import Bad
from fourfold.monitor.events.reader import Events
from fourfold.monitor.notes import note

MAX_LABELS = 1000
OTHER = "(other)"
_BINARY = ({"0", "1"}, {"-1", "1"})


class Quota:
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


class Recorder:
    def __init__(
        self, windows: Accumulator, clock: Clock, by: list[str], discovered: bool, saved: dict[str, Any]
    ) -> None:
        self._windows, self._by, self._discovered = windows, by, discovered
        self._every, self._keep = clock.every, clock.keep
        self._slices = Quota((spec(windows).max_slices or 1) - 1, saved.get("slices", []))
        self._labels = Quota(MAX_LABELS, saved.get("labels", []))
        self._overflow: int = saved.get("overflow", 0)
        self.changed: set[int] = set()
        """The buckets that differ from the last commit."""

    def dump(self) -> dict[str, Any]:
        return {"slices": self._slices.dump(), "labels": self._labels.dump(), "overflow": self._overflow}

    def advance(self, clock: int) -> None:
        for quota in (self._slices, self._labels):
            quota.forget(clock - self._keep)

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
        keys: dict[str, Any] = {"time": (pairs.buckets * self._every).view("M8[us]")}
        if self._by:
            keys["by"] = self._keys(_encode(pairs.keys))
        try:
            self._windows.update(_column(pairs.truths), _column(pairs.preds), **keys)
        except InputError as error:  # Whatever else the accumulator refuses is found by halving.
            if len(pairs) == 1:
                return {int(pairs.lines[0]): Bad("refused", _without_row(error))}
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


def _without_row(error: InputError) -> str:
    return str(error) if error.row is None else f"{error.argument} has {show(error.value)}{problem_of(error)}"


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
