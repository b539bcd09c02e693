"""Tenants arrive while three workers, who are told nothing, read their topics."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import Any

from discovery import Partition, Shard, Topics, Worker, ownership
from discovery.cli.demo.stage import Stage
from discovery.cli.demo.tally import Tally
from discovery.runtime.waiting import Wakeup, in_background

WORKERS = 3

# A tenant and its number of partitions. One that comes again grows.
_ACTS = [("alder", 3), ("birch", 1), ("cedar", 2), ("birch", 4), ("elm", 1), ("fir", 2)]
_ACT_SECONDS = 1.2
_TICK = 0.1
_CATCH_UP_SECONDS = 5.0


class Play:
    def __init__(self, stage: Stage, tally: Tally, narrate: Callable[[str], None]) -> None:
        self.wakeup = Wakeup()
        self._stage, self._tally, self._narrate = stage, tally, narrate
        self._sizes: dict[str, int] = {}
        self._readers: list[Future[None]] = []

    def run(self) -> None:
        """Raises `WakeupError` if woken, and whatever stops a worker."""
        topics = Topics.matching(f"{self._stage.prefix}tenant-.*")
        with ExitStack() as stack:
            for index in range(WORKERS):
                shard = Shard(index, WORKERS)
                worker = Worker(self._stage.source, topics, shard, rule=ownership.spread)
                stack.enter_context(worker)
                self._readers.append(in_background(partial(self._read, worker, index)))
            for tenant, partitions in _ACTS:
                self._act(f"tenant-{tenant}", partitions)
            self._stage.flush()
            deadline = time.monotonic() + _CATCH_UP_SECONDS
            while self._tally.wrong() and time.monotonic() < deadline:
                self._tick()

    def _act(self, name: str, partitions: int) -> None:
        topic, deadline = self._stage.prefix + name, time.monotonic() + _ACT_SECONDS
        if topic not in self._sizes:
            size = self._sizes[topic] = self._stage.create(topic, partitions)
            self._narrate(f"{name} is created with {size} partition{'s' * (size > 1)}")
        elif self._stage.can_grow:
            self._stage.grow(topic, partitions)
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
                self._stage.produce(topic, id, value)
                produced.append(value)

    def _tick(self) -> None:
        self.wakeup.sleep(_TICK)
        for reader in self._readers:
            if reader.done():
                reader.result()

    def _read(self, worker: Worker[Any], index: int) -> None:
        for batch in worker:
            account = self._tally[batch.partition]
            if not account.readers:
                name = str(batch.partition).removeprefix(self._stage.prefix)
                self._narrate(f"  worker {index} picks up {name}")
            account.note_read(index, [record.value() for record in batch])
