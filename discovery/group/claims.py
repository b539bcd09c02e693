"""Who yields: the decisions about claims, as pure functions.

The store has no compare-and-set, so two workers can overlap for a few commits. That repeats
records, but never loses one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from discovery.model.claim import Commit, Owner
from discovery.model.partition import Partition


class Verdict(Enum):
    KEEP = auto()
    FENCED = auto()
    RESET = auto()


@dataclass(frozen=True, slots=True)
class ObservedClaim:
    """A commit, and since when this worker has seen it unchanged, by its own clock."""

    commit: Commit | None
    since: float
    has_changed: bool = False
    """Whether whoever makes it was seen to be alive."""

    def again(self, commit: Commit | None, now: float) -> "ObservedClaim":
        return self if commit == self.commit else ObservedClaim(commit, now, has_changed=True)


def rival_for(
    partition: Partition, cluster_id: str | None, me: Owner, observed: ObservedClaim, now: float
) -> Owner | None:
    """The worker to wait for before taking `partition`, if any."""
    claim = observed.commit and observed.commit.claim
    if not claim or not claim.owner or not claim.is_about(partition, cluster_id):
        return None
    is_rival = claim.is_live(now - observed.since) and not claim.owner.has_the_job_of(me)
    return claim.owner if is_rival else None


def last_claimed_by(
    index: int, cluster_id: str | None, commits: Mapping[Partition, Commit]
) -> Partition | None:
    """Where the latest worker with this index has left its latest claim."""
    times = {
        partition: claim.time
        for partition, commit in commits.items()
        if (claim := commit.claim) and claim.owner and not claim.is_mirrored_to(cluster_id)
        if claim.owner.shard.index == index
    }
    return max(times, key=times.__getitem__, default=None)


def generation_above(commit: Commit | None) -> int:
    claim = commit and commit.claim
    return claim.generation + 1 if claim else 1


def judge(
    partition: Partition,
    cluster_id: str | None,
    me: Owner,
    generation: int,
    expected: Commit | None,
    found: Commit | None,
) -> Verdict:
    """What it means to find `found` on a partition held with `generation`.

    `expected` is the commit last known to be stored: this worker's, or the one it started from.
    """
    if found is None or found == expected:
        return Verdict.KEEP
    claim = found.claim
    if claim is None:
        return Verdict.RESET
    if claim.owner is None or not claim.is_about(partition, cluster_id):
        return Verdict.KEEP
    outranked = (claim.generation, claim.owner.instance) > (generation, me.instance)
    return Verdict.FENCED if outranked and claim.owner.instance != me.instance else Verdict.KEEP
