"""`fourfold monitor` against a loop of `json.loads` and river's `TimeRolling`, on a million events.

The monitor checks every event and commits to a database. The loop does neither and joins nothing, and its
period holds the whole stream, which spares it the slow work of evicting.
"""

import json
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pytest
from river import metrics, utils
from typer.testing import CliRunner

from benchmarks import data
from benchmarks.processes import measure
from fourfold.cli.app import app
from fourfold.monitor import read

EVENTS = 1_000_000
START, HOURS = 1_700_000_000, 20
FIELDS = ["--true", "label", "--time", "time"]


def rows(count, iso=False):
    """(id, time, label, score), evenly over the same hours whatever their number. Ids are random."""
    rng = np.random.default_rng(0)
    for first in range(0, count, 100_000):
        times = (START + np.arange(first, first + 100_000) * HOURS * 3600 / count).round(3).tolist()
        if iso:
            times = [f'"{datetime.fromtimestamp(time, UTC).isoformat()}"' for time in times]
        labels = rng.random(100_000) < 0.3
        scores = 1 / (1 + np.exp(rng.normal(1 - 2 * labels)))
        ids = rng.bytes(16 * len(times)).hex(" ", 16).split()
        yield from zip(ids, times, labels.astype(int).tolist(), scores.round(6).tolist(), strict=True)


def write(path, count, iso=False):
    with path.open("w") as file:
        for id, time, label, score in rows(count, iso):
            pred = int(score >= 0.5)
            file.write(f'{{"id":"{id}","time":{time},"label":{label},"pred":{pred},"score":{score}}}\n')
    return path


def write_apart(path, pairs, delay):
    """Each label is an event of its own, `delay` predictions later; with None, there are no labels."""
    made = list(rows(pairs))
    with path.open("w") as file:
        for at in range(pairs + (delay or 0)):
            id, time, _, score = made[min(at, pairs - 1)]
            if at < pairs:
                file.write(f'{{"id":"{id}","time":{time},"pred":{int(score >= 0.5)}}}\n')
            if delay is not None and at >= delay:
                file.write(f'{{"id":"{made[at - delay][0]}","time":{time},"label":{made[at - delay][2]}}}\n')
    return path


def ours(path, *options):
    db = path.with_suffix(".db")
    db.unlink(missing_ok=True)
    assert CliRunner().invoke(app, ["monitor", str(path), *FIELDS, "--db", str(db), *options]).exit_code == 0
    return db


def loop(path, iso=False):
    rolling = utils.TimeRolling(metrics.ConfusionMatrix, period=timedelta(hours=24))
    with path.open() as file:
        for line in file:
            event = json.loads(line)
            # TimeRolling takes naive times only.
            when = (
                datetime.fromisoformat(event["time"][:-6]) if iso else datetime.fromtimestamp(event["time"])
            )
            rolling.update(event["label"], event["pred"], t=when)
    return [[rolling[truth][pred] for pred in (0, 1)] for truth in (0, 1)]


def counted(db):
    return read(db).total().matrix().tolist()


@pytest.fixture(scope="module")
def million(tmp_path_factory):
    return write(tmp_path_factory.mktemp("monitor") / "events.jsonl", EVENTS)


@pytest.fixture(scope="module", autouse=True)
def loaded(tmp_path_factory):
    """So that no timed run pays for imports and kernels."""
    ours(write(tmp_path_factory.mktemp("monitor") / "first.jsonl", 100_000), "--pred", "pred")


@pytest.mark.parametrize("iso", [False, True])
def test_a_million_events(race, tmp_path, million, iso):
    path, matrices = write(tmp_path / "events.jsonl", EVENTS, iso) if iso else million, []
    race(
        f"Monitor, 1M events, {'ISO 8601 times' if iso else 'epoch seconds'}",
        partial(ours, path, "--pred", "pred"),
        {"json.loads and river": lambda: matrices.append(loop(path, iso))},
        target=3,
        rounds=1,
    )
    assert counted(path.with_suffix(".db")) == matrices[-1]


