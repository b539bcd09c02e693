"""Who yields: the decisions about claims, as pure functions.

The store has no compare-and-set, so two workers can overlap for a few commits. That repeats
records, but never loses one.
"""

from dataclasses import dataclass
from enum import Enum, auto

from discovery.model.claim import Commit, Owner
from discovery.model.partition import Partition

MISSED_HEARTBEATS = 3


class Verdict(Enum):
    KEEP = auto()
    FENCED = auto()
    RESET = auto()


@dataclass(frozen=True, slots=True)
class Sighting:
    """A commit, and since when this worker has seen it unchanged, by its own clock."""

    commit: Commit | None
    since: float

    def again(self, commit: Commit | None, now: float) -> "Sighting":
        return self if commit == self.commit else Sighting(commit, now)


def rival_for(partition: Partition, me: Owner, sighting: Sighting, now: float) -> Owner | None:
    """The worker to wait for before taking `partition`, if any."""
    claim = sighting.commit and sighting.commit.claim
    if not claim or not claim.owner or claim.released or partition.is_other_than(claim.topic_id):
        return None
    rival = claim.owner
    if (rival.shard, rival.rule) == (me.shard, me.rule):
        return None  # A restart.
    return rival if now - sighting.since < MISSED_HEARTBEATS * rival.heartbeat else None


def generation_above(commit: Commit | None) -> int:
    claim = commit and commit.claim
    return claim.generation + 1 if claim else 1


def judge(
    partition: Partition, me: Owner, generation: int, expected: Commit | None, found: Commit | None
) -> Verdict:
    """What it means to find `found` on a partition held with `generation`.

    `expected` is the commit last known to be stored: this worker's, or the one it started from.
    """
    if found is None or found == expected:
        return Verdict.KEEP
    claim = found.claim
    if claim is None:
        return Verdict.RESET
    if claim.owner is None or partition.is_other_than(claim.topic_id):
        return Verdict.KEEP
    outranked = (claim.generation, claim.owner.instance) > (generation, me.instance)
    return Verdict.FENCED if outranked and claim.owner.instance != me.instance else Verdict.KEEP
