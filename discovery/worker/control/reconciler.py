"""Taking partitions: wait for rivals, pick the start, open the lane."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Generic

from discovery.channel import PartitionQueue
from discovery.group.claims import ObservedClaim, generation_above, last_claimed_by, rival_for
from discovery.model.claim import Commit, Owner
from discovery.model.errors import ConfigError, TransientError
from discovery.model.events import CommitsDiscarded, RecordsSkipped, WaitingForOwner
from discovery.model.partition import Partition, name_some
from discovery.model.record import R
from discovery.source import Connection
from discovery.worker.control.assignment import Assignment, OwnedPartition
from discovery.worker.control.committer import Committer
from discovery.worker.control.start_offsets import StartOffsets


class Reconciler(Generic[R]):
    def __init__(
        self,
        connection: Connection[R],
        assignment: Assignment[R],
        committer: Committer[R],
        starts: StartOffsets,
        *,
        bounded: bool,
    ) -> None:
        self.ends: dict[Partition, int] = {}
        """Where each partition stops, in a bounded read."""
        self.disputed: Mapping[Partition, Owner] = {}
        """The wanted partitions that wait for another worker."""
        self._connection = connection
        self._assignment = assignment
        self._committer = committer
        self._starts = starts
        self._offsets = connection.offsets
        self._bounded = bounded
        self._sightings: dict[Partition, ObservedClaim] = {}
        self._generation = 0
        self._has_taken_over = not (connection.store and connection.store.is_transactional)
        self._forerunners: list[Partition] | None = None  # Where this index was last claimed.

    def admit(self, now: float) -> bool:
        """Take those wanted partitions that can be taken now, and say whether there were any."""
        assignment = self._assignment
        present = (p for p in assignment.wanted if p.topic not in assignment.missing)
        wanted = [partition for partition in present if not self._starts.is_draining(partition)]
        if not (self._has_taken_over or self._take_over(wanted, now)) or not wanted:
            return False
        found, rivals = self._read(wanted, now)
        self._wait_for(rivals)
        free = {p: found[p] for p in wanted if p in found and p not in rivals}
        starts = self._start_offsets(free)
        assignment.note_answers([p for p in wanted if p not in rivals], starts, now)
        if not starts:
            return False
        # One rising generation for all, so that two rivals cannot each win some and both stop.
        self._generation = max(self._generation, *(generation_above(free[p]) for p in starts))
        holdings = [self._holding(p, offset, free[p]) for p, offset in starts.items()]
        self._doubt_starts_past_the_end([holding.lane for holding in holdings])
        self._report_discarded({p: free[p] for p in sorted(starts)})
        for partition in starts:
            self._starts.note_taken(partition)
        assignment.take(holdings)
        self._committer.renew_claims_next()
        return True

    def _take_over(self, wanted: list[Partition], now: float) -> bool:
        """Take this index's transactional id, unless that would stop a worker with another job."""
        store, index = self._connection.store, self._committer.me.shard.index
        assert store is not None
        if self._forerunners is None:
            last = last_claimed_by(index, store.cluster_id, store.read_all())
            self._forerunners = [last] if last else []
        _, rivals = self._read([*wanted, *self._forerunners], now)
        if holder := next((r for r in rivals.values() if r.shard.index == index), None):
            self._wait_for(dict.fromkeys(wanted, holder))
            return False
        store.take_over()
        self._has_taken_over = True
        return True

    def _read(
        self, partitions: list[Partition], now: float
    ) -> tuple[dict[Partition, Commit | None], dict[Partition, Owner]]:
        """The commits of `partitions`, and the workers to wait for."""
        partitions = list(dict.fromkeys(partitions))
        try:
            # The held ones too: a worker that is already fenced must not take from its successor.
            found = self._committer.read_claims([*self._assignment.held, *partitions])
        except TransientError:
            self._sightings.clear()  # An outage silences a living rival too.
            raise
        self._sightings = {
            p: self._sightings.get(p, ObservedClaim(found[p], now)).again(found[p], now)
            for p in partitions
            if p in found
        }
        rivals = {
            p: rival
            for p, sighting in self._sightings.items()
            if (
                rival := rival_for(
                    p, self._connection.cluster_id, self._committer.me, sighting, now
                )
            )
        }
        if self._bounded:
            self._refuse_beside_another_job(rivals)
        return found, rivals

    def _refuse_beside_another_job(self, rivals: dict[Partition, Owner]) -> None:
        """A bounded read cannot wait for workers that may never stop."""
        mine = self._committer.me.subscription
        others = {p: rival for p, rival in rivals.items() if rival.subscription != mine}
        if alive := [p for p in others if self._sightings[p].has_changed]:
            raise ConfigError(
                f"{others[alive[0]]} of this group reads {name_some(alive)} under another "
                "subscription: use another group, or none, or stop that worker first"
            )
        if others:
            raise TransientError(
                f"{name_some(others)} may still be read under another subscription: "
                "use another group, or none"
            )

    def _wait_for(self, rivals: dict[Partition, Owner]) -> None:
        known = {rival.instance for rival in self.disputed.values()}
        news = defaultdict[Owner, list[Partition]](list)
        for partition, rival in sorted(rivals.items()):
            if rival.instance not in known:
                news[rival].append(partition)
        for rival, partitions in news.items():
            event = WaitingForOwner(tuple(partitions), rival.instance, rival.shard, rival.rule)
            self._assignment.report(event)
        self.disputed = rivals

    def _start_offsets(self, commits: dict[Partition, Commit | None]) -> dict[Partition, int]:
        cluster_id = self._connection.cluster_id
        chosen = {p: self._starts.choose(p, commit, cluster_id) for p, commit in commits.items()}
        fresh = [partition for partition, offset in chosen.items() if offset is None]
        earliest = self._offsets.earliest(fresh) if fresh else {}
        if expired := sorted((p, offset) for p, offset in earliest.items() if offset):
            skipped = tuple((partition, range(offset)) for partition, offset in expired)
            self._assignment.report(RecordsSkipped(skipped, "they had already expired"))
        return {p: offset for p, offset in chosen.items() if offset is not None} | earliest

    def _holding(
        self, partition: Partition, offset: int, commit: Commit | None
    ) -> OwnedPartition[R]:
        lane = PartitionQueue[R](partition, offset, self.ends.get(partition))
        # Also for an offset of the user's own: up to the commit, the log must be as it was read.
        lane.epoch = commit.epoch_for(partition, self._connection.cluster_id) if commit else None
        return OwnedPartition(lane, self._generation, commit, saved=offset)

    def _report_discarded(self, commits: dict[Partition, Commit | None]) -> None:
        discarded = {
            p: commit.offset
            for p, commit in commits.items()
            if commit and commit.offset_for(p, self._connection.cluster_id) is None
            if self._starts.relies_on_commit(p)
        }
        if discarded:
            self._assignment.report(CommitsDiscarded(tuple(discarded), tuple(discarded.values())))

    def _doubt_starts_past_the_end(self, lanes: list[PartitionQueue[R]]) -> None:
        """A bounded lane that starts at its end never fetches, so no reader would object."""
        if ended := {lane.partition: lane.next_offset for lane in lanes if lane.at_end}:
            cut_back = self._offsets.cut_back(ended)
            for lane in lanes:
                lane.stuck = lane.partition in cut_back
