"""A rule such as "recall < 0.9 over 1h", checked against a monitor's settings."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from fourfold._errors import InputError, show
from fourfold.accumulators.interface import Clock, Spec, decisions, ranking
from fourfold.inputs.times import read_span, spell_span
from fourfold.metrics.names import parse, split_name
from fourfold.monitor.shares import is_of_one_class, positive_of

_RULE = r"\s*([<>])=?\s*(-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)(?:\s+over\s+(.+?))?\s*"
_SILENCE = r"\s*silent\s+for\s+(.+?)\s*"


class Rule:
    def __init__(self, text: str, about: Spec, clock: Clock, weighted: bool) -> None:
        self.name, rest = split_name(text)
        if not (match := re.fullmatch(_RULE, rest)) or not match[3] or not self.name:
            raise InputError(
                f'the alert {show(text)} is not like "recall < 0.9 over 1h" or "silent for 10m". '
                "In a shell it needs the quotes"
            )
        self.limit, self.sign = float(match[2]), 1 if match[1] == ">" else -1
        self.length = clock.buckets_in(match[3], f"the span of {show(text)}")
        if self.length > clock.keep:
            raise InputError(
                f"the alert {show(text)} looks further back than keep. Shorten it, or raise keep"
            )
        self.span = spell_span(self.length * clock.every)
        self.text = f"{self.name} {match[1]} {self.limit:.15g} over {self.span}"
        self.metric = parse(self.name)
        low, high = self.metric.definition.range
        if math.isfinite(high - low) and not low < self.limit < high:
            raise InputError(f"the alert {show(text)} needs a limit inside the metric's range, such as 0.9")
        rules = about.rules
        of_positive = positive_of(about.template) is not None and is_of_one_class(self.metric)
        unnamed = about.scores is None and rules.declared is None and rules.positive is None
        self.assumes_positive = unnamed and of_positive
        """Whether it judges class 1 though no setting names it, also when a stray third label turns up."""
        of_rows = (
            self.metric in map(parse, ("accuracy", "error_rate")) and decisions(about.template) is not None
        )
        self.by_counts = of_positive or of_rows
        """Whether the ledger is enough to judge it."""
        if weighted and not self.by_counts:
            raise InputError(
                f"the alert {show(text)} cannot be judged on weighted rows. Use accuracy, or a metric of "
                "the positive class's counts, such as recall"
            )
        try:
            probe, width = about.template.empty(), about.scores and about.scores.columns
            if width and rules.declared is not None and ranking(probe) is not None:
                probe.update(rules.declared.labels[:1].tolist(), np.full((1, width), 1 / width))
            probe.compute(self.name)
            probe.interval(self.name)
        except InputError as error:
            raise InputError(f"the alert {show(text)} cannot be judged: {error}") from None

    def holds(self, value: Any) -> Any:
        """For a value or an array of them. NaN is past no limit."""
        return self.sign * (value - self.limit) > 0


def read_rules(texts: Iterable[str], about: Spec, clock: Clock, weighted: bool) -> tuple[list[Rule], int]:
    """The rules on metrics, and the ticks after which the stream counts as silent."""
    rules, silences = {}, []
    for text in [texts] if isinstance(texts, str) else texts:
        if match := re.fullmatch(_SILENCE, str(text)):
            silences.append(read_span(match[1], f"the span of {show(text)}"))
        else:
            rule = Rule(str(text), about, clock, weighted)
            rules[rule.text] = rule
    usual = min((rule.length for rule in rules.values()), default=3) * clock.every
    return list(rules.values()), min(silences, default=usual)
