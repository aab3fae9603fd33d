"""Which alerts are firing. docs/monitoring.md gives the reasons for the test and its error rates."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from fourfold._errors import InputError
from fourfold.accumulators.windowed import Windowed
from fourfold.inputs.times import SECOND, as_datetime, spell_span
from fourfold.monitor.rules import Rule, read_rules

FALSE_ALARM = 1e-3
"""Shared among all the rules and slices, at each look, where the truth is exactly at the limit."""
RESOLVE = 3.0
_BINARY = frozenset({0, 1, -1, "0", "1", "-1"})
_OVERALL = ()  # No slice has this key.

log = logging.getLogger("fourfold.monitor")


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
    def __init__(self, texts: Iterable[str], windows: Windowed[Any], by: list[str]) -> None:
        self.rules, silence = read_rules(texts, windows)
        self.silence, self.silence_text = silence / SECOND, f"silent for {spell_span(silence)}"
        self._windows, self._by = windows, by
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
        parts = self._windows._parts
        if not self.rules or not parts:
            return
        end = max(parts)
        watched: dict[Any, dict[int, Any]] = defaultdict(dict, {_OVERALL: parts})  # Parts, by bucket.
        for bucket, part in parts.items() if self._by else ():
            for key, leaf in part._parts.items():
                watched[key][bucket] = leaf
        needed = evidence_to_fire(len(self.rules) * len(watched))
        for rule in self.rules:
            rule.forget(min(parts))
            try:
                for key in sorted(watched, key=str):
                    self._judge(rule, key, watched[key], end, needed)
            except InputError as error:  # Only data shows that some counts support no interval.
                self._doubt(rule, str(error))
        present = {_name("", self._place(key))[1] for key in watched}
        for name, last in list(self._latest.items()):
            if _is_firing(last) and name[1] not in present:
                self._change(last["rule"], last["slice"], False, None, end)
            elif not _is_firing(last) and (last["bucket"] or end) <= end - self._windows._keep:
                del self._latest[name]

    def _judge(self, rule: Rule, key: Any, parts: dict[int, Any], end: int, needed: float) -> None:
        def aged(start: int, stop: int) -> Iterator[Any]:
            return (rule.digest(b, key, part) for b, part in parts.items() if start <= end - b < stop)

        place = self._place(key)
        keep, last = self._windows._keep, self._latest.get(_name(rule.text, place))
        firing, recent = _is_firing(last), rule.merged(aged(0, rule.length))
        value = rule.value(recent)
        if place is None and rule.assumes_positive and recent.count and _BINARY.isdisjoint(recent.labels):
            self._doubt(rule, "the labels are not 0 and 1. Name the positive class, or an average")
        if rule.holds(value) == firing or (math.isnan(value) and not firing):
            return
        # Evidence from before the last change has been used up. Counted again, it would make alerts flap.
        reach = keep if last is None else min(keep, end - last["bucket"])
        total, done = None, 0
        for length in sorted({min(length, reach) for length in look_backs(rule.length, keep)}):
            total, done = rule.merged(aged(done, length), total), length
            evidence = rule.evidence(total)
            if (evidence <= -RESOLVE or (length == keep and evidence <= 0)) if firing else evidence >= needed:
                self._change(rule.text, place, not firing, None if math.isnan(value) else value, end)
                return

    def _doubt(self, rule: Rule, reason: str) -> None:
        if rule.text not in self._doubted:
            self._doubted.add(rule.text)
            note("warning", message=f"{rule.text} cannot be judged: {reason}")

    def _place(self, key: Any) -> dict[str, Any] | None:
        if key == _OVERALL:
            return None
        return dict(zip(self._by, key if len(self._by) > 1 else [key], strict=True))

    def _change(self, rule: str, place: Any, firing: bool, value: float | None, end: int | None) -> None:
        time = datetime.now(UTC) if end is None else as_datetime(end * self._windows._every)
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


def note(event: str, **details: Any) -> None:
    """Log one line of JSON. It is ASCII, so nothing in an event can steer a terminal."""
    log.warning("%s", json.dumps({"event": event, **details}))
