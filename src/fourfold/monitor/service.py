"""`Monitor`: takes events in, keeps time, and commits."""

import json
import operator
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from itertools import islice, pairwise
from time import monotonic
from typing import Any, Self

import numpy as np

from fourfold import Sliced, Windowed
from fourfold._errors import InputError, show
from fourfold.accumulators.interface import Accumulator, buckets, description, leave_out, lock, spec
from fourfold.inputs.times import read_span
from fourfold.monitor.alerts.firing import Alerts
from fourfold.monitor.events.fields import ABSENT, with_settled_labels
from fourfold.monitor.events.join import Join
from fourfold.monitor.events.parsing import Bad
from fourfold.monitor.events.reader import CAUSES, EventReader, Events, Fields
from fourfold.monitor.events.recorder import Recorder
from fourfold.monitor.notes import log, note
from fourfold.monitor.prometheus import status_families, window_families
from fourfold.monitor.snapshots import summary
from fourfold.monitor.store import Saved, Store, plain_failures
from fourfold.state.files import PathLike

COMMIT_SECONDS = 1.0
LOOK_SECONDS = 10.0
_BATCH = 1 << 15
_LOGGED = 5  # Bad events of each cause.


class Monitor:
    """Counts a stream of events into time windows, joins late labels, raises alerts, and survives restarts.

    Args:
        template: An accumulator with one label a row, such as `Scores`. It says how predictions are read.
        y_true, y_pred: The fields of an event that hold the label, and the prediction or score.
        time: The field that holds the time. Without it, events are timed as they arrive.
        id: The field that ties a label to its prediction, if they come as separate events.
        by: The field or fields to slice by.
        every, keep: As in `Windowed`. An unmatched event waits for `keep`.
        db: The SQLite file to commit to and resume from. Without it, nothing outlives the process.
        alerts: Rules such as "recall < 0.9 over 1h" and "silent for 10m".
        on_alert: Called with a dict whenever an alert fires or resolves.
        max_slices: Keys beyond this many are counted together, in the slice "(other)".

    >>> import fourfold as ff
    >>> with Monitor(ff.Scores(), y_true="y", y_pred="p", alerts=["recall < 0.9 over 1h"]) as monitor:
    ...     monitor.update([{"y": 1, "p": 0.2}] * 10, position=10)
    >>> [(alert["rule"], alert["value"]) for alert in monitor.status()["alerts"]], monitor.position
    ([('recall < 0.9 over 1h', 0.0)], 10)
    """

    def __init__(
        self,
        template: Accumulator,
        *,
        y_true: str,
        y_pred: str,
        time: str | None = None,
        id: str | None = None,
        by: str | Iterable[str] = (),
        every: str | timedelta = "5m",
        keep: str | timedelta = "24h",
        db: PathLike | None = None,
        alerts: Iterable[str] = (),
        on_alert: Callable[[dict[str, Any]], object] | None = None,
        max_slices: int = 1000,
    ) -> None:
        self._fields = Fields(y_true, y_pred, time, id, [by] if isinstance(by, str) else [*dict.fromkeys(by)])
        self._reader = EventReader(self._fields, template)
        read_span(every, "every")  # Unlike Windowed, a monitor takes no steps.
        room = (spec(Sliced(template, max_slices=max_slices)).max_slices or 0) + 1
        held: Any = Sliced(template, max_slices=room) if self._fields.by else template
        self._windows: Windowed[Any] = Windowed(held, every=every, keep=keep)
        clock = spec(self._windows).clock
        assert clock is not None
        self._clock = clock
        self._alerts, self._on_alert = Alerts(alerts, self._windows, clock, self._fields.by), on_alert
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._failure: BaseException | None = None
        self._logged: Counter[str] = Counter()
        self._servers: list[Any] = []
        self._unsaved = False
        self._unjudged = True  # A crash may have come between a commit and the next look.
        self._heard = monotonic()
        self._next_commit, self._next_look = self._heard + COMMIT_SECONDS, self._heard + LOOK_SECONDS
        self._store = Store(db)
        try:
            self._resume(self._store.saved)
        except BaseException:
            self._store.close()
            raise
        threading.Thread(target=_keep_time, args=(weakref.ref(self), self._closed), daemon=True).start()

    def update(self, events: Iterable[Any], *, position: Any = None) -> None:
        """Take in events, each a dict or one line of JSON. A bad one is counted and never raises.

        `position` says how far the source has been read, as any JSON value. It is committed with the counts.
        """
        if isinstance(events, Mapping | str | bytes):
            raise InputError("update takes a list of events. Pass one event as [event]")
        if hasattr(events, "columns"):  # Iterating over it would give its columns, each a bad event.
            raise InputError("update takes a list of events, not a table. Pass its rows as dicts")
        self._take(list(events), _position_text(position), None)

    @property
    def position(self) -> Any:
        """The last position given to `update`; after a restart, the last one committed. At first None."""
        return json.loads(self._position)

    def windows(self) -> Windowed[Any]:
        """A copy of the windows. Each is like the template, or with `by` a `Sliced` of it."""
        return with_settled_labels(self._windows)

    def status(self) -> dict[str, Any]:
        """The counters and the firing alerts, as JSON values."""
        with self._lock:
            return summary(self._progress(), self._windows)

    def serve(self, port: int, host: str = "127.0.0.1") -> int:
        """Serve a live page, /metrics and /healthz until `close`. Returns the port, which 0 leaves open."""
        from fourfold.monitor.server import Content, Server

        self._require_working()
        self._servers.append(Server(Content(self, self._snapshot, lambda: self._failure is None), host, port))
        return int(self._servers[-1].server_address[1])

    def collect(self) -> Iterator[Any]:
        """What /metrics shows. It makes the monitor a collector for a `prometheus_client` registry."""
        with self._lock:
            status, kept = self.status(), buckets(self._windows)
            measure = window_families(self._windows, self._clock, self._alerts)
        yield from measure()
        newest = kept[-1] * self._clock.every if kept else None
        yield from status_families(status, newest, self._alerts, self._fields.by)

    def commit(self) -> None:
        """Make everything so far durable now. Otherwise that happens about once a second."""
        with self._changing():
            self._commit()

    def close(self) -> None:
        """Judge the alerts, commit, and let go of the database. The results can still be read."""
        while self._servers:
            self._servers.pop().stop()
        with self._lock:
            if self._closed.is_set():
                return
            try:
                with self._changing():
                    self._look()
                    self._commit()
            finally:
                self._closed.set()
                self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with nullcontext() if kind is None else suppress(OSError):  # The first error says more.
            self.close()

    def _snapshot(self) -> tuple[Windowed[Any], dict[str, Any]]:
        with self._lock:
            return self.windows(), self.status()

    def _resume(self, saved: Saved | None) -> None:
        progress: dict[str, Any] = {}
        if saved is not None:
            self._require_same_settings(saved)
            self._windows += saved.windows
            progress, self._store.saved = saved.progress, None
        self._position = json.dumps(progress.get("position"))
        self._newest: int | None = progress.get("clock")
        self._events: int = progress.get("events", 0)
        self._bad = dict.fromkeys(CAUSES, 0) | progress.get("bad", {})
        self._alerts.restore(progress.get("alerts", []))
        self._recorder = Recorder(
            self._windows, self._clock, self._fields.by, self._reader.labels.discovered, progress
        )
        self._join = None
        if self._fields.id is not None:
            self._join = Join(self._store.connection, self._clock.keep, progress.get("join"))
        if saved is None:
            self.commit()
        self._store.start()

    def _require_same_settings(self, saved: Saved) -> None:
        theirs = saved.fields | description(saved.windows)["settings"]
        ours = self._fields._asdict() | description(self._windows)["settings"]
        while (name := next((name for name in ours if theirs.get(name) != ours[name]), None)) == "template":
            theirs, ours = (
                {"the accumulator": side[name]["type"]} | side[name]["settings"] for side in (theirs, ours)
            )
        if name is not None:
            spare = name == "max_slices"  # The slice of the overflow.
            there, here = (side[name] - 1 if spare else side.get(name) for side in (theirs, ours))
            raise InputError(
                f"{self._store.path} was made with other settings: {name} is {show(there)} there and "
                f"{show(here)} here. Use the same, or another database"
            )

    def _progress(self) -> dict[str, Any]:
        own = {"position": self.position, "clock": self._newest, "events": self._events, "bad": self._bad}
        own |= {"join": self._join and self._join.dump(), "alerts": self._alerts.dump()}
        return own | self._recorder.dump()

    def _take(self, items: list[Any], position: str | None, first_line: int | None) -> None:
        """`update`, for a source that numbers its lines."""
        with self._changing():
            rest = iter(items)
            line = self._events + 1 if first_line is None else first_line
            while batch := list(islice(rest, _BATCH)):
                events, bad = self._reader.read(batch, line, self._clock)
                self._events += len(batch)
                self._reject(bad, batch, line)
                expired, dropped = 0, sum(problem.cause == "future" for problem in bad.values())
                with nullcontext() if self._join is None else self._join.holding(events.ids):
                    for run in self._runs(events):
                        pairs, stale = (run, 0) if self._join is None else self._join.match(run, self._newest)
                        expired += stale
                        if self._newest is not None and len(pairs):
                            self._reject(self._recorder.add(pairs, self._newest), batch, line)
                            self._unjudged = True
                if expired or dropped:
                    leave_out(self._windows, expired=expired, dropped=dropped)
                if len(events):
                    self._heard = monotonic()
                    self._alerts.set_silent(False)
                line += len(batch)
            self._unsaved |= bool(items) or position not in (None, self._position)
            self._position = position or self._position
            self._do_what_is_due()

    def _runs(self, events: Events) -> Iterator[Events]:
        """Cut the events where a new bucket begins, and move the clock on there.

        Expiry and alerts thus fall between the same two events however the stream is batched, which is
        why a restarted run ends as an unbroken one does.
        """
        clocks = np.maximum.accumulate(
            np.r_[ABSENT if self._newest is None else self._newest, events.buckets]
        )
        for start, stop in pairwise(sorted({0, *np.flatnonzero(np.diff(clocks)).tolist(), len(events)})):
            if clocks[stop] != clocks[start]:
                self._look()
                before, self._newest = self._newest, int(clocks[stop])
                self._recorder.advance(self._newest)
                if self._join is not None:
                    self._join.advance(before, self._newest)
            yield events[start:stop]

    def _reject(self, bad: dict[int, Bad], batch: list[Any], first_line: int) -> None:
        for line, problem in bad.items():
            if problem.cause == "blank":
                self._events -= 1
                continue
            if problem.cause != "future":
                self._bad[problem.cause] += 1
            self._logged[problem.cause] += 1
            if self._logged[problem.cause] <= _LOGGED:
                item = batch[line - first_line]
                text = item[:200].decode(errors="replace") if isinstance(item, bytes) else str(item)[:200]
                note("bad_event", cause=problem.cause, line=line, message=problem.detail, text=text)

    def _do_what_is_due(self) -> None:
        if monotonic() >= self._next_look:
            self._look()
        self._announce()
        if self._unsaved and monotonic() >= self._next_commit:
            self._commit()

    def _tick(self) -> None:
        with self._changing():
            if monotonic() - self._heard >= self._alerts.silence:
                self._alerts.set_silent(True)
            self._do_what_is_due()

    def _look(self) -> None:
        if self._unjudged:
            self._alerts.look()
        self._unjudged, self._next_look = False, monotonic() + LOOK_SECONDS

    def _announce(self) -> None:
        """Before the commit, so that a crash can repeat a change but never lose one."""
        changes, self._alerts.changes = self._alerts.changes, []
        for change in changes:
            self._unsaved, self._next_commit = True, 0.0
            note("alert", **change)
            try:
                if self._on_alert is not None:
                    self._on_alert(json.loads(json.dumps(change)))
            except Exception:
                log.exception("%s", json.dumps({"event": "warning", "message": "on_alert failed"}))

    def _commit(self) -> None:
        self._announce()
        start = monotonic()
        if self._store.path is not None:
            self._store.commit(
                Saved(self._fields._asdict(), self._progress(), self._windows), self._recorder.changed
            )
        self._recorder.changed.clear()
        # However large the state, commits take no more than a tenth of the time.
        self._unsaved, self._next_commit = False, monotonic() + max(COMMIT_SECONDS, 9 * (monotonic() - start))

    def _require_working(self) -> None:
        if self._failure is not None:
            raise OSError(
                f"the monitor has stopped: {str(self._failure) or 'it was interrupted'}"
            ) from self._failure
        if self._closed.is_set():
            raise InputError("the monitor is closed. Create another")

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """A change that stops halfway must never be committed, so the monitor takes no more after it."""
        with self._lock, lock(self._windows):
            self._require_working()
            try:
                with plain_failures(self._store.path):
                    yield
            except BaseException as error:
                self._failure = error
                raise


def _keep_time(reference: "weakref.ref[Monitor]", closed: threading.Event) -> None:
    """While no events come, someone still has to commit the last ones and notice the silence."""
    with suppress(Exception):  # The monitor is gone or closed, or it has failed and its next call says why.
        while not closed.wait(0.2):
            reference()._tick()  # type: ignore[union-attr]


def _position_text(position: Any) -> str | None:
    with suppress(TypeError, ValueError):
        if json.loads(text := json.dumps(position, default=operator.index)) == position:
            return None if position is None else text
    raise InputError(
        f"position is {show(position)}, which would not come back from JSON as it is. "
        "Use numbers, strings, lists, and dicts whose keys are strings"
    )
