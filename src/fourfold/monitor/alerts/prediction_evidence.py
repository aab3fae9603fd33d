"""The evidence for rules that are judged on all the predictions, and so wait for no label."""

import math

from fourfold.accumulators.interface import Parts, Reference, between, by_slice, distribution
from fourfold.metrics.drift import without_noise
from fourfold.monitor.alerts.evidence import FEWEST_ROWS, StateEvidence, from_interval, share_evidence
from fourfold.monitor.alerts.rules import Rule
from fourfold.monitor.events.recorder import Recorder
from fourfold.monitor.running_totals import OVERALL


class MeanEvidence(StateEvidence):
    """For a selection rate or a mean probability. Chernoff's bound holds for any mean of values in [0, 1]."""

    def _strength(self, parts: Parts, at: int | None, value: float) -> float:
        if at is None or math.isnan(value):
            return 0.0
        rows = parts.counts[at]
        strength = float(share_evidence(value * rows, rows, self._rule.limit))
        return strength if self._rule.holds(value) else -strength


class ReferenceEvidence(StateEvidence):
    """For drift and estimates. Each part takes a pass over its scores, so only those asked for are read."""

    def __init__(self, rule: Rule, recorder: Recorder, reference: Reference) -> None:
        super().__init__(rule, recorder, None)
        self._reference = reference
        self._parts: dict[tuple[int, int, bool], tuple[Parts, dict[object, int]]] = {}
        self._values: dict[tuple[int, int, int], float] = {}

    def _part(self, first: int, last: int, slot: int) -> tuple[Parts, int | None, float]:
        if (span := (first, last, slot != OVERALL)) not in self._parts:
            parts = (between if slot == OVERALL else by_slice)(self._windows, first, last)
            self._parts[span] = parts, {key: at for at, key in enumerate(parts.keys)}
        parts, places = self._parts[span]
        if (at := 0 if slot == OVERALL else places.get(self._recorder.key_of(slot))) is None:
            return parts, None, math.nan
        if (first, last, slot) not in self._values:
            now, name = distribution(parts.part(at)), self._rule.estimated
            self._values[first, last, slot] = (
                self._reference.estimate(now, [name], None)[name][0] if name else self._reference.drift(now)
            )
        return parts, at, self._values[first, last, slot]

    def _strength(self, parts: Parts, at: int | None, value: float) -> float:
        if at is None or math.isnan(value) or parts.counts[at] < FEWEST_ROWS:
            return 0.0
        rule, now = self._rule, distribution(parts.part(at))
        if rule.estimated is None:
            index, error = without_noise(*self._reference.groups(now))
            beyond = rule.sign * (index - rule.limit)
            return (
                math.copysign((beyond / error) ** 2 / 2, beyond) if error else math.copysign(math.inf, beyond)
            )
        _, low, high = self._reference.estimate(now, [rule.estimated], 0.95)[rule.estimated]
        return from_interval(rule, value, (low, high))
