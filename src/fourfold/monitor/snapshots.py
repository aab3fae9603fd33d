"""One moment of a monitor, for those who look on: from a running one, or from its database."""

from typing import Any

from fourfold import Windowed
from fourfold.monitor.alerts.firing import firing
from fourfold.monitor.events import join
from fourfold.monitor.events.fields import with_settled_labels
from fourfold.monitor.events.recorder import OTHER
from fourfold.monitor.store import load
from fourfold.state.files import PathLike

_JOIN_WORDS = {
    "waiting_predictions": "Predictions waiting for a label",
    "waiting_labels": "Labels waiting for a prediction",
    "unmatched_predictions": "Predictions that expired unmatched",
    "unmatched_labels": "Labels that expired unmatched",
    "duplicates": "Duplicates",
    "conflicts": "Conflicting labels",
}


def read(path: PathLike) -> Windowed[Any]:
    """The windows in a monitor's database as of its last commit, also while the monitor runs.

    >>> import tempfile, fourfold as ff, fourfold.monitor
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with ff.monitor.Monitor(ff.Confusion(), y_true="y", y_pred="p", db=f"{folder}/db") as monitor:
    ...         monitor.update([{"y": 1, "p": 1}, "{"])
    ...     read(f"{folder}/db").total().recall(), status(f"{folder}/db")["bad"]["malformed"]
    (1.0, 1)
    """
    return snapshot(path)[0]


def status(path: PathLike) -> dict[str, Any]:
    """`Monitor.status()` as of the last commit to a database, also while the monitor runs."""
    return snapshot(path)[1]


def snapshot(path: PathLike) -> tuple[Windowed[Any], dict[str, Any]]:
    """`read` and `status` of one and the same commit."""
    saved = load(path)
    return with_settled_labels(saved.windows), summary(saved.progress, saved.windows)


def summary(progress: dict[str, Any], windows: Windowed[Any]) -> dict[str, Any]:
    return {
        "events": progress["events"],
        "bad": dict(progress["bad"]),
        "dropped": windows.dropped,
        "expired": windows.expired,
        "overflow": progress["overflow"],
        "join": progress["join"] and join.summary(progress["join"]),
        "alerts": firing(progress["alerts"]),
    }


def in_words(status: dict[str, Any]) -> tuple[dict[str, str], list[str]]:
    """A status as captioned counters and a line for each firing alert."""
    causes = ", ".join(
        f"{count:,} {cause.replace('_', ' ')}" for cause, count in status["bad"].items() if count
    )
    counters = {
        "Events read": f"{status['events']:,}",
        "Bad events": f"{sum(status['bad'].values()):,}" + (causes and f" ({causes})"),
    }
    if status["overflow"]:
        counters[f"Rows put in the slice {OTHER}"] = f"{status['overflow']:,}"
    if joined := status["join"]:
        share = "" if joined["coverage"] is None else f" ({joined['coverage']:.1%})"
        counters["Predictions labelled so far"] = f"{joined['pairs']:,} of {joined['predictions']:,}{share}"
        counters |= {words: f"{joined[name]:,}" for name, words in _JOIN_WORDS.items()}
    lines = []
    for alert in status["alerts"]:
        place = ", ".join(f"{field} {key!r}" for field, key in (alert["slice"] or {}).items())
        value = "" if alert["value"] is None else f", when it was {alert['value']:.3g}"
        lines.append(f"{alert['rule']}{place and ' in '}{place}, since {alert['time']}{value}")
    return counters, lines
