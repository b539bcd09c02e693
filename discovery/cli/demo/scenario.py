"""Creates tenants' topics one by one, while three workers discover and read them."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol

from discovery import Partition, Shard, Source, Topics, Worker, ownership
from discovery.cli.demo.tally import Tally
from discovery.runtime.waiting import Wakeup, in_background

WORKERS = 3

# A tenant and its number of partitions. A tenant that is listed again gets more partitions.
_STEPS = [("alder", 3), ("birch", 1), ("cedar", 2), ("birch", 4), ("elm", 1), ("fir", 2)]
_STEP_SECONDS = 1.2
_TICK = 0.1
_CATCH_UP_SECONDS = 5.0


class DemoCluster(Protocol):
    """What the demo needs from a connector.

    An entry point makes it from a dict of settings. With none, it starts a cluster of its own.
    """

    source: Source[Any]
    description: str
    prefix: str
    """Topics whose names begin with this belong to the demo."""
    can_grow: bool

    def create(self, topic: str, partitions: int) -> int:
        """Give the number of partitions that the topic really got."""

    def grow(self, topic: str, partitions: int) -> None:
        """Add partitions, up to this total."""

    def produce(self, topic: str, partition: int, value: bytes) -> None: ...

    def flush(self) -> None:
        """Return once every record is stored, or raise `SourceError`."""

    def close(self) -> None:
        """Remove the topics that were created."""


class Scenario:
    """Owns the demo's workers and topics. The main thread runs it; each worker reads on its own."""

    def __init__(self, cluster: DemoCluster, tally: Tally, narrate: Callable[[str], None]) -> None:
        self.wakeup = Wakeup()
        self._cluster, self._tally, self._narrate = cluster, tally, narrate
        self._sizes: dict[str, int] = {}
        self._readers: list[Future[None]] = []

    def run(self) -> None:
        """Raises `WakeupError` if woken, and whatever stops a worker."""
        topics = Topics.matching(f"{self._cluster.prefix}tenant-.*")
        with ExitStack() as stack:
            for index in range(WORKERS):
                shard = Shard(index, WORKERS)
                worker = Worker(self._cluster.source, topics, shard, rule=ownership.spread)
                stack.enter_context(worker)
                self._readers.append(in_background(partial(self._read, worker, index)))
            for tenant, partitions in _STEPS:
                self._step(f"tenant-{tenant}", partitions)
            self._cluster.flush()
            deadline = time.monotonic() + _CATCH_UP_SECONDS
            while self._tally.wrong() and time.monotonic() < deadline:
                self._tick()

    def _step(self, name: str, partitions: int) -> None:
        topic, deadline = self._cluster.prefix + name, time.monotonic() + _STEP_SECONDS
        if topic not in self._sizes:
            size = self._sizes[topic] = self._cluster.create(topic, partitions)
            self._narrate(f"{name} is created with {size} partition{'s' * (size > 1)}")
        elif self._cluster.can_grow:
            self._cluster.grow(topic, partitions)
            self._sizes[topic] = partitions
            self._narrate(f"{name} grows to {partitions} partitions")
        else:
            return
        self._produce()
        while time.monotonic() < deadline:
            self._tick()
            self._produce()

    def _produce(self) -> None:
        for topic, size in self._sizes.items():
            for id in range(size):
                produced = self._tally[Partition(topic, id)].produced
                value = f"order {len(produced)} of {topic}[{id}]".encode()
                self._cluster.produce(topic, id, value)
                produced.append(value)

    def _tick(self) -> None:
        self.wakeup.sleep(_TICK)
        for reader in self._readers:
            if reader.done():
                reader.result()

    def _read(self, worker: Worker[Any], index: int) -> None:
        for batch in worker:
            counts = self._tally[batch.partition]
            if not counts.readers:
                name = str(batch.partition).removeprefix(self._cluster.prefix)
                self._narrate(f"  worker {index} picks up {name}")
            counts.note_read(index, [record.value() for record in batch])
