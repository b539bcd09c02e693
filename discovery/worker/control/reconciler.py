"""Making what a worker reads equal to what it should read."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from typing import Generic

from discovery import ownership
from discovery.model.partition import Partition
from discovery.model.record import R
from discovery.worker.control.acquirer import Acquirer
from discovery.worker.control.context import Context
from discovery.worker.control.states import ACTIVE, UNCLAIMED, PartitionState

_RELEASE_POLL = 0.02


class Reconciler(Generic[R]):
    """Owns the partitions known to exist, the shards held and the pins. On the control thread.

    It compares `ownership.desired` with the assignment, and acquires or releases the difference.
    """

    def __init__(
        self, context: Context[R], acquirer: Acquirer[R], request_commit: Callable[[], None]
    ) -> None:
        self.known: dict[str, list[Partition]] = {}
        """By topic, whichever shard they belong to."""
        self._shards: Collection[int] = {context.config.shard.index}
        self._pins: Mapping[Partition, int] = {}
        self._context, self._assignment = context, context.assignment
        self._acquirer, self._request_commit = acquirer, request_commit
        self._wanted_since = 0.0
        self.acquiring = context.scheduler.add(self.acquire)
        self.releasing = context.scheduler.add(self._release)

    def known_partitions(self) -> list[Partition]:
        return list(chain.from_iterable(self.known.values()))

    def set_partitions(self, partitions: Mapping[str, list[Partition]]) -> None:
        """These are now all the partitions of their topics."""
        for topic, listed in partitions.items():
            self.known[topic] = listed
            if not listed:
                del self.known[topic]
        self._reconcile(list(chain.from_iterable(partitions.values())))

    def set_shards(self, shards: Collection[int], pins: Mapping[Partition, int]) -> None:
        self._shards, self._pins = shards, pins
        self._reconcile(self.known_partitions())

    async def acquire(self) -> float:
        now = self._context.clock()
        if await self._acquirer.acquire():
            self._request_commit()
        if not self._assignment.in_state(*UNCLAIMED):
            return math.inf
        # A new partition's leader is ready within moments, while a rival may take minutes.
        longest = self._context.config.tuning.commit_interval
        return min(max(0.01, (now - self._wanted_since) / 2), longest)

    async def _release(self) -> float:
        assignment, tuning = self._assignment, self._context.config.tuning
        for owned in assignment.in_state(PartitionState.FINISHING):
            if owned.queue.is_drained or self._context.clock() - owned.since >= tuning.stop_grace:
                assignment.move(owned, PartitionState.RELEASING)
                self._request_commit()
        self._forget_revoked(
            owned.partition
            for owned in assignment.in_state(PartitionState.REVOKED)
            if owned.revocation and owned.revocation.is_delivered and owned.queue.is_drained
        )
        assignment.forget_drained()
        is_under_way = assignment.in_state(PartitionState.FINISHING, PartitionState.RELEASING)
        return _RELEASE_POLL if is_under_way else tuning.commit_interval

    def _forget_revoked(self, partitions: Iterable[Partition]) -> None:
        if partitions := list(partitions):
            self._assignment.forget(partitions)
            self._reconcile(partitions)

    def _reconcile(self, partitions: list[Partition]) -> None:
        context, assignment, config = self._context, self._assignment, self._context.config
        desired = ownership.desired(
            partitions, self._shards, self._pins, config.shard.count, config.rule
        )
        if news := [partition for partition in desired if partition not in assignment.owned]:
            for partition in news:
                assignment.add(partition)
            self._wanted_since = context.clock()
            context.scheduler.request(self.acquiring)
        wanted = set(desired)
        surplus = [o for p in partitions if p not in wanted and (o := assignment.owned.get(p))]
        assignment.forget([owned.partition for owned in surplus if owned.state in UNCLAIMED])
        if active := [owned for owned in surplus if owned.state in ACTIVE]:
            assignment.begin_release(active)
            context.scheduler.request(self.releasing)
