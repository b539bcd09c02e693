"""What a group's claims say about how its workers are set up."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from discovery import Commit, ConfigError, Partition, Topics
from discovery.model.claim import Claim, Owner

_CLOCK_SLACK = 2.0  # A claim is stamped by its worker's clock, and judged by this host's.


class Layout(NamedTuple):
    """What the workers of a group must agree on."""

    shards: int
    rule: str
    subscription: str


def layout_of(owner: Owner) -> Layout:
    return Layout(owner.shard.count, owner.rule, owner.subscription)


@dataclass(frozen=True, slots=True)
class Sign:
    """A sign of life: one claim by a worker."""

    owner: Owner
    state: Literal["live", "dead", "stopped", "failed"]
    age: float
    error: str | None = None


class Claims:
    """`now` is in epoch seconds. `topics` stands in for the subscription, which may be unknown."""

    def __init__(
        self,
        commits: Mapping[Partition, Commit],
        now: float,
        topics: Topics | None = None,
        cluster_id: str | None = None,
    ) -> None:
        self.commits, self._cluster_id = commits, cluster_id
        self.claims = {
            partition: claim
            for partition, commit in commits.items()
            if (claim := commit.claim) and not claim.is_mirrored_to(cluster_id)
        }
        self.signs = {p: _sign(c, c.owner, now) for p, c in self.claims.items() if c.owner}
        newest_last = sorted(self.signs.values(), key=lambda sign: -sign.age)
        self.workers = {sign.owner.instance: sign for sign in newest_last}
        """Each worker's latest sign."""
        self.live = [sign.owner for sign in self.workers.values() if sign.state == "live"]
        self.layout: Layout | None = None
        """That of most live workers, or else that of the last one heard of."""
        owners = self.live or [sign.owner for sign in newest_last[-1:]]
        if votes := Counter(map(layout_of, owners)):
            self.layout = max(votes, key=lambda layout: (votes[layout], layout))
        by_fingerprint = {owner.subscription: owner for owner in owners}
        self.subscriptions = {f: self._topics_of(owner) for f, owner in by_fingerprint.items()}
        """By fingerprint, with None for one that was too long for a claim."""
        self._given = topics
        self._claimed = {
            partition.topic
            for partition, sign in self.signs.items()
            if sign.owner.subscription in self.subscriptions
        }

    @property
    def topics(self) -> Topics | None:
        """The subscription that goes with `layout`, if it is known."""
        return self._given or (
            self.subscriptions[self.layout.subscription] if self.layout else None
        )

    def committed_offset(self, partition: Partition) -> int | None:
        commit = self.commits.get(partition)
        return commit.offset_for(partition, self._cluster_id) if commit else None

    def covers(self, topic: str) -> bool:
        """Whether the group should read `topic`. It may have offsets for topics that it dropped."""
        if self._given:
            return topic in self._given
        known = filter(None, self.subscriptions.values())
        return topic in self._claimed or any(topic in topics for topics in known)

    def _topics_of(self, owner: Owner) -> Topics | None:
        with suppress(ConfigError):
            if owner.pattern:
                return Topics.matching(owner.pattern, owner.exclude)
            same = [p for p, s in self.signs.items() if s.owner.subscription == owner.subscription]
            for names in (owner.names, {p.topic for p in same}, {p.topic for p in self.commits}):
                if names and (topics := Topics.named(*names)).fingerprint == owner.subscription:
                    return topics
        return None


def _sign(claim: Claim, owner: Owner, now: float) -> Sign:
    age = max(0.0, now - claim.time)
    if claim.error:
        return Sign(owner, "failed", age, claim.error)
    if claim.released:
        return Sign(owner, "stopped", age)
    return Sign(owner, "dead" if claim.is_overdue(age - _CLOCK_SLACK) else "live", age)
