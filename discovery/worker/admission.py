"""Taking partitions: wait for rivals, pick the start, open the lane."""

from collections import defaultdict
from typing import Generic

from discovery.channel import Lane
from discovery.model.claim import Commit, Owner
from discovery.model.errors import TransientError
from discovery.model.events import RecordsSkipped, WaitingForOwner
from discovery.model.partition import Partition
from discovery.model.record import R
from discovery.source import Offsets
from discovery.worker.assignment import Assignment, Holding
from discovery.worker.claims import Sighting, generation_above, rival_for
from discovery.worker.committer import Committer
from discovery.worker.starts import Starts


class Admission(Generic[R]):
    def __init__(
        self, assignment: Assignment[R], committer: Committer[R], starts: Starts, offsets: Offsets
    ) -> None:
        self.ends: dict[Partition, int] = {}
        """Where each partition stops, in a bounded read."""
        self._assignment = assignment
        self._committer = committer
        self._starts = starts
        self._offsets = offsets
        self._sightings: dict[Partition, Sighting] = {}
        self._awaited: set[str] = set()
        self._generation = 0

    def admit(self, now: float) -> bool:
        """Take those wanted partitions that can be taken now, and say whether there were any."""
        assignment = self._assignment
        present = (p for p in assignment.wanted if p.topic not in assignment.missing)
        wanted = [partition for partition in present if not self._starts.is_draining(partition)]
        if not wanted:
            return False
        try:
            # The held ones too: a worker that is already fenced must not take from its successor.
            found = self._committer.read_claims([*assignment.held, *wanted])
        except TransientError:
            self._sightings.clear()  # An outage silences a living rival too.
            raise
        free = self._unclaimed({p: found[p] for p in wanted if p in found}, now)
        offsets = self._start_offsets(free, now)
        if not offsets:
            return False
        # One rising generation for all, so that two rivals cannot each win some and both stop.
        self._generation = max(self._generation, *(generation_above(free[p]) for p in offsets))
        holdings = [
            Holding(Lane[R](p, offset, self.ends.get(p)), self._generation, free[p], saved=offset)
            for p, offset in offsets.items()
        ]
        self._doubt_starts_past_the_end([holding.lane for holding in holdings])
        for partition in offsets:
            self._starts.note_taken(partition)
        assignment.take(holdings)
        self._committer.renew_claims_next()
        return True

    def _unclaimed(
        self, commits: dict[Partition, Commit | None], now: float
    ) -> dict[Partition, Commit | None]:
        self._sightings = {
            partition: self._sightings.get(partition, Sighting(commit, now)).again(commit, now)
            for partition, commit in commits.items()
        }
        free, rivals = {}, defaultdict[Owner, list[Partition]](list)
        for partition, sighting in self._sightings.items():
            if rival := rival_for(partition, self._committer.me, sighting, now):
                rivals[rival].append(partition)
            else:
                free[partition] = sighting.commit
        for rival, partitions in rivals.items():
            if rival.instance not in self._awaited:
                self._assignment.report(
                    WaitingForOwner(
                        tuple(sorted(partitions)), rival.instance, rival.shard, rival.rule
                    )
                )
        self._awaited = {rival.instance for rival in rivals}
        return free

    def _start_offsets(
        self, commits: dict[Partition, Commit | None], now: float
    ) -> dict[Partition, int]:
        chosen = {p: self._starts.choose(p, commit) for p, commit in commits.items()}
        fresh = [partition for partition, offset in chosen.items() if offset is None]
        earliest = self._offsets.earliest(fresh) if fresh else {}
        self._assignment.note_answers(fresh, earliest, now)
        if expired := sorted((p, offset) for p, offset in earliest.items() if offset):
            skipped = tuple((partition, range(offset)) for partition, offset in expired)
            self._assignment.report(RecordsSkipped(skipped, "they had already expired"))
        return {p: offset for p, offset in chosen.items() if offset is not None} | earliest

    def _doubt_starts_past_the_end(self, lanes: list[Lane[R]]) -> None:
        """A bounded lane that starts at its end never fetches, so no reader would object."""
        if ended := {lane.partition: lane.next_offset for lane in lanes if lane.at_end}:
            cut_back = self._offsets.cut_back(ended)
            for lane in lanes:
                lane.stuck = lane.partition in cut_back
