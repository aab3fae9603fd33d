"""Pairs each prediction with its label, whichever comes first. The events wait in SQLite."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fourfold.inputs.labels.text import shortest
from fourfold.monitor.events.fields import ABSENT
from fourfold.monitor.events.reader import Events

COUNTERS = ("predictions", "pairs", "duplicates", "conflicts", "unmatched_predictions", "unmatched_labels")
_SIDES = ("predictions", "labels")
_LOOKUPS = 100
_LOOKUP = f"SELECT * FROM events WHERE id IN ({','.join('?' * _LOOKUPS)})"


class Join:
    """A row of `events` is a prediction, a label, or a pair, which stays so that repeats are known.

    A row whose bucket is before `first` has expired, whether or not it has been deleted yet. A pair has the
    bucket of its later half, or a replay of that half could wait and be matched again. The waiting rows are
    tallied by bucket, so the table needs no second index.
    """

    def __init__(self, connection: sqlite3.Connection, keep: int, saved: dict[str, Any] | None) -> None:
        self._connection, self._keep = connection, keep
        self._counts = {name: saved[name] if saved else 0 for name in COUNTERS}
        self._waiting = {side: defaultdict(int, saved[f"waiting_{side}"] if saved else ()) for side in _SIDES}
        self._known: dict[str, tuple[Any, ...]] = {}
        self._changed: set[str] = set()

    def dump(self) -> dict[str, Any]:
        return self._counts | {
            f"waiting_{side}": sorted(item for item in self._waiting[side].items() if item[1])
            for side in _SIDES
        }

    @contextmanager
    def holding(self, ids: list[str]) -> Iterator[None]:
        """Bring the rows of some ids into memory for `match`, and write them back afterwards.

        Both go in the order of the table, so that each of its pages is fetched once.
        """
        wanted = sorted(set(ids))
        for start in range(0, len(wanted), _LOOKUPS):
            chunk = wanted[start : start + _LOOKUPS]
            for row in self._connection.execute(_LOOKUP, chunk + [None] * (_LOOKUPS - len(chunk))):
                self._known[row[0]] = row
        yield
        rows = map(self._known.__getitem__, filter(self._changed.__contains__, wanted))
        self._connection.executemany("INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?)", rows)
        self._known, self._changed = {}, set()

    def advance(self, before: int | None, clock: int) -> None:
        """The newest bucket is now `clock`."""
        if before is None:  # Labels without a time have waited for the first event that has one.
            self._connection.execute("UPDATE events SET bucket = ?", (clock,))
            self._known = {id: (id, clock, *row[2:]) for id, row in self._known.items()}
            self._waiting["labels"][clock] = self._waiting["labels"].pop(ABSENT, 0)
            return
        self._expire(clock - self._keep)
        period = -(-self._keep // 4)
        if clock // period > before // period:
            self._connection.execute("DELETE FROM events WHERE bucket < ?", (clock - self._keep,))

    def match(self, events: Events, clock: int | None) -> tuple[Events, int]:
        """Take in events whose ids are held, in order, and return the pairs that they complete.

        Whole events that are too old to be told from repeats are not among those; their number comes second.
        """
        first, now = (ABSENT, ABSENT) if clock is None else (clock - self._keep, clock)
        buckets = np.where(events.buckets == ABSENT, now, events.buckets).tolist()
        known, changed = self._known, self._changed
        predictions, labels = self._waiting.values()
        counts, pairs, lines, when, stale = self._counts, [], [], [], 0
        rows = zip(
            events.ids, buckets, events.truths, events.preds, events.keys or [None] * len(events), strict=True
        )
        for line, row in zip(events.lines.tolist(), rows, strict=True):
            id, bucket, truth, pred, key = row
            old = known.get(id)
            if old is None or old[1] < first:
                counts["predictions"] += pred is not None
                if truth is None:
                    predictions[bucket] += 1
                elif pred is None:
                    labels[bucket] += 1
                elif bucket < first:
                    stale += 1
                    continue
            elif old[2] is None and truth is not None:
                row, bucket = (id, max(bucket, old[1]), truth, old[3], old[4]), old[1]
                predictions[bucket] -= 1
                counts["duplicates"] += pred is not None
            else:
                conflict = truth not in (None, old[2]) and shortest(str(truth)) != shortest(str(old[2]))
                completes = old[3] is None and pred is not None
                if truth is not None or not completes:
                    counts["conflicts" if conflict else "duplicates"] += 1
                if not completes:
                    continue
                row = (id, max(bucket, old[1]), old[2], pred, key)
                labels[old[1]] -= 1
                counts["predictions"] += 1
            known[id] = row
            changed.add(id)
            if row[2] is not None and row[3] is not None:
                pairs.append(row)
                lines.append(line)
                when.append(bucket)
        counts["pairs"] += len(pairs) + stale
        self._expire(first)
        _, _, truths, preds, keys = map(list, zip(*pairs, strict=True)) if pairs else [[]] * 5
        found = Events(np.array(lines), np.array(when, np.int64), [], truths, preds, events.keys and keys)
        return found, stale

    def _expire(self, first: int) -> None:
        for side, waiting in self._waiting.items():
            for bucket in [bucket for bucket in waiting if bucket < first]:
                self._counts[f"unmatched_{side}"] += waiting.pop(bucket)


def summary(saved: dict[str, Any]) -> dict[str, Any]:
    """What `Join.dump` gave, as it is shown."""
    coverage = saved["pairs"] / saved["predictions"] if saved["predictions"] else None
    waiting = {f"waiting_{side}": sum(n for _, n in saved[f"waiting_{side}"]) for side in _SIDES}
    return {"coverage": coverage} | {name: saved[name] for name in COUNTERS} | waiting
