"""Who yields: the decisions about claims, as pure functions.

The store has no compare-and-set, so two workers can overlap for a few commits. That repeats
records, but never loses one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from discovery.model.claim import Claim, Commit, Owner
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
    voucher: Claim | None = None
    """The claim last noted on its liveness partition."""
    vouched_at: float | None = None
    """When that was first seen. None while that partition cannot be read."""

    def again(self, commit: Commit | None, now: float) -> "ObservedClaim":
        return self if commit == self.commit else ObservedClaim(commit, now, has_changed=True)

    def beside(self, claims: Mapping[Partition, Claim | None], now: float) -> "ObservedClaim":
        """Take in what the liveness partitions hold. `claims` lacks those that are unreadable."""
        claim = self.commit and self.commit.claim
        if not claim or not (partition := claim.liveness_partition):
            return self
        if partition not in claims:
            return replace(self, vouched_at=None)
        found = claims[partition]
        if self.vouched_at is None:
            return replace(self, voucher=found, vouched_at=now)
        if found and found != self.voucher and found.vouches_for(claim):
            return replace(self, voucher=found, vouched_at=now, has_changed=True)
        return self


def liveness_partitions(commits: Iterable[Commit | None]) -> set[Partition]:
    """Where the owners of these commits show that they are alive."""
    claims = filter(None, (commit.claim for commit in commits if commit))
    return {partition for claim in claims if (partition := claim.liveness_partition)}


def rival_for(
    partition: Partition, cluster_id: str | None, me: Owner, observed: ObservedClaim, now: float
) -> Owner | None:
    """The worker to wait for before taking `partition`, if any."""
    claim = observed.commit and observed.commit.claim
    if not claim or not claim.owner or not claim.is_about(partition, cluster_id):
        return None
    unvouched_for = None if observed.vouched_at is None else now - observed.vouched_at
    is_live = claim.is_live(now - observed.since, unvouched_for)
    return claim.owner if is_live and not claim.owner.has_the_job_of(me) else None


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
