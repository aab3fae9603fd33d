"""A Kafka topic, whose partitions are each a source. Offsets are kept by the monitor, not by a group."""

from collections import deque
from collections.abc import Callable, Mapping
from itertools import pairwise
from time import monotonic
from typing import Any

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from fourfold._errors import InputError
from fourfold.monitor.notes import note
from fourfold.monitor.sources.kafka_settings import ClientSettings, read_url
from fourfold.monitor.sources.kafka_survey import Survey, Surveyor
from fourfold.monitor.sources.source import Block

GIVE_UP_SECONDS = 60.0
"""Without `follow`, how long a topic may give nothing though it has more."""
HELD_BYTES = 2**27
"""For all partitions together. One that has its share waiting is not fetched from."""
_MESSAGES, _OVERHEAD, _LEAST_HELD = 1 << 14, 100, 2**21
_AT_ONCE = 500  # So few messages are gone again before they can set off the garbage collector.
_POLL_SECONDS = 0.1


class Partition:
    unit = "offset"

    def __init__(self, name: str, place: Callable[[int], Any], position: Any, end: int | None) -> None:
        self.name, self.place, self.position, self._end = name, place, position, end
        self.next: int = position["offset"]
        """The offset to fetch."""
        self.high = self.gaps = self.held = 0
        self.fetching = self._at_end = False
        self.astray: float | None = None
        """When a broker said that `next` is out of its range."""
        self._queue: deque[tuple[list[bytes], Any, int]] = deque()

    @property
    def fetched(self) -> bool:
        return self._end is not None and self.next >= self._end and self.astray is None

    @property
    def finished(self) -> bool:
        return self.fetched and not self._queue

    @property
    def behind(self) -> bool:
        ahead = self._end is not None or (self.next < self.high and not self._at_end)
        return ahead or self.astray is not None or bool(self._queue)

    def read(self) -> Block | None:
        values: list[bytes] = []
        runs = []
        while self._queue and len(values) < _MESSAGES:
            some, offsets, size = self._queue.popleft()
            values += some
            runs.append(offsets)
            self.held -= size
        position = self.position
        self.position = position | {"offset": int(runs[-1][-1]) + 1 if self._queue else self.next}
        if not values:
            return None
        offsets = np.concatenate(runs)
        return Block(values, offsets, self.position, lambda some: position | {"offset": int(offsets[some])})

    def close(self) -> None:
        self._queue.clear()

    def receive(self, values: list[Any], offsets: Any) -> None:
        if not self.fetching:
            return
        stop = len(values) if self._end is None else int(offsets.searchsorted(self._end))
        start = int(offsets.searchsorted(self.next))
        if wanted := values[start:stop]:
            wanted = wanted if all(wanted) else [value or b"" for value in wanted]
            size = sum(map(len, wanted)) + _OVERHEAD * len(wanted)
            self._queue.append((wanted, offsets[start:stop], size))
            self.held += size
        self._pass(int(offsets[-1]) + 1)
        self._at_end = False

    def reach_end(self, offset: int) -> None:
        """The last offsets may be markers of transactions, which come as no message."""
        if self.fetching:
            self._pass(offset)
            self._at_end = True

    def find_place(self, low: int, high: int) -> None:
        """Move to an offset that the broker has. Nothing may be waiting to be read."""
        lost, self.astray = max(low - self.next, 0), None
        if lost:
            problem = (
                f"offsets {self.next:,} to {low - 1:,} were deleted before they were read: {lost:,} lost"
            )
        elif self.next > high:
            problem = (
                f"it ends at offset {high:,}, though {self.next:,} was reached. "
                "It is taken to be made anew, and is read from its start"
            )
            self._end = self._end and min(self._end, high)
        else:
            return
        note("warning", message=f"{self.name}: {problem}")
        self.next, self.gaps = low, self.gaps + 1
        self.position = {"offset": low, "lost": self.position["lost"] + lost}

    def _pass(self, offset: int) -> None:
        self.next = max(self.next, offset if self._end is None else min(offset, self._end))
        if not self._queue:
            self.position = self.position | {"offset": self.next}


