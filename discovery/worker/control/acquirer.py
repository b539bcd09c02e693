"""Acquiring partitions: wait for their last owner, find the start offset, open the queue."""

from collections import defaultdict
from typing import Generic

from discovery.channel import PartitionQueue
from discovery.group.claims import (
    ObservedClaim,
    generation_above,
    last_claimed_by,
    liveness_partitions,
    rival_for,
)
from discovery.model.claim import Commit, Owner
from discovery.model.errors import ConfigError, TransientError
from discovery.model.events import CommitsDiscarded, RecordsSkipped, WaitingForOwner
from discovery.model.partition import Partition, name_some
from discovery.model.record import R
from discovery.worker.control.assignment import OwnedPartition
from discovery.worker.control.claim_keeper import ClaimKeeper
from discovery.worker.control.context import Context
from discovery.worker.control.start_offsets import StartOffsets
from discovery.worker.control.states import CLAIMED, UNCLAIMED, PartitionState


class Acquirer(Generic[R]):
    """Owns the generation of this worker's claims, and what it has seen of other workers' claims.

    On the control thread.
    """

    def __init__(
        self, context: Context[R], claims: ClaimKeeper[R], starts: StartOffsets[R]
    ) -> None:
        store = context.connection.store
        self._context, self._assignment = context, context.assignment
        self._connection, self._claims, self._starts = context.connection, claims, starts
        self._observed: dict[Partition, ObservedClaim] = {}
        self._generation = 0
        self._has_taken_over = not (store and store.is_transactional)
        self._last_claimed: list[Partition] | None = None  # By a worker with this index.

    async def acquire(self) -> bool:
        """Claim the partitions that can be claimed now, and say whether there were any."""
        context, assignment = self._context, self._assignment
        wanted = {
            owned.partition: owned
            for owned in assignment.in_state(*UNCLAIMED)
            if owned.partition.topic not in assignment.missing
            and not self._starts.is_draining(owned.partition)
        }
        if not (self._has_taken_over or self._take_over(wanted)) or not wanted:
            return False
        found, rivals = self._read(list(wanted))
        self._wait_for(wanted, rivals)
        free = {p: found[p] for p in wanted if p in found and p not in rivals}
        starts, expired = await self._starts.find(free)
        cut_back = await self._starts.find_cut_back(starts)
        for partition in wanted.keys() - rivals.keys():
            wanted[partition].note_lookup(partition in starts, context.clock())
        if not (ready := [wanted[p] for p in sorted(starts) if assignment.is_current(wanted[p])]):
            return False
        self._report_passed_over({o.partition: free[o.partition] for o in ready}, expired)
        # One rising generation for all, so that two rivals cannot each win some and both stop.
        self._generation = max(self._generation, *(generation_above(free[p]) for p in starts))
        for owned in ready:
            self._prepare(owned, starts[owned.partition], free[owned.partition])
            # A bounded read that starts at its end never fetches, so no reader would object.
            owned.queue.is_out_of_range = owned.partition in cut_back
        assignment.start_reading(ready)
        self._claims.renew_next()
        return True

    def _prepare(self, owned: OwnedPartition[R], offset: int, commit: Commit | None) -> None:
        partition, end = owned.partition, self._starts.ends.get(owned.partition)
        owned.queue = PartitionQueue(self._context.channel, partition, offset, end)
        # Also for an offset of the user's own: up to the commit, the log must be as it was read.
        owned.queue.epoch = (
            commit.epoch_for(partition, self._connection.cluster_id) if commit else None
        )
        owned.generation, owned.stored, owned.saved = self._generation, commit, offset
        self._starts.note_acquired(partition)
        self._claims.schedule.forget(partition)

    def _take_over(self, wanted: dict[Partition, OwnedPartition[R]]) -> bool:
        """Take this index's transactional id, unless that would stop a worker with another job."""
        store, index = self._connection.store, self._claims.me.shard.index
        assert store is not None
        if self._last_claimed is None:
            last = last_claimed_by(index, store.cluster_id, store.read_all())
            self._last_claimed = [last] if last else []
        _, rivals = self._read(list(dict.fromkeys([*wanted, *self._last_claimed])))
        if holder := next((r for r in rivals.values() if r.shard.index == index), None):
            self._wait_for(wanted, dict.fromkeys(wanted, holder))
            return False
        store.take_over()
        self._has_taken_over = True
        return True

    def _read(
        self, partitions: list[Partition]
    ) -> tuple[dict[Partition, Commit | None], dict[Partition, Owner]]:
        """The commits of `partitions`, and the workers to wait for."""
        now, me, cluster_id = self._context.clock(), self._claims.me, self._connection.cluster_id
        claimed = [owned.partition for owned in self._assignment.in_state(*CLAIMED)]
        try:
            # The claimed ones too: a fenced worker must not take from its successor.
            found = self._claims.read(list(dict.fromkeys([*claimed, *partitions])))
            elsewhere = liveness_partitions(map(found.get, partitions))
            found |= self._claims.read(elsewhere - found.keys())
        except TransientError:
            self._observed.clear()  # An outage silences a living rival too.
            raise
        vouchers = {p: c.claim if c else None for p, c in found.items() if p in elsewhere}
        self._observed = {
            p: self._observed.get(p, ObservedClaim(found[p], now))
            .again(found[p], now)
            .beside(vouchers, now)
            for p in partitions
            if p in found
        }
        rivals = {
            partition: rival
            for partition, observed in self._observed.items()
            if (rival := rival_for(partition, cluster_id, me, observed, now))
        }
        if self._context.config.end:
            self._refuse_beside_another_job(rivals)
        return found, rivals

    def _refuse_beside_another_job(self, rivals: dict[Partition, Owner]) -> None:
        """A bounded read cannot wait for workers that may never stop."""
        mine = self._claims.me.subscription
        others = {p: rival for p, rival in rivals.items() if rival.subscription != mine}
        if alive := [p for p in others if self._observed[p].has_changed]:
            raise ConfigError(
                f"{others[alive[0]]} of this group reads {name_some(alive)} under another "
                "subscription: use another group, or none, or stop that worker first"
            )
        if others:
            raise TransientError(
                f"{name_some(others)} may still be read under another subscription: "
                "use another group, or none"
            )

    def _wait_for(
        self, wanted: dict[Partition, OwnedPartition[R]], rivals: dict[Partition, Owner]
    ) -> None:
        known = {owned.rival.instance for owned in wanted.values() if owned.rival}
        news = defaultdict[str, list[Partition]](list)
        for partition in sorted(wanted):
            owned, rival = wanted[partition], rivals.get(partition)
            self._assignment.move(
                owned, PartitionState.WAITING_FOR_OWNER if rival else PartitionState.PENDING
            )
            owned.rival = rival
            if rival and rival.instance not in known:
                news[rival.instance].append(partition)
        for partitions in news.values():
            rival = rivals[partitions[0]]
            event = WaitingForOwner(tuple(partitions), rival.instance, rival.shard, rival.rule)
            self._context.channel.events.report(event)

    def _report_passed_over(
        self, commits: dict[Partition, Commit | None], expired: dict[Partition, int]
    ) -> None:
        report = self._context.channel.events.report
        if skipped := tuple((p, range(expired[p])) for p in commits if p in expired):
            report(RecordsSkipped(skipped, "they had already expired"))
        discarded = {
            p: commit.offset
            for p, commit in commits.items()
            if commit and commit.offset_for(p, self._connection.cluster_id) is None
            if self._starts.relies_on_commit(p)
        }
        if discarded:
            report(CommitsDiscarded(tuple(discarded), tuple(discarded.values())))
