"""A monitor of scores in 200 slices and 2,016 buckets: serving it, and replaying it with a rule."""

import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

import numpy as np

import fourfold as ff
from benchmarks.processes import measure
from fourfold.monitor import Monitor

SLICES, BUCKETS, START = 200, 2016, 1_700_000_100
RULE = "recall < 0.9 over 1h"


def bucket(number, slices=SLICES):
    """Two rows of each slice, from a model whose recall is 0.95."""
    rng = np.random.default_rng(number)
    labels = rng.random(2 * slices) < 0.5
    scores = (rng.random(len(labels)) + (labels == (rng.random(len(labels)) < 0.95))) / 2
    return [
        f'{{"y":{label:d},"p":{score:.6f},"t":{START + 300 * number},"c":"s{row % slices}"}}'
        for row, (label, score) in enumerate(zip(labels.tolist(), scores.tolist(), strict=True))
    ]


def start(keep="7d", **settings):
    return Monitor(ff.Scores(max_bins=4096), y_true="y", y_pred="p", time="t", by="c", keep=keep, **settings)


def replay(batches, **settings):
    with start(**settings) as monitor:
        for batch in batches:
            monitor.update(batch)


def fetch(port, path):
    began = time.perf_counter()
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.status == 200 and response.read()
    return time.perf_counter() - began


def serve():
    """Print the seconds of each request, and the longest update meanwhile."""
    with start(alerts=[RULE]) as monitor, ThreadPoolExecutor(1) as pool:
        for number in range(BUCKETS):
            monitor.update(bucket(number))
        port, more, seconds = monitor.serve(0), bucket(BUCKETS - 1)[:10], {"update": 0.0}
        for path in ("/metrics", "/"):  # The first requests ever compile kernels.
            fetch(port, path)
            monitor.update(more)
        for path in ("/metrics", "/") * 2:
            request = pool.submit(fetch, port, path)
            while not request.done():
                began = time.perf_counter()
                monitor.update(more)
                seconds["update"] = max(seconds["update"], time.perf_counter() - began)
                time.sleep(0.05)
            seconds[path] = min(seconds.get(path, math.inf), request.result())
    print(json.dumps(seconds))


def test_serving(race):
    run = measure("-m", "benchmarks.test_monitor_size")
    seconds, work = json.loads(run.output), "Monitor, 200 slices × 2,016 buckets"
    for name, key, limit in [
        ("/metrics", "/metrics", 1),
        ("the page", "/", 2),
        ("update meanwhile", "update", 0.2),
    ]:
        race.record(f"{work}: {name}", seconds[key], "the limit", limit, target=1)
    race.record(f"{work}: peak memory", run.megabytes, "the limit", 600, target=1, unit="MB")


def test_a_replay_with_a_rule(race):
    run = partial(replay, [bucket(number) for number in range(BUCKETS)])
    replay([bucket(number) for number in range(20)], alerts=[RULE])  # It loads the kernels.
    work = "Monitor, 200 slices × 2,016 buckets: replay with a rule"
    race(work, partial(run, alerts=[RULE]), {"itself with none": run}, target=1 / 1.5, rounds=1)


def test_a_replay_with_other_rules(race):
    """The first needs resampling, and the second the scores of every slice."""
    run = partial(replay, [bucket(number) for number in range(144)])
    rules = {name: partial(run, alerts=[f"{name} < 0.8 over 1h"]) for name in ("mcc", "roc_auc")}
    work = "Monitor, 200 slices × 144 buckets: replay with a rule"
    race(work, rules, {"itself with none": run}, target=1 / 1.5, rounds=1)


def test_a_back_fill_takes_time_in_proportion(race):
    days = [[line for at in range(288) for line in bucket(288 * day + at, 5)] for day in range(90)]
    replay(days[:1], alerts=[RULE])  # It loads the kernels.
    with start("90d", alerts=[RULE]) as monitor:
        times = [time.perf_counter()]
        for day in days:
            monitor.update(day)
            times.append(time.perf_counter())
    whole, third = times[90] - times[0], times[30] - times[0]
    race.record("Monitor, back-fill of 90 days with a rule", whole, "3 × its first 30", 3 * third, target=0.8)


if __name__ == "__main__":
    serve()