def test_a_million_events_with_the_join(race, tmp_path, million):
    apart = write_apart(tmp_path / "apart.jsonl", EVENTS // 2, delay=EVENTS // 10)
    race(
        "Monitor, 1M events, labels 4 hours late, random ids",
        partial(ours, apart, "--pred", "pred", "--id", "id"),
        {"json.loads and river, no join": partial(loop, million)},
        target=0.5,
        rounds=1,
    )
    cells = np.bincount([2 * label + (score >= 0.5) for _, _, label, score in rows(EVENTS // 2)])
    assert counted(apart.with_suffix(".db")) == cells.reshape(2, 2).tolist()


def test_kafka_against_a_file(race, tmp_path, million):
    """The broker is librdkafka's mock, in another process. It keeps so little that it takes eight topics."""
    from tests.integrations.mock_kafka import cluster

    events, db = million.read_bytes().splitlines(), tmp_path / "kafka.db"
    with cluster() as broker:
        urls = [broker.send(f"events{at}", events[at::8], **{"linger.ms": 200}) for at in range(8)]
        del events

        def on_kafka():
            db.unlink(missing_ok=True)
            arguments = ["monitor", *urls, *FIELDS, "--pred", "pred", "--db", str(db)]
            assert CliRunner().invoke(app, arguments).exit_code == 0

        peers = {"itself on a file": partial(ours, million, "--pred", "pred")}
        race("Monitor, 1M events in 32 Kafka partitions", on_kafka, peers, target=0.5, rounds=1)
    assert read(db) == read(million.with_suffix(".db"))


def peak(path, *options):
    """The megabytes of a run of the command."""
    command = ["-m", "fourfold", "monitor", path, *FIELDS, "--db", path.with_suffix(".db"), *options]
    megabytes = measure(*command).megabytes
    path.unlink()
    return megabytes


def test_memory_is_flat(race, tmp_path):
    one, ten = (peak(write(tmp_path / f"{n}.jsonl", n * EVENTS), "--pred", "pred") for n in (1, 10))
    race.record("Monitor, peak memory at 10M events", ten, "itself at 1M", one, target=0.95, unit="MB")


def test_memory_of_waiting_events(race, tmp_path):
    idle = write_apart(tmp_path / "idle.jsonl", 100_000, delay=None)
    idle.write_text(idle.read_text().partition("\n")[0])
    waiting = write_apart(tmp_path / "waiting.jsonl", EVENTS, delay=None)
    rise = peak(waiting, "--pred", "pred", "--id", "id") - peak(idle, "--pred", "pred", "--id", "id")
    race.record("Monitor, memory added by 1M waiting events", rise, "the limit", 50, target=1, unit="MB")


def test_memory_of_many_classes_over_a_day(race, tmp_path):
    label, pred = data.labels(288_000, 1000)
    times = START // 300 * 300 + np.arange(len(label)) * 86_400 // len(label)
    events, path = zip(times.tolist(), label.tolist(), pred.tolist(), strict=True), tmp_path / "day.jsonl"
    lines = [f'{{"time":{t},"label":{y},"pred":{p}}}\n' for t, y, p in events]
    (first := tmp_path / "first.jsonl").write_text("".join(lines[:40_000]))
    peak(first, "--pred", "pred")  # The first run ever compiles the kernels.
    path.write_text("".join(lines))
    megabytes = peak(path, "--pred", "pred")
    state = read(tmp_path / "day.db")
    assert state.series("accuracy")["support"] == [len(label) // 288] * 288
    assert state.compute("accuracy")["accuracy"] == pytest.approx((label == pred).mean())
    work = "Monitor, 1,000 classes in 288 buckets: peak memory"
    race.record(work, megabytes, "the limit", 400, target=1, unit="MB")
