"""A commit, and the claim that workers store in its metadata.

Claims are stored data. A later version may add fields, but keeps these and their meaning.
"""

import json
from dataclasses import dataclass
from typing import Any, Self

from discovery.model.shard import Shard

_MARK, _VERSION = "partition-discovery", 1
_LONGEST_HEARTBEAT = 3600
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
    """It renews its claims about this often, in seconds."""
    pattern: str | None = None
    exclude: str | None = None
    address: str | None = None
    """Where it listens for hints."""
    names: tuple[str, ...] = ()
    """Its named topics. Like the patterns, they are left out when long."""

    def __str__(self) -> str:
        return f"{self.instance!r} (shard {self.shard})"


@dataclass(frozen=True, slots=True)
class Claim:
    """Who committed an offset, and for which topic. One with no owner records a first start."""

    topic_id: str | None
    owner: Owner | None = None
    generation: int = 0
    time: float = 0.0
    """Epoch seconds by the owner's clock. Workers only ever ask whether it has changed."""
    released: bool = False

    def encode(self) -> str:
        fields: dict[str, object] = {_MARK: _VERSION, "topic_id": self.topic_id}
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
            }
        present = {name: value for name, value in fields.items() if value is not None}
        return _encode(present)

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
        try:
            owner = Owner(
                _text(fields["instance"]),
                Shard(fields["index"], fields["count"]),
                _text(fields["rule"]),
                _text(fields["subscription"]),
                min(_number(fields["heartbeat"]), _LONGEST_HEARTBEAT),
                pattern=_optional_text(fields.get("pattern")),
                exclude=_optional_text(fields.get("exclude")),
                address=_optional_text(fields.get("address")),
                names=tuple(map(_text, fields.get("topics") or ())),
            )
            generation, time = int(_number(fields["generation"])), _number(fields["time"])
        except (ValueError, TypeError, KeyError):
            return cls(topic_id)
        return cls(topic_id, owner, generation, time, fields.get("released") is True)


@dataclass(frozen=True, slots=True)
class Commit:
    """A stored position: the offset of the next record to read, with its metadata."""

    offset: int
    metadata: str = ""

    @property
    def claim(self) -> Claim | None:
        return Claim.decode(self.metadata)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _optional_text(value: Any) -> str | None:
    return None if value is None else _text(value)


def _number(value: Any) -> float:
    if not isinstance(value, int | float) or not 0 <= value < 2**53:
        raise TypeError(value)
    return value
