"""The topics that are read."""

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice

from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from tests.brokers import Cluster
from tests.brokers.topics import results


def text(size: int) -> Callable[[random.Random], bytes]:
    return lambda rng: rng.randbytes(size // 2).hex().encode()


def event(rng: random.Random) -> bytes:
    """About 100 bytes of JSON, which compresses as real events do."""
    kind = rng.choice(["view", "click", "purchase"])
    fields = {"user": rng.randrange(10**6), "kind": kind, "page": f"/shop/{rng.randrange(999)}"}
    return json.dumps(fields | {"at": 1_800_000_000 + rng.random(), "ok": True}).encode()


def zeros(rng: random.Random) -> bytes:
    """10 KB that zstd compresses about 1,000 to 1."""
    return rng.randbytes(4) + bytes(9996)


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
    headers: dict | None = None

    @contextmanager
    def written(self, cluster: Cluster, scale: float) -> Iterator[dict]:
        """Write it, and give the job of reading it."""
        with topics(cluster, self.topics, self.partitions) as job:
            places = [(t, id) for t, count in job["partitions"].items() for id in range(count)]
            del places[len(places) - self.idle :]
            # However small the scale, a rate needs several batches.
            records = max(round(self.records * scale), min(self.records // 10, 6000))
            each = max(1, records // len(places))
            rng = random.Random(0)
            values = [self.value(rng) for _ in range(min(records // 20, 20_000))]
            self._produce(cluster, places, values, each)
            yield job | {"records": each * len(places), "settings": self.consumer}

    def _produce(self, cluster: Cluster, places: list, values: list[bytes], each: int) -> None:
        settings = {"linger.ms": 50, "queue.buffering.max.messages": 0} | self.producer
        producer = Producer({"bootstrap.servers": cluster.direct_servers} | settings)
        produce = producer.produce
        if self.headers:
            produce = partial(produce, headers=self.headers)
        # The producer refuses records once it holds 1 GB.
        size = len(values[0]) + sum(map(len, (self.headers or {}).values()))
        most_queued = min(500_000, 2**27 // size)
        for topic, id in places:
            cycled = cycle(values)
            for start in range(0, each, most_queued):
                for value in islice(cycled, min(most_queued, each - start)):
                    produce(topic, value, None, id)
                while len(producer) > most_queued:
                    producer.poll(0.01)
        producer.flush()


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

    def __init__(self, servers: str) -> None:
        settings = {
            "bootstrap.servers": servers,
            "allow.auto.create.topics": False,
            "linger.ms": 0,
            "retry.backoff.ms": 5,
            "socket.nagle.disable": True,
            "log_level": 0,
        }
        self._producer = Producer(settings)

    def await_partition(self, topic: str, partition: int = 0) -> None:
        while partition not in self._producer.list_topics(topic, 10).topics[topic].partitions:
            time.sleep(0.002)

    def send(self, topic: str, label: str, partition: int = 0, since: float | None = None) -> None:
        self._producer.produce(topic, f"{label} {since or time.monotonic()}", partition=partition)
        self._producer.poll(0)

    def flush(self) -> None:
        self._producer.flush()
