"""`Windowed`: one accumulator for each stretch of time."""

from collections.abc import Iterable
from datetime import timedelta
from time import time_ns
from typing import Any, NamedTuple, Self

import numpy as np

from fourfold._errors import InputError, show
from fourfold._types import Traits
from fourfold.accumulators.base import A, Commit, together
from fourfold.accumulators.sliced import Sliced
from fourfold.accumulators.wrapper import Wrapper
from fourfold.inputs import times
from fourfold.inputs.batch import Batch
from fourfold.inputs.labels.vocabulary import Vocabulary, distinct
from fourfold.state.format import State, require

MAX_BUCKETS = 1_000_000


class _Outside(NamedTuple):
    """For the length of one update, the key of the rows that are too late, or else too far ahead."""

    late: bool
    buckets: int


class Windowed(Wrapper[A], stored_as="Windowed"):
    """Counts each row in the bucket of its time: `update(y_true, y_pred, time=t)`.

    `time` is one value or one for each row: datetimes (naive means UTC), datetime64, ISO 8601 text or epoch
    seconds. By default it is now. `compute`, `interval` and `count` answer for all that is kept.

    Args:
        template: The accumulator that each bucket is a copy of.
        every: The length of a bucket, such as "5m" or a timedelta. With a whole number, time is a step.
        keep: How much to keep, up to and including the newest bucket. A multiple of `every`.
        max_ahead: Rows further than this past the wall clock are left out. By default one bucket.

    >>> import fourfold as ff
    >>> live = ff.Windowed(ff.Confusion(), every="1h", keep="24h")
    >>> live = live.update([1, 1], [0, 1], time=["2025-01-31 09:59", "2025-01-31 10:00"])
    >>> live.last("1h").recall(), live.total().recall()
    (1.0, 0.5)
    """

    def __init__(
        self,
        template: A,
        *,
        every: str | timedelta | int,
        keep: str | timedelta | int,
        max_ahead: str | timedelta | None = None,
    ) -> None:
        self._steps = times.is_steps(every)
        self._every = times.read_span(every, "every", self._steps)
        self._keep = self._buckets_in(keep, "keep")
        if self._keep > MAX_BUCKETS:
            raise InputError(
                f"keep / every makes {self._keep:,} buckets, and the limit is {MAX_BUCKETS:,}. Lengthen every"
            )
        if self._steps and max_ahead is not None:
            raise InputError("max_ahead is measured from the wall clock, which steps lack. Leave it out")
        self._ahead = self._every if max_ahead is None else times.read_span(max_ahead, "max_ahead", least=0)
        super().__init__(template)

    @property
    def expired(self) -> int:
        """Rows older than what is kept, whether they came late or were evicted."""
        return self._expired

    @property
    def dropped(self) -> int:
        """Rows left out because their time was more than `max_ahead` past the wall clock."""
        return self._dropped

    def last(self, span: str | timedelta | int, now: Any = None) -> A:
        """The whole buckets of `span` that end with the one holding `now`, merged into a new accumulator.

        `now` is by default the newest event. Pass the wall clock to see an idle stream run empty.
        """
        length = self._buckets_in(span, "span")
        if length > self._keep:
            kept = self._settings()["keep"]
            raise InputError(f"span is {show(span)}, but only {kept} is kept. Shorten it, or raise keep")
        try:
            end = None if now is None else times.read_time(now, self._steps) // self._every
        except ValueError as error:
            raise InputError(f"now is {show(now)}{error}") from None
        with self._lock:
            newest = max(self._parts, default=0) if end is None else end
            return self._combined(part for at, part in self._parts.items() if 0 <= newest - at < length)

    def decayed(self, half_life: str | timedelta | int) -> A:
        """All that is kept, with a bucket's weight halved for each `half_life` it lies before the newest."""
        rate = self._every / times.read_span(half_life, "half_life", self._steps)
        with self._lock:
            newest = max(self._parts, default=0)

            def faded(bucket: int) -> A:
                part = self._combined([self._parts[bucket]])
                part._scale(0.5 ** ((newest - bucket) * rate))
                return part

            return self._combined(map(faded, sorted(self._parts)))

    def series(self, *names: str, zero_division: float | None = None) -> dict[str, list[Any]]:
        """Columns for a data frame: "time" (a bucket's start), "support" and one for each metric.

        It runs from the oldest bucket that has rows to the newest. Idle ones between have support 0.
        """
        with self._lock:
            names = tuple(self.compute(*names))
            buckets = range(min(self._parts, default=0), max(self._parts, default=-1) + 1)
            idle = dict.fromkeys(names, np.nan if zero_division is None else float(zero_division))
            found = {
                bucket: part.compute(*names, zero_division=zero_division) | {"support": part.count}
                for bucket, part in self._parts.items()
            }
        idle["support"] = 0
        starts = [bucket * self._every for bucket in buckets]
        return {"time": starts if self._steps else list(map(times.as_datetime, starts))} | {
            name: [found.get(bucket, idle)[name] for bucket in buckets] for name in ("support", *names)
        }

    def _buckets_in(self, span: Any, argument: str) -> int:
        buckets, rest = divmod(times.read_span(span, argument, self._steps), self._every)
        if rest:
            raise InputError(
                f"{argument} is {show(span)}. Make it a multiple of every, {self._spell(self._every)}"
            )
        return buckets

    def _spell(self, ticks: int) -> str | int:
        return ticks if self._steps else times.spell_span(ticks)

    def _horizon(self) -> int:
        """The latest tick that is accepted now."""
        return 2**63 - 1 if self._steps else time_ns() // 1000 + self._ahead

    def _read(self, y_true: Any, y_pred: Any, weight: Any, mask: Any, class_axis: Any, **keys: Any) -> Batch:
        time = keys.pop("time", None)
        if time is None and self._steps:
            raise InputError("with a whole number for every=, update needs time=, the step of each row")
        batch = self._template._read(y_true, y_pred, weight, mask, class_axis, **keys)
        column = times.time_column(time_ns() / 1e9 if time is None else time)
        batch.keys["time"] = batch.align(column, "time", scalar=True)
        return batch

    def _add_one(self, y_true: Any, y_pred: Any, weight: Any, keys: dict[str, Any], traits: Traits) -> bool:
        keys = keys.copy()
        time = keys.pop("time", None)
        try:
            tick = (
                time_ns() // 1000 if time is None and not self._steps else times.read_time(time, self._steps)
            )
        except ValueError:
            return False
        part = self._parts.get(tick // self._every) if tick <= self._horizon() else None
        return part is not None and part._add_one(y_true, y_pred, weight, keys, traits)

    def _prepare(self, batch: Batch, traits: Traits) -> Commit:
        leaf = self._leaf()
        batch = batch.live(leaf._ignore)
        if not batch.size:
            return together([])
        rows = batch.flat(batch.keys["time"])
        ticks = times.read_times(rows, self._steps, leaf._settings()["missing"])
        timeless = batch.size - len(ticks)
        batch = batch if rows.kept is None else batch.take(rows.kept)
        buckets, ahead = ticks // self._every, ticks > self._horizon()
        first = self._first_kept([] if ahead.all() else [int(buckets[~ahead].max())])
        late = (buckets < first) & ~ahead
        inside = ~(late | ahead)
        found = distinct(buckets[inside]) if inside.any() else buckets[:0]
        keys, groups = found.tolist(), Vocabulary(found).find(buckets)
        # Rows that are not kept are counted all the same, so that no refusal or total depends on the order.
        for is_late, chosen in ((True, late), (False, ahead)):
            if chosen.any():
                groups = np.where(chosen, len(keys), groups)
                keys.append(_Outside(is_late, len(distinct(buckets[chosen]))))
        count = self._prepare_parts(keys, batch, groups, traits) if keys else together([])

        def commit() -> None:
            count()
            self._skipped += timeless
            for key in keys[len(found) :]:
                self._leave_out(self._parts.pop(key), key.late)
            self._evict(first)

        return commit

    def _prepare_merge(self, other: Self) -> Commit:
        first = self._first_kept(other._parts)
        kept = {bucket: part for bucket, part in other._parts.items() if bucket >= first}
        merge = self._prepare_merge_parts(kept)

        def commit() -> None:
            merge()
            self._expired += other._expired
            self._dropped += other._dropped
            self._skipped += other._skipped
            self._evict(first)
            for bucket in other._parts.keys() - kept.keys():
                self._leave_out(other._parts[bucket], late=True)

        return commit

    def _first_kept(self, arriving: Iterable[int]) -> int:
        return max([*self._parts, *arriving], default=0) - self._keep + 1

    def _evict(self, first: int) -> None:
        for bucket in [bucket for bucket in self._parts if bucket < first]:
            self._leave_out(self._parts.pop(bucket), late=True)

    def _leave_out(self, part: A, late: bool) -> None:
        count, skipped = part._totals()
        self._skipped += skipped
        if late:
            self._expired += count
        else:
            self._dropped += count

    def _part(self, key: Any) -> A:
        return self._with_room(key.buckets) if isinstance(key, _Outside) else super()._part(key)

    def _with_room(self, buckets: int) -> A:
        """An empty part with room for the slices of several buckets: `max_slices` bounds each on its own."""
        part = self._template.empty()
        if isinstance(part, Sliced):
            part._max_slices *= buckets
        return part

    def _combined(self, parts: Iterable[A]) -> A:
        total = self._with_room(self._keep)._merged(parts, self._traits)
        if isinstance(total, Sliced) and isinstance(self._template, Sliced):
            total._max_slices = max(self._template._max_slices, len(total))
        return total

    def _clear(self) -> None:
        super()._clear()
        self._expired = self._dropped = 0

    def _totals(self) -> tuple[int, int]:
        count, skipped = super()._totals()
        return count, skipped + self._skipped

    def _settings(self) -> dict[str, Any]:
        return {
            "template": self._template,
            "every": self._spell(self._every),
            "keep": self._spell(self._every * self._keep),
            "max_ahead": None if self._steps or self._ahead == self._every else self._spell(self._ahead),
        }

    def _dump(self) -> State:
        buckets = sorted(self._parts)
        values = {
            "buckets": buckets,
            "expired": self._expired,
            "dropped": self._dropped,
            "skipped": self._skipped,
        }
        return State(values, {}, [self._parts[bucket]._dump() for bucket in buckets])

    def _restore(self, state: State) -> None:
        self._expired, self._dropped, self._skipped = map(state.natural, ("expired", "dropped", "skipped"))
        buckets = state.values["buckets"]
        reach = 2**63 if self._steps else 2**58
        require(
            all(
                type(bucket) is int and -reach - self._every < bucket * self._every < reach
                for bucket in buckets
            )
            and buckets == sorted(set(buckets))
            and (not buckets or buckets[-1] - buckets[0] < self._keep),
            "its buckets are malformed",
        )
        for bucket, child in zip(buckets, state.children, strict=True):
            self._parts[bucket] = self._template.empty()
            self._parts[bucket]._restore(child)
