"""A rule such as "recall < 0.9 over 1h", and how strongly counts speak for or against it."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from fourfold._errors import InputError, show
from fourfold.accumulators.confusion import Confusion
from fourfold.accumulators.scores import Scores
from fourfold.accumulators.sliced import Sliced
from fourfold.accumulators.windowed import Windowed
from fourfold.inputs.times import read_span, spell_span
from fourfold.metrics.formulas import Counts
from fourfold.metrics.intervals import z_score
from fourfold.metrics.lists import CALIBRATION, PER_CLASS, PROPORTIONS, RANKING, ROW_SHARES
from fourfold.metrics.names import parse
from fourfold.monitor.values import is_open

_RULE = r"\s*([\w.]+)\s*([<>])=?\s*(-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)(?:\s+over\s+(.+?))?\s*"
_SILENCE = r"\s*silent\s+for\s+(.+?)\s*"
_FEWEST_ROWS = 30  # Below this, an interval is no guide to the tails.
_UNBOUNDED = ("log_loss", "positive_likelihood_ratio", "negative_likelihood_ratio", "diagnostic_odds_ratio")
_SIGNED = ("mcc", "kappa", "youden", "markedness")


def share_evidence(successes: float, trials: float, limit: float) -> float:
    """The log-likelihood ratio of a share against `limit`.

    By Chernoff's bound, a true share of `limit` reaches `x` on one side with a chance below exp(-x), however
    few the trials. A normal approximation would raise alarms over two misses in a tiny slice.
    """
    sides = ((successes, limit), (trials - successes, 1 - limit))
    return sum(count * math.log(count / (trials * share)) for count, share in sides if count)


class Rule:
    def __init__(self, text: str, windows: Windowed[Any]) -> None:
        if not (match := re.fullmatch(_RULE, text)) or not match[4]:
            raise InputError(
                f'the alert {show(text)} is not like "recall < 0.9 over 1h" or "silent for 10m". '
                "In a shell it needs the quotes"
            )
        self.name, self.limit, self._sign = match[1], float(match[3]), 1 if match[2] == ">" else -1
        self.length = windows._buckets_in(match[4], f"the span of {show(text)}")
        if self.length > windows._keep:
            raise InputError(
                f"the alert {show(text)} looks further back than keep. Shorten it, or raise keep"
            )
        self.span = spell_span(self.length * windows._every)
        self.text = f"{self.name} {match[2]} {self.limit:.15g} over {self.span}"
        self._metric = metric = parse(self.name)
        if metric.name not in _UNBOUNDED and not -(metric.name in _SIGNED) < self.limit < 1:
            raise InputError(f"the alert {show(text)} needs a limit inside the metric's range, such as 0.9")
        self._blank = blank = windows._leaf()
        self._by_counts = isinstance(blank, Scores) and metric.name not in RANKING + CALIBRATION
        self._digests: dict[int, dict[Any, Any]] = {}
        self.assumes_positive = False
        if isinstance(blank, Scores) and self._by_counts:
            self._blank = blank._counted()  # Far cheaper to merge than the sketch.
        elif isinstance(blank, Confusion) and metric.name in PER_CLASS and metric.average == "binary":
            settings = blank._settings()
            # Named, the positive class 1 stays so when a stray third label turns up.
            self.assumes_positive = all(
                settings[name] is None for name in ("labels", "positive", "threshold")
            )
            if self.assumes_positive:
                settings["positive"] = "1" if is_open(blank) else 1
                self._blank = Confusion(**settings)
        try:
            probe = blank.empty()
            if isinstance(probe, Scores) and (width := probe._width()) > 1:
                probe.update(probe.labels[:1], np.full((1, width), 1 / width))
            probe.compute(self.name)
            probe.interval(self.name)
        except InputError as error:
            raise InputError(f"the alert {show(text)} cannot be judged: {error}") from None

    def merged(self, parts: Iterable[Any], into: Any = None) -> Any:
        """The sum of some results of `digest`, added to an earlier sum if one is given."""
        total = self._blank.empty() if into is None else into
        for part in parts:
            total._prepare_merge(part)()
        return total

    def digest(self, bucket: int, key: Any, part: Any) -> Any:
        """What this rule needs of a bucket's part. Most buckets do not change from one look to the next."""
        if not (self._by_counts or isinstance(part, Sliced)):
            return part
        known, count = self._digests.setdefault(bucket, {}), part._totals()[0]
        if key not in known or known[key].count != count:
            if isinstance(part, Sliced):
                known[key] = self.merged(self.digest(bucket, *item) for item in part._parts.items())
            else:
                known[key] = part._counted()
        return known[key]

    def forget(self, first: int) -> None:
        self._digests = {bucket: known for bucket, known in self._digests.items() if bucket >= first}

    def value(self, total: Any) -> float:
        return float(total._compute([self._metric], None)[0])

    def holds(self, value: float) -> bool:
        return self._sign * (value - self.limit) > 0

    def evidence(self, total: Any) -> float:
        """A log-likelihood ratio: above 0 if the rule seems to hold, and below if not."""
        if math.isnan(value := self.value(total)):
            return 0.0
        if (trials := self._trials(total)) is not None:
            strength = share_evidence(round(value * trials), trials, self.limit)
        elif total.count < _FEWEST_ROWS:
            strength = 0.0
        else:  # The standard error on the limit's side, from the interval.
            error = abs(total.interval(self.name)[value < self.limit] - value) / z_score(0.95)
            strength = ((value - self.limit) / error) ** 2 / 2 if error > 0 else 0.0
        return strength if self.holds(value) else -strength

    def _trials(self, total: Any) -> float | None:
        """The number of rows that the metric is a share of, if it is one."""
        if self._metric.name in ROW_SHARES:
            return float(total.count)
        if self._metric.name in PROPORTIONS and self._metric.average == "binary":
            counts = Counts(*np.array([total.tp, total.fp, total.fn, total.tn]))
            return float(PROPORTIONS[self._metric.name](counts)[1])
        return None


def read_rules(texts: Iterable[str], windows: Windowed[Any]) -> tuple[list[Rule], int]:
    """The rules on metrics, and the ticks after which the stream counts as silent."""
    rules, silences = {}, []
    for text in [texts] if isinstance(texts, str) else texts:
        if match := re.fullmatch(_SILENCE, str(text)):
            silences.append(read_span(match[1], f"the span of {show(text)}"))
        else:
            rule = Rule(str(text), windows)
            rules[rule.text] = rule
    usual = min((rule.length for rule in rules.values()), default=3) * windows._every
    return list(rules.values()), min(silences, default=usual)
