"""Which alerts are firing. docs/monitoring.md gives the reasons for the test and its error rates."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from fourfold._errors import InputError
from fourfold.accumulators.interface import Accumulator, Clock, between, buckets, by_slice, spec
from fourfold.inputs.times import SECOND, as_datetime, spell_span
from fourfold.monitor.alerts.evidence import OVERALL, Evidence
from fourfold.monitor.alerts.rules import Rule, read_rules
from fourfold.monitor.notes import note

FALSE_ALARM = 1e-3
"""Shared among all the rules and slices, at each look, where the truth is exactly at the limit."""
RESOLVE = 3.0


def evidence_to_fire(watched: int) -> float:
    return math.log(watched / FALSE_ALARM)


def look_backs(length: int, keep: int) -> Iterator[int]:
    """1, 2, 3, 6, 12... spans and then all that is kept, in buckets."""
    spans = 1
    while spans * length < keep:
        yield spans * length
        spans = spans + 1 if spans < 3 else spans * 2
    yield keep


class Alerts:
    def __init__(self, texts: Iterable[str], windows: Accumulator, clock: Clock, by: list[str]) -> None:
        self.rules, silence = read_rules(texts, spec(windows), clock)
        self.silence, self.silence_text = silence / SECOND, f"silent for {spell_span(silence)}"
        self._windows, self._clock, self._by = windows, clock, by
        self._latest: dict[tuple[str, str], dict[str, Any]] = {}
        """The last change of each rule and slice, with its bucket."""
        self._doubted: set[str] = set()
        self.changes: list[dict[str, Any]] = []
        """Those that are yet to be announced."""

    def dump(self) -> list[dict[str, Any]]:
        return [self._latest[name] for name in sorted(self._latest)]

    def restore(self, saved: list[dict[str, Any]]) -> None:
        texts = {self.silence_text, *(rule.text for rule in self.rules)}
        self._latest = {_name(c["rule"], c["slice"]): c for c in saved if c["rule"] in texts}

    def set_silent(self, silent: bool) -> None:
        if silent != _is_firing(self._latest.get(_name(self.silence_text, None))):
            self._change(self.silence_text, None, silent, None, None)

    def look(self) -> None:
        """Judge every rule, overall and in each slice, on the windows that end with the newest pair."""
        if not self.rules or not (kept := buckets(self._windows)):
            return
        end = kept[-1]
        watched = {OVERALL, *(by_slice(self._windows).keys if self._by else ())}
        needed = evidence_to_fire(len(self.rules) * len(watched))
        for rule in self.rules:
            latest = {self._key(c["slice"]): c for c in self._latest.values() if c["rule"] == rule.text}
            turned: dict[Any, float] = {}
            try:
                for keys in filter(None, [{OVERALL}, watched - {OVERALL}]):
                    turned.update(self._judge(rule, keys, latest, end, needed))
            except InputError as error:  # Only data shows that some counts support no interval.
                self._doubt(rule, str(error))
            for key in sorted(turned, key=str):
                value = None if math.isnan(turned[key]) else turned[key]
                self._change(rule.text, self._place(key), not _is_firing(latest.get(key)), value, end)
        for name, last in list(self._latest.items()):
            if _is_firing(last) and self._key(last["slice"]) not in watched:
                self._change(last["rule"], last["slice"], False, None, end)
            elif not _is_firing(last) and (last["bucket"] or end) <= end - self._clock.keep:
                del self._latest[name]

    def _judge(
        self, rule: Rule, keys: set[Any], latest: dict[Any, dict[str, Any]], end: int, needed: float
    ) -> Iterator[tuple[Any, float]]:
        """Of the slices or of the whole, those whose alert fires or resolves now, each with its value."""
        keep, sliced = self._clock.keep, OVERALL not in keys

        def over(length: int) -> Evidence:
            parts = (by_slice if sliced else between)(self._windows, end - length + 1, end)
            return Evidence(rule, parts, sliced)

        recent = over(rule.length)
        if not sliced and rule.text not in self._doubted and recent.lacks_binary_labels():
            self._doubt(rule, "the labels are not 0 and 1. Name the positive class, or an average")
        on = {key for key, last in latest.items() if _is_firing(last) and key in keys}
        undecided, lengths = recent.past_limit() ^ on, list(look_backs(rule.length, keep))
        asking: dict[int, set[Any]] = defaultdict(set)
        for key in undecided:
            # Evidence from before the last change has been used up. Counted again, it would make alerts flap.
            reach = end - latest[key]["bucket"] if key in latest else keep
            for length in lengths if reach > 0 else ():
                asking[min(length, reach)].add(key)
        known: dict[tuple[Any, int], float] = {}  # A longer look that finds no more rows says the same.
        for length in sorted(asking):
            if not (waiting := asking[length] & undecided):
                continue
            evidence = recent if length == rule.length else over(length)
            for key in waiting:
                if (strength := known.get(seen := (key, evidence.rows(key)))) is None:
                    strength = known[seen] = evidence.strength(key)
                resolves = strength <= -RESOLVE or (length == keep and strength <= 0)
                if resolves if key in on else strength >= needed:
                    undecided.remove(key)
                    yield key, recent.value(key)

    def _doubt(self, rule: Rule, reason: str) -> None:
        if rule.text not in self._doubted:
            self._doubted.add(rule.text)
            note("warning", message=f"{rule.text} cannot be judged: {reason}")

    def _place(self, key: Any) -> dict[str, Any] | None:
        if key == OVERALL:
            return None
        return dict(zip(self._by, key if len(self._by) > 1 else [key], strict=True))

    def _key(self, place: dict[str, Any] | None) -> Any:
        key = OVERALL if place is None else tuple(place[field] for field in self._by)
        return key[0] if len(key) == 1 else key

    def _change(self, rule: str, place: Any, firing: bool, value: float | None, end: int | None) -> None:
        time = datetime.now(UTC) if end is None else as_datetime(end * self._clock.every)
        change = {"rule": rule, "state": "firing" if firing else "resolved", "slice": place, "value": value}
        change["time"] = time.isoformat(timespec="seconds")
        self._latest[_name(rule, place)] = change | {"bucket": end}
        self.changes.append(change)


def _name(rule: str, place: Any) -> tuple[str, str]:
    return rule, json.dumps(place, sort_keys=True)


def _is_firing(change: dict[str, Any] | None) -> bool:
    return change is not None and change["state"] == "firing"


def firing(saved: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of what `Alerts.dump` gave, the changes that still stand, as they were announced."""
    return [{k: v for k, v in change.items() if k != "bucket"} for change in saved if _is_firing(change)]
