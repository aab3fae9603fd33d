"""Accumulators and monitors as Prometheus metrics."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from fourfold._errors import InputError, needs_extra, show
from fourfold.accumulators.base import Accumulator
from fourfold.accumulators.sliced import Sliced
from fourfold.accumulators.windowed import Windowed
from fourfold.inputs.times import SECOND, read_span
from fourfold.metrics.lists import PROPORTIONS, ROW_SHARES
from fourfold.metrics.names import parse
from fourfold.monitor.counting import settle_labels

if TYPE_CHECKING:
    from fourfold.monitor.service import Monitor

_HOUR = 3600 * SECOND
_FIRING_SLICES = 100  # Series for each rule.
_HELP = {
    "metric": "A classification metric; NaN where it is undefined.",
    "metric_low": "The lower end of the metric's 95% interval.",
    "metric_high": "The upper end of the metric's 95% interval.",
    "support": "The rows that the metrics rest on.",
}
# Resampling every slice at every scrape would take seconds, so slices get the intervals that have a formula.
_QUICK_INTERVALS = (*PROPORTIONS, *ROW_SHARES, "roc_auc", "log_loss", "brier")


class Collector:
    """Shows any accumulator in a `prometheus_client` registry, as it stands at each scrape.

    Args:
        accumulator: What to show. It may be updated from other threads.
        names: The metrics, by default those of `compute()`.
        over: For a `Windowed`, the spans to show, such as ["1h", "24h"]. By default all that is kept.
        prefix: How the names of the series begin. Give each collector in a registry its own.
        max_series: The slices with the most rows are shown, as far as they fit in this many series.

    >>> import fourfold as ff, prometheus_client
    >>> registry = prometheus_client.CollectorRegistry()
    >>> registry.register(Collector(ff.Confusion().update([1, 1], [1, 0]), "recall"))
    >>> registry.get_sample_value("fourfold_metric", {"metric": "recall"})
    0.5
    """

    def __init__(
        self,
        accumulator: Accumulator,
        *names: str,
        over: Iterable[Any] = (),
        prefix: str = "fourfold",
        max_series: int = 2000,
    ) -> None:
        if not isinstance(accumulator, Accumulator):
            raise InputError(
                f"a Collector shows an accumulator, such as Confusion(); got {show(accumulator)}"
            )
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", prefix):
            raise InputError(f"prefix must be letters, digits and underscores; got {show(prefix)}")
        for name in names:
            parse(name)
        self._accumulator, self._names, self._prefix, self._max_series = (
            accumulator,
            names,
            prefix,
            max_series,
        )
        spans = [over] if isinstance(over, str | int) else list(over)
        self._spans: dict[str, Any] = {}
        if isinstance(accumulator, Windowed):
            for span in spans or [accumulator._settings()["keep"]]:
                accumulator.empty().last(span)
                self._spans[str(accumulator._spell(read_span(span, "over", accumulator._steps)))] = span
        elif spans:
            raise InputError("over= needs a Windowed, on the outside of any Sliced")

    def collect(self) -> Iterator[Any]:
        """The metric families. The registry calls this."""
        return self._families(self._views())

    def _views(self) -> dict[str | None, Any]:
        """A copy of the counts of each window."""
        held = self._accumulator
        with held._lock:
            if isinstance(held, Windowed):
                return {window: held.last(span) for window, span in self._spans.items()}
            return {None: held.copy()}

    def _families(self, views: dict[str | None, Any], more: Iterable[str] = ()) -> Iterator[Any]:
        out, held = _Families(self._prefix), self._accumulator
        out.counter("skipped_rows", "Rows left out because a value was missing.", held.skipped)
        if isinstance(held, Windowed):
            out.counter("expired_rows", "Rows that came too late or have left the windows.", held.expired)
            out.counter("dropped_rows", "Rows left out because their time was in the future.", held.dropped)
        shown = []
        for window, view in views.items():
            labels, total = {} if window is None else {"window": window}, view._overall()
            names = list(dict.fromkeys([*(self._names or total._default_names()), *more]))
            out.readings("", total, names, labels)
            if isinstance(view, Sliced):
                shown.append((view, names, labels))
        room = (self._max_series - out.series) // max(len(shown), 1) - 1
        for view, names, labels in shown:
            fitting = max(room, 0) // (1 + sum(3 if _is_quick(name) else 1 for name in names))
            keys = sorted(view, key=lambda key: -view._parts[key].count)
            for key in keys[:fitting]:
                out.readings("slice_", view._parts[key]._overall(), names, labels | {"slice": _spell(key)})
            out.gauge("slices_omitted", "Slices left out by the cap on series.", len(keys[fitting:]), labels)
        return iter(out.families.values())


class _Families:
    def __init__(self, prefix: str) -> None:
        with needs_extra("monitor"):
            from prometheus_client import Metric
        self._family, self._prefix = Metric, prefix
        self.families: dict[str, Any] = {}
        self.series = 0

    def gauge(self, name: str, text: str, value: float, labels: Any = None, kind: str = "gauge") -> None:
        name = f"{self._prefix}_{name}"
        if name not in self.families:
            self.families[name] = self._family(name, text, kind)
        self.families[name].add_sample(name + "_total" * (kind == "counter"), labels or {}, value)
        self.series += 1

    def counter(self, name: str, text: str, value: float, labels: Any = None) -> None:
        self.gauge(name, text, value, labels, "counter")

    def readings(self, scope: str, leaf: Any, names: list[str], labels: dict[str, str]) -> None:
        self.gauge(f"{scope}support", _HELP["support"], leaf.count, labels)
        for name in names:
            with suppress(InputError):  # These counts lack the metric or its interval. The rest still shows.
                named = labels | {"metric": name}
                self.gauge(f"{scope}metric", _HELP["metric"], leaf.compute(name)[name], named)
                if not scope or _is_quick(name):
                    for end, value in zip(("metric_low", "metric_high"), leaf.interval(name), strict=True):
                        self.gauge(scope + end, _HELP[end], value, named)


def _is_quick(name: str) -> bool:
    return parse(name).name in _QUICK_INTERVALS and parse(name).average == "binary"


def _spell(key: Any) -> str:
    """A key as a label's value: text as it is, anything else as JSON, and no two keys alike."""
    plain = isinstance(key, str) and key not in ("", "null") and not key.startswith('"')
    return (key if plain else json.dumps(key, ensure_ascii=False)).encode(errors="backslashreplace").decode()


