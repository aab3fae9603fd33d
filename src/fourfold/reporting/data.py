"""The report as JSON values. These keys are public: add to them, but never rename one."""

import math
from typing import Any

from fourfold.accumulators.interface import left_out
from fourfold.inputs.times import as_datetime
from fourfold.reporting.breakdown import Breakdown
from fourfold.reporting.estimates import Estimate
from fourfold.reporting.findings import Finding
from fourfold.reporting.periods import Periods
from fourfold.reporting.view import View

_MOST_CLASSES = 100


def render(view: View, findings: list[Finding]) -> dict[str, Any]:
    whole, (expired, dropped) = view.whole, left_out(view.acc)
    labels = whole.labels
    whole_matrix = len(labels) <= _MOST_CLASSES and whole.cells is not None
    return {
        "count": whole.count,
        "skipped": view.acc.skipped,
        "expired": expired,
        "dropped": dropped,
        "weighted": whole.weighted,
        "positive": whole.positive,
        "threshold": _finite(whole.threshold),
        **_estimates(view.metrics),
        "findings": [{"kind": found.kind, "text": str(found)} for found in findings],
        "outcomes": dict(whole.outcomes) or None,
        "labels": list(labels),
        "matrix": whole.matrix(range(len(labels))).tolist() if whole_matrix else None,
        "confused": [
            {"true": labels[true], "predicted": labels[predicted], "count": count}
            for true, predicted, count in whole.confused
        ],
        "classes": [
            {"label": labels[at], "support": whole.support.item(at), **_estimates(whole.of_class(at))}
            for at in whole.classes
        ],
        "slices": _parts(view.slices),
        "windows": _parts(view.periods(math.inf)),
    }


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _estimates(estimates: dict[str, Estimate]) -> dict[str, Any]:
    return {
        "metrics": {name: _finite(value) for name, (value, _) in estimates.items()},
        "intervals": {name: interval and list(interval) for name, (_, interval) in estimates.items()},
    }


def _parts(parts: Breakdown | None) -> list[dict[str, Any]] | None:
    if parts is None:
        return None
    if isinstance(parts, Periods):
        keys = [{"time": key if parts.steps else as_datetime(key).isoformat()} for key in parts.keys]
    else:
        keys = [{"slice": list(key) if isinstance(key, tuple) else key} for key in parts.keys]
    return [
        key
        | {"count": parts.counts[at]}
        | _estimates({name: parts.estimate(name, at) for name in parts.names})
        for at, key in enumerate(keys)
    ]
