"""The state of a fleet, as values. Their fields are the keys of `status --json`."""

from dataclasses import dataclass
from typing import Literal

ShardState = Literal["live", "dead", "stopped", "failed", "missing", "idle", "unknown"]


@dataclass(frozen=True, slots=True)
class PartitionReport:
    topic: str
    partition: int
    shard: str | None
    """The shard that reads it, or else the one that should."""
    instance: str | None
    """None if nobody reads it."""
    committed: int | None
    end: int | None
    lag: int | None


@dataclass(frozen=True, slots=True)
class ShardReport:
    shard: str
    state: ShardState
    instance: str | None
    partitions: int
    lag: int | None
    heartbeat_age: float | None


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    message: str


@dataclass(frozen=True, slots=True)
class Report:
    count: int | None
    rule: str | None
    subscription: str | None
    lag: int | None
    shards: list[ShardReport]
    partitions: list[PartitionReport]
    problems: list[Finding]
    """These need a person."""
    warnings: list[Finding]

    @property
    def is_settling(self) -> bool:
        """Whether all that is wrong may be partitions that live workers are about to find."""
        # An idle shard has no claim, so it looks missing until it has taken its first partition.
        kinds = {problem.kind for problem in self.problems} - {"missing"}
        return kinds == {"unread"} and all(
            row.instance or row.committed is None for row in self.partitions
        )
