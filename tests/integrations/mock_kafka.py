"""librdkafka's mock cluster, in a process of its own. It listens on 127.0.0.1."""

import json
import subprocess
import sys
from contextlib import contextmanager

from confluent_kafka import Producer

QUIET = {"enable.metrics.push": False, "log_level": 0}
PARTITIONS = 4
"""The mock makes a topic with this many on first use, and keeps about 5 MB of each."""


class Cluster:
    def __init__(self, process):
        self.process, self.address = process, process.stdout.readline().strip()
        assert self.address.startswith("127.0.0.1:")

    def url(self, topic):
        return f"kafka://{self.address}/{topic}"

    def producer(self, **settings):
        return Producer({"bootstrap.servers": self.address} | QUIET | settings)

    def send(self, topic, events, partition=None, **settings):
        """Without `partition`, the events are dealt out in turn."""
        producer = self.producer(**settings)
        for at, item in enumerate(events):
            value = json.dumps(item) if isinstance(item, dict) else item
            producer.produce(topic, value, partition=at % PARTITIONS if partition is None else partition)
            if at % 50_000 == 49_999:
                producer.flush(60)
        assert producer.flush(60) == 0
        return self.url(topic)


@contextmanager
def cluster():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], **pipes) as process:
        try:
            yield Cluster(process)
        finally:
            process.kill()


if __name__ == "__main__":
    host = Producer({"test.mock.num.brokers": 1} | QUIET)
    (broker,) = host.list_topics(timeout=60).brokers.values()
    print(f"{broker.host}:{broker.port}", flush=True)
    sys.stdin.read()