def monitor_families(monitor: "Monitor") -> Iterator[Any]:
    windows, alerts = monitor._windows, monitor._alerts
    hourly = not _HOUR % windows._every and windows._every * windows._keep >= _HOUR
    spans = [*(rule.span for rule in alerts.rules), *["1h"] * hourly, windows._settings()["keep"]]
    collector = Collector(windows, over=spans)
    with monitor._lock:
        status, views, newest = monitor.status(), collector._views(), max(windows._parts, default=None)
    settled = {window: settle_labels(view) for window, view in views.items()}
    yield from collector._families(settled, [rule.name for rule in alerts.rules])
    out = _Families("fourfold")
    out.counter("events", "Events read, good or bad.", status["events"])
    for cause, count in status["bad"].items():
        out.counter("bad_events", "Events left out, by cause.", count, {"cause": cause})
    out.counter("overflow_rows", "Rows put in one slice because there were too many.", status["overflow"])
    if newest is not None:
        start = newest * windows._every / SECOND
        out.gauge(
            "newest_bucket_timestamp_seconds", "When the newest bucket with labelled rows began.", start
        )
    if join := status["join"]:
        coverage = float("nan") if join["coverage"] is None else join["coverage"]
        out.gauge("label_coverage_ratio", "The share of predictions that are labelled so far.", coverage)
        out.counter("predictions", "Distinct predictions.", join["predictions"])
        out.counter("pairs", "Predictions that met their label.", join["pairs"])
        out.counter("duplicates", "Events that repeat an earlier one.", join["duplicates"])
        out.counter("conflicts", "Labels that differ from the first for their id.", join["conflicts"])
        for side in ("predictions", "labels"):
            labels = {"side": side}
            out.gauge(
                "waiting_events", "Events that wait for their other half.", join[f"waiting_{side}"], labels
            )
            out.counter(
                "unmatched_events", "Events that expired unmatched.", join[f"unmatched_{side}"], labels
            )
    for rule in [alerts.silence_text, *(rule.text for rule in alerts.rules)]:
        places = [alert["slice"] for alert in status["alerts"] if alert["rule"] == rule]
        out.gauge("alert", "1 while the rule is firing overall, and else 0.", None in places, {"rule": rule})
        for place in [place for place in places if place][:_FIRING_SLICES]:
            key = [place[field] for field in monitor._fields.by]
            labels = {"rule": rule, "slice": _spell(key if len(key) > 1 else key[0])}
            out.gauge("slice_alert", "1 while the rule is firing in a slice, and else absent.", 1, labels)
    yield from out.families.values()
