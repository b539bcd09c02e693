"""A commit, and the claim that workers store in its metadata.

Claims are stored data. A later version may add fields, but keeps these and their meaning.
"""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

from discovery.model.partition import LeaderEpoch, Partition
from discovery.model.shard import Shard

LONGEST_HEARTBEAT = 3600
_MISSED_HEARTBEATS = 3
_CLOCK_SLACK = 2.0
_MARK, _VERSION = "partition-discovery", 1
_LONGEST_NOTE = 200
_encode = json.JSONEncoder(separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class Owner:
    """The worker behind a claim."""

    instance: str
    shard: Shard
    rule: str
    subscription: str
    """The fingerprint of its topics."""
    heartbeat: float
    """It renews this claim at least this often, in seconds."""
    pattern: str | None = None
    exclude: str | None = None
    address: str | None = None
    """Where it listens for hints."""
    names: tuple[str, ...] = ()
    """Its named topics. Like the patterns, they are left out when long."""

    def __str__(self) -> str:
        return f"{self.instance!r} (shard {self.shard})"

    def has_the_job_of(self, other: "Owner") -> bool:
        """Whether one of the two is a restart of the other, or was started twice."""
        mine = self.shard, self.rule, self.subscription
        return mine == (other.shard, other.rule, other.subscription)


@dataclass(frozen=True, slots=True)
class Liveness:
    """How a worker with many partitions shows that it is alive: by one claim, for all of them."""

    interval: float
    """It renews that claim at least this often, in seconds."""
    epoch: int
    """That claim vouches only for those of the same epoch. It is the time when the epoch began."""
    partition: Partition | None = None
    """Where that claim is. None in that claim itself."""

    def encode(self) -> dict[str, object]:
        where = self.partition
        place = {"topic": where.topic, "partition": where.id} if where else {}
        return {"interval": self.interval, "epoch": self.epoch, **place}

    @classmethod
    def decode(cls, fields: Any) -> Self | None:
        try:
            interval, epoch = _number(fields["interval"]), int(_number(fields["epoch"]))
        except (TypeError, KeyError):
            return None
        if "topic" not in fields:
            return cls(interval, epoch)
        topic, id = _text_or_none(fields["topic"]), _count_or_none(fields.get("partition"))
        if not topic or not topic.isprintable() or id is None:  # The source will be asked for it.
            return None
        return cls(interval, epoch, Partition(topic, id))


@dataclass(frozen=True, slots=True)
class Claim:
    """Who committed an offset, and for which topic. One with no owner records a first start."""

    topic_id: str | None
    owner: Owner | None = None
    generation: int = 0
    time: float = 0.0
    """Epoch seconds by the owner's clock. Workers only ever ask whether it has changed."""
    released: bool = False
    cluster_id: str | None = None
    """Tells a claim that was mirrored from another cluster from one for a recreated topic."""
    unfinished: bool = False
    """The first start that wrote it has yet to record the other partitions."""
    leader_epoch: int | None = None
    """The last record before the offset was written in this epoch, or an earlier one."""
    gap: int = 0
    """How many offsets lie between that record and the offset, such as transaction markers."""
    stall: str | None = None
    """Why the partition makes no progress, as `CAUSE: DETAIL`."""
    error: str | None = None
    """What its owner has failed with."""
    liveness: Liveness | None = None

    @property
    def liveness_partition(self) -> Partition | None:
        """The other partition whose claim shows sooner whether the owner is alive, if any."""
        return self.liveness.partition if self.liveness and not self.released else None

    def is_mirrored_to(self, cluster_id: str | None) -> bool:
        return bool(cluster_id and self.cluster_id and cluster_id != self.cluster_id)

    def is_about(self, partition: Partition, cluster_id: str | None) -> bool:
        """Whether it was made for this very topic, on this cluster."""
        return not (partition.is_other_than(self.topic_id) or self.is_mirrored_to(cluster_id))

    def vouches_for(self, other: "Claim") -> bool:
        """Whether a renewal of this claim shows that `other` still holds."""
        if not (self.owner and other.owner and self.owner.instance == other.owner.instance):
            return False
        return bool(
            self.liveness and other.liveness and self.liveness.epoch == other.liveness.epoch
        )

    def is_live(self, silent_for: float, unvouched_for: float | None = None) -> bool:
        """Whether its owner counts as running, after so many seconds without a new claim here.

        `unvouched_for` is the time without a claim that vouches for it, if that can be known.
        """
        if self.released or not self.owner:
            return False
        silences = [(silent_for, self.owner.heartbeat)]
        if self.liveness and unvouched_for is not None:
            silences.append((min(silent_for, unvouched_for), self.liveness.interval))
        return all(silence < _MISSED_HEARTBEATS * interval for silence, interval in silences)

    def is_live_at(self, now: float, vouched_at: float | None = None) -> bool:
        """The same with epoch times, allowing for clocks that differ a little."""
        now -= _CLOCK_SLACK
        return self.is_live(now - self.time, None if vouched_at is None else now - vouched_at)

    def shortened(self) -> Self:
        """Only what fencing and restarts need, for a source that allows little metadata."""
        owner = self.owner and replace(self.owner, pattern=None, exclude=None, names=())
        if owner and self.liveness:  # Without `liveness`, only this shows that the owner has died.
            owner = replace(owner, heartbeat=self.liveness.interval)
        return type(self)(self.topic_id, owner, self.generation, self.time, self.released)

    def encode(self) -> str:
        fields: dict[str, object] = {
            _MARK: _VERSION,
            "topic_id": self.topic_id,
            "cluster_id": self.cluster_id,
            "unfinished": self.unfinished or None,
        }
        if owner := self.owner:
            fields |= {
                "instance": owner.instance,
                "index": owner.shard.index,
                "count": owner.shard.count,
                "rule": owner.rule,
                "subscription": owner.subscription,
                "heartbeat": owner.heartbeat,
                "pattern": owner.pattern,
                "exclude": owner.exclude,
                "address": owner.address,
                "topics": owner.names or None,
                "generation": self.generation,
                "time": round(self.time, 3),
                "released": self.released or None,
                "leader_epoch": self.leader_epoch,
                "gap": self.gap or None,
                "stall": self.stall and self.stall[:_LONGEST_NOTE],
                "error": self.error and self.error[:_LONGEST_NOTE],
                "liveness": self.liveness and self.liveness.encode(),
            }
        return _encode({name: value for name, value in fields.items() if value is not None})

    @classmethod
    def decode(cls, metadata: str) -> Self | None:
        """The claim in `metadata`, or None if it holds anything else."""
        try:
            # confluent-kafka stores a NUL behind the text, which other clients then see.
            fields = json.loads(metadata.rstrip("\0"))
            _number(fields[_MARK])
            topic_id = _optional_text(fields.get("topic_id"))
        except (ValueError, TypeError, KeyError, RecursionError):
            return None
        cluster_id = _text_or_none(fields.get("cluster_id"))
        try:
            owner = Owner(
                _text(fields["instance"]),
                Shard(fields["index"], fields["count"]),
                _text(fields["rule"]),
                _text(fields["subscription"]),
                min(_number(fields["heartbeat"]), LONGEST_HEARTBEAT),
                pattern=_optional_text(fields.get("pattern")),
                exclude=_optional_text(fields.get("exclude")),
                address=_optional_text(fields.get("address")),
                names=tuple(map(_text, fields.get("topics") or ())),
            )
            generation, time = int(_number(fields["generation"])), _number(fields["time"])
        except (ValueError, TypeError, KeyError):
            return cls(topic_id, cluster_id=cluster_id, unfinished=fields.get("unfinished") is True)
        return cls(
            topic_id,
            owner,
            generation,
            time,
            released=fields.get("released") is True,
            cluster_id=cluster_id,
            leader_epoch=_count_or_none(fields.get("leader_epoch")),
            gap=_count_or_none(fields.get("gap")) or 0,
            stall=_text_or_none(fields.get("stall")),
            error=_text_or_none(fields.get("error")),
            liveness=Liveness.decode(fields.get("liveness")),
        )


@dataclass(frozen=True, slots=True)
class Commit:
    """A stored position: the offset of the next record to read, with its metadata."""

    offset: int
    metadata: str = ""

    @property
    def claim(self) -> Claim | None:
        return Claim.decode(self.metadata)

    def offset_for(self, partition: Partition, cluster_id: str | None) -> int | None:
        """The offset, unless it was committed for an earlier topic of the same name."""
        claim = self.claim
        if claim and partition.is_other_than(claim.topic_id):
            return self.offset if claim.is_mirrored_to(cluster_id) else None
        return self.offset

    def epoch_for(self, partition: Partition, cluster_id: str | None) -> LeaderEpoch | None:
        claim = self.claim
        if not claim or claim.leader_epoch is None or not claim.is_about(partition, cluster_id):
            return None
        return LeaderEpoch(claim.leader_epoch, max(0, self.offset - claim.gap))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _optional_text(value: Any) -> str | None:
    return None if value is None else _text(value)


def _text_or_none(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _count_or_none(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None


def _number(value: Any) -> float:
    if not isinstance(value, int | float) or not 0 <= value < 2**53:
        raise TypeError(value)
    return value