class Topic:
    def __init__(
        self, url: str, settings: ClientSettings, positions: Mapping[str, Any], follow: bool
    ) -> None:
        self.name, self._settings, self._saved, self._follow = url, settings, positions, follow
        brokers, self._topic = read_url(url)
        self.partitions: dict[str, Partition] = {}
        """By the name under which the position is kept, which no change of a broker's address alters."""
        self.opening = True
        """Until a broker has said which partitions there are."""
        self._numbered: dict[int, Partition] = {}
        self._survey: Survey | None = None
        self._problem: str | None = None
        self._fetch_problem: str | None = None
        self._polled = self._progressed = monotonic()
        self._client = settings.consumer(brokers, lambda error: None)
        self._surveyor = Surveyor(settings, brokers, self._topic)

    def poll(self) -> None:
        """Take what has come. It never waits."""
        if (survey := self._surveyor.latest) is not None and survey is not self._survey:
            self._survey = survey
            self._heed(survey)
        partitions = self._numbered.values()
        for partition in partitions:
            if partition.astray is not None and not partition.held:
                self._recover(partition)
            self._steer(partition)
        starved = any(one.behind and not one.held and not one.fetched for one in partitions)
        low = sum(one.held for one in partitions) < _LEAST_HELD
        if starved or low or monotonic() - self._polled > _POLL_SECONDS:
            self._polled = monotonic()
            for _ in range(0, _MESSAGES, _AT_ONCE):
                if not self._receive(self._client.consume(min(_AT_ONCE, _MESSAGES), 0)):
                    break
        self._report((survey and survey.problem) or self._fetch_problem)
        if not (starved or self.opening):
            self._progressed = monotonic()
        elif not self._follow and monotonic() - self._progressed > GIVE_UP_SECONDS:
            cause = self._problem or "the broker sends nothing"
            raise OSError(f"{self.name} could not be read for {GIVE_UP_SECONDS:g} seconds: {cause}")

    def status(self, positions: Mapping[str, Any]) -> dict[str, Any]:
        """The lag is counted from `positions`, which say what the monitor has taken."""
        lag = {
            str(number): max(one.high - positions.get(self._key(number), one.position)["offset"], 0)
            for number, one in sorted(self._numbered.items())
        }
        lost = sum(positions[key]["lost"] for key in self.partitions if key in positions)
        up = self._problem is None and not self.opening
        return {"source": self.name, "up": up, "problem": self._problem, "lag": lag, "lost": lost}

    def close(self) -> None:
        self._surveyor.stop()
        self._client.close()

    def _key(self, number: int) -> str:
        return f"kafka://{self._cluster}/{self._topic}/{number}"

    def _heed(self, survey: Survey) -> None:
        if survey.refused and not self._follow:
            raise InputError(f"{self.name} cannot be read: {survey.problem}")
        if survey.problem and self.opening and not self._follow:  # The ends are those of one whole survey.
            return
        for number, (low, high) in survey.spans.items():
            if not self._numbered:
                self._cluster = survey.cluster
            if number not in self._numbered and (self._follow or self.opening):
                self._add(number, low, high)
            if number in self._numbered:
                self._numbered[number].high = high
        self.opening &= bool(survey.problem) and not survey.refused

    def _add(self, number: int, low: int, high: int) -> None:
        key = self._key(number)
        partition = self.partitions[key] = self._numbered[number] = Partition(
            f"{self.name}, partition {number}",
            lambda offset: TopicPartition(self._topic, number, offset),
            self._saved.get(key) or {"offset": low, "lost": 0},
            None if self._follow else high,
        )
        partition.find_place(low, high)

    def _recover(self, partition: Partition) -> None:
        survey, number = self._survey, partition.place(0).partition
        if survey and survey.began > (partition.astray or 0) and number in survey.spans:
            partition.find_place(*survey.spans[number])

    def _steer(self, partition: Partition) -> None:
        """Unlike pausing, giving a partition up and taking it again leaves no doubt about the offset."""
        share = max(HELD_BYTES // len(self._numbered), min(_LEAST_HELD, HELD_BYTES))
        room = partition.held < (share if partition.fetching else share // 2)
        wanted = room and partition.astray is None and not partition.fetched
        if wanted != partition.fetching:
            change = self._client.incremental_assign if wanted else self._client.incremental_unassign
            change([partition.place(partition.next)])
            partition.fetching = wanted

    def _receive(self, messages: list[Any]) -> bool:
        """Says whether there were any."""
        errors = list(map(Message.error, messages))
        start = 0
        for stop in [at for at, error in enumerate(errors) if error is not None] if any(errors) else ():
            self._distribute(messages[start:stop])
            self._hear(messages[stop])
            start = stop + 1
        self._distribute(messages[start:])
        return bool(messages)

    def _distribute(self, messages: list[Any]) -> None:
        if not messages:
            return
        self._progressed, self._fetch_problem = monotonic(), None
        numbers = np.fromiter(map(Message.partition, messages), np.int64, len(messages))
        offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
        values = list(map(Message.value, messages))
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(messages)]):
            partition = self._numbered[int(numbers[start])]
            partition.receive(values[start:stop], offsets[start:stop])
            fetched_end = self._client.get_watermark_offsets(partition.place(0), cached=True)[1]
            partition.high = max(partition.high, fetched_end)

    def _hear(self, message: Any) -> None:
        error, partition = message.error(), self._numbered.get(message.partition())
        if partition is not None and error.code() == KafkaError._PARTITION_EOF:
            partition.reach_end(message.offset())
            self._fetch_problem = None
        elif partition is not None and error.code() == KafkaError._AUTO_OFFSET_RESET:
            partition.astray = monotonic()
            self._steer(partition)
            self._surveyor.hurry()
        else:
            self._fetch_problem = error.str()

    def _report(self, problem: str | None) -> None:
        problem = problem and self._settings.without_secrets(problem)
        if problem and not self._problem:
            note("warning", message=f"{self.name} cannot be read, and is tried again: {problem}")
        elif self._problem and not problem:
            note("warning", message=f"{self.name} can be read again")
        self._problem = problem
