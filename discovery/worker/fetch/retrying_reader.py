"""Calls to the source's reader, tried again until they succeed."""

import logging
import time
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Generic

from discovery.channel import PartitionQueue
from discovery.model.errors import TransientError
from discovery.model.partition import Partition, Unavailable, name_some
from discovery.model.record import R
from discovery.runtime.scheduler import Backoff
from discovery.runtime.waiting import Clock
from discovery.source import Fetched, OutOfRange, Reader

log = logging.getLogger("discovery")

Items = Iterable[Fetched[R] | OutOfRange | Unavailable]


class RetryingReader(Generic[R]):
    """Remembers each change of the assignment until the reader has accepted it.

    Only the fetch thread calls it; other threads may read why it fails.
    """

    def __init__(self, reader: Reader[R], clock: Clock) -> None:
        self.keeps_backlogs_apart = reader.keeps_backlogs_apart
        self.assigning = Backoff()
        self.reading = Backoff()
        self._reader = reader
        self._clock = clock
        self._to_assign: dict[Partition, PartitionQueue[R]] = {}
        self._to_unassign: set[Partition] = set()

    def assign(self, queues: Iterable[PartitionQueue[R]]) -> None:
        self._to_assign.update((queue.partition, queue) for queue in queues)
        self._apply()

    def unassign(self, partitions: Collection[Partition]) -> None:
        self._to_unassign.update(p for p in partitions if not self._to_assign.pop(p, None))
        self._apply()

    def read(self, limit: int, timeout: float, demand: float) -> Items[R]:
        return self._read(partial(self._reader.read, limit, timeout), timeout, demand)

    def read_caught_up(self, limit: int, demand: float) -> Items[R]:
        return self._read(partial(self._reader.read_caught_up, limit), 0, demand)

    def why_unassigned(self, partition: Partition) -> TransientError | None:
        return self.assigning.failure if partition in self._to_assign else None

    def _read(self, read: Callable[[], Items[R]], timeout: float, demand: float) -> Items[R]:
        self._apply()
        began = self._clock()
        if wait := self.reading.wait(began):
            time.sleep(min(wait, timeout))
            return
        try:
            self._reader.note_demand(demand)
            for item in read():
                if isinstance(item, Unavailable) or not self._is_pending(item.partition):
                    yield item
        except TransientError as failure:
            self.reading.note_failure(failure, began, self._clock())
        else:
            self.reading.note_success()

    def _is_pending(self, partition: Partition) -> bool:
        return partition in self._to_assign or partition in self._to_unassign

    def _apply(self) -> None:
        if not (self._to_assign or self._to_unassign):
            return
        pending, began = list(dict.fromkeys([*self._to_unassign, *self._to_assign])), self._clock()
        if self.assigning.wait(began):
            return
        # After a failure they go one by one, so that one partition cannot hold up the others.
        groups = [[partition] for partition in pending] if self.assigning.failure else [pending]
        failures = [failure for group in groups if (failure := self._try(group))]
        if not failures:
            self.assigning.note_success()
            return
        if not self.assigning.failure:
            log.warning("cannot read %s yet, and keeps trying: %s", name_some(pending), failures[0])
        self.assigning.note_failure(failures[0], began, self._clock())

    def _try(self, partitions: list[Partition]) -> TransientError | None:
        try:
            if leaving := [p for p in partitions if p in self._to_unassign]:
                self._reader.unassign(leaving)
                self._to_unassign.difference_update(leaving)
            if queues := [self._to_assign[p] for p in partitions if p in self._to_assign]:
                offsets = {queue.partition: queue.buffer.end for queue in queues}
                epochs = {
                    queue.partition: epoch
                    for queue in queues
                    if (epoch := queue.epoch_at(queue.buffer.end))
                }
                self._reader.assign_at_epochs(offsets, epochs)
                for partition in offsets:
                    del self._to_assign[partition]
        except TransientError as failure:
            return failure
        return None
