"""A group's workers as their claims show them: who is alive, and how they are set up."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from discovery.model.claim import Claim, Commit, Owner
from discovery.model.errors import ConfigError
from discovery.model.partition import Partition
from discovery.model.topics import Topics


class Layout(NamedTuple):
    """What the workers of a group must agree on."""

    shards: int
    rule: str
    subscription: str


def layout_of(owner: Owner) -> Layout:
    return Layout(owner.shard.count, owner.rule, owner.subscription)


class Heartbeat(NamedTuple):
    """What one claim says of its worker."""

    owner: Owner
    state: Literal["live", "dead", "stopped", "failed"]
    age: float
    claim: Claim


def live_owners(commits: Iterable[Commit | None], now: float | None = None) -> list[Owner]:
    """For each index, the worker that claimed last, if it is alive at the epoch time `now`.

    Workers never compare their clocks, so they leave `now` out, and no claim is too old.
    """
    claims = [claim for commit in commits if commit and (claim := commit.claim)]
    claims.sort(key=lambda claim: (claim.time, claim.released))
    latest = {claim.owner.shard.index: claim for claim in claims if claim.owner}
    # Whoever may not read a worker's liveness partition sees only its rarer renewals.
    in_sight = {c.owner.instance for c in claims if c.owner and not c.liveness_partition}
    return [
        c.owner
        for _, c in sorted(latest.items())
        if c.owner and c.is_live_at(now or c.time, c.time if c.owner.instance in in_sight else None)
    ]


class Members:
    """What a group's commits say at the epoch time `now`. It never changes once it is made.

    `topics` stands in for a subscription that is too long for a claim. `unreadable` are the
    liveness partitions whose commits could not be read.
    """

    def __init__(
        self,
        commits: Mapping[Partition, Commit],
        now: float,
        topics: Topics | None = None,
        cluster_id: str | None = None,
        unreadable: Collection[Partition] = (),
    ) -> None:
        self._commits, self._given, self._cluster_id = commits, topics, cluster_id
        claims = [
            (partition, claim, claim.owner)
            for partition, commit in commits.items()
            if (claim := commit.claim) and claim.owner and not claim.is_mirrored_to(cluster_id)
        ]
        newest = {o.instance: c for _, c, o in sorted(claims, key=lambda each: each[1].time)}
        self.heartbeats = {
            p: _heartbeat(claim, owner, now, _vouched_at(claim, newest[owner.instance], unreadable))
            for p, claim, owner in claims
        }
        newest_last = sorted(self.heartbeats.values(), key=lambda beat: -beat.age)
        self.latest = {beat.owner.instance: beat for beat in newest_last}
        """Each worker's latest heartbeat, by instance."""
        self.live = [beat.owner for beat in self.latest.values() if beat.state == "live"]
        owners = self.live or [beat.owner for beat in newest_last[-1:]]
        votes = Counter(map(layout_of, owners))
        self.layout = max(votes, key=lambda layout: (votes[layout], layout), default=None)
        """That of most live workers, or else that of the last one heard of."""
        by_fingerprint = {owner.subscription: owner for owner in owners}
        self.subscriptions = {f: self._topics_of(owner) for f, owner in by_fingerprint.items()}
        """By fingerprint, with None for one that was too long for a claim."""
        self.topics = topics or (self.layout and self.subscriptions[self.layout.subscription])
        """The subscription that goes with `layout`, if it is known."""
        self._claimed = set[str]().union(*map(self._claimed_under, self.subscriptions))

    def committed_offset(self, partition: Partition) -> int | None:
        commit = self._commits.get(partition)
        return commit.offset_for(partition, self._cluster_id) if commit else None

    def covers(self, topic: str) -> bool:
        """Whether the group should read `topic`. It may have offsets for topics that it dropped."""
        if self._given:
            return topic in self._given
        known = filter(None, self.subscriptions.values())
        return topic in self._claimed or any(topic in topics for topics in known)

    def _claimed_under(self, fingerprint: str) -> set[str]:
        return {p.topic for p, b in self.heartbeats.items() if b.owner.subscription == fingerprint}

    def _topics_of(self, owner: Owner) -> Topics | None:
        with suppress(ConfigError):
            if owner.pattern:
                return Topics.matching(owner.pattern, owner.exclude)
            committed = {partition.topic for partition in self._commits}
            for names in (owner.names, self._claimed_under(owner.subscription), committed):
                if names and (topics := Topics.named(*names)).fingerprint == owner.subscription:
                    return topics
        return None


def _vouched_at(claim: Claim, newest: Claim, unreadable: Collection[Partition]) -> float | None:
    """When the worker whose latest claim is `newest` last showed that `claim` holds."""
    if claim.liveness_partition in unreadable:
        return None
    if not newest.liveness:
        return claim.time
    return newest.time if newest.vouches_for(claim) else min(newest.time, newest.liveness.epoch)


def _heartbeat(claim: Claim, owner: Owner, now: float, vouched_at: float | None) -> Heartbeat:
    age = max(0.0, now - claim.time)
    if claim.error:
        return Heartbeat(owner, "failed", age, claim)
    if claim.is_live_at(now, vouched_at):
        return Heartbeat(owner, "live", age, claim)
    return Heartbeat(owner, "stopped" if claim.released else "dead", age, claim)
