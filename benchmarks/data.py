"""The topics that are read."""

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from benchmarks.mock import mock_cluster
from tests.brokers import Cluster
from tests.brokers.topics import results


def text(size: int) -> Callable[[random.Random], bytes]:
    return lambda rng: rng.randbytes(size // 2).hex().encode()


def event(rng: random.Random) -> bytes:
    """About 100 bytes of JSON, which compresses as real events do."""
    kind = rng.choice(["view", "click", "purchase"])
    fields = {"user": rng.randrange(10**6), "kind": kind, "page": f"/shop/{rng.randrange(999)}"}
    return json.dumps(fields | {"at": 1_800_000_000 + rng.random(), "ok": True}).encode()


@dataclass(frozen=True)
class Backlog:
    label: str
    records: int
    value: Callable[[random.Random], bytes]
    topics: int = 1
    partitions: int = 6
    producer: dict = field(default_factory=dict)
    consumer: dict = field(default_factory=dict)
    idle: int = 0
    """How many of the partitions stay empty."""
    mock: bool = False

    @contextmanager
    def written(self, cluster: Cluster) -> Iterator[dict]:
        """Write it, and give the job of reading it."""
        total = self.topics * self.partitions
        with (
            mock_cluster(total)
            if self.mock
            else topics(cluster, self.topics, self.partitions) as job
        ):
            rng = random.Random(0)
            values = [self.value(rng) for _ in range(min(self.records // 20, 20_000))]
            places = [(t, id) for t, count in job["partitions"].items() for id in range(count)]
            del places[total - self.idle :]
            settings = {"linger.ms": 50, "queue.buffering.max.messages": 0} | self.producer
            producer = Producer({"bootstrap.servers": job["servers"]} | settings)
            for topic, id in places:
                for number in range(self.records // len(places)):
                    producer.produce(topic, values[number % len(values)], partition=id)
                producer.poll(0)
            producer.flush()
            records = self.records // len(places) * len(places)
            yield job | {"records": records, "settings": self.consumer}


@contextmanager
def topics(cluster: Cluster, count: int, partitions: int = 1) -> Iterator[dict]:
    """Make empty topics, give the job of following them, and delete all that match afterwards."""
    prefix = f"bench{time.monotonic_ns()}-"
    names = [f"{prefix}{number}" for number in range(count)]
    if names[:-1]:
        results(cluster.admin.create_topics([NewTopic(name, partitions) for name in names[:-1]]))
    cluster.create_topic(names[-1], partitions)
    yield {
        "servers": cluster.servers,
        "pattern": f"{prefix}.*",
        "partitions": dict.fromkeys(names, partitions),
    }
    listed = cluster.admin.list_topics(timeout=30).topics
    results(cluster.admin.delete_topics([name for name in listed if name.startswith(prefix)]))


class Stamper:
    """Writes records from which a reader can tell their delay."""

    def __init__(self, cluster: Cluster) -> None:
        settings = {
            "linger.ms": 0,
            "retry.backoff.ms": 5,
            "socket.nagle.disable": True,
            "log_level": 0,
        }
        self._producer = Producer(cluster.config | settings | {"allow.auto.create.topics": False})

    def await_partition(self, topic: str, partition: int = 0) -> None:
        while partition not in self._producer.list_topics(topic, 10).topics[topic].partitions:
            time.sleep(0.002)

    def send(self, topic: str, label: str, partition: int = 0, since: float | None = None) -> None:
        self._producer.produce(topic, f"{label} {since or time.monotonic()}", partition=partition)
        self._producer.poll(0)

    def flush(self) -> None:
        self._producer.flush()
