"""The state of a fleet, as values. Their fields are the keys of `status --json`."""

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Literal

ShardState = Literal["live", "dead", "stopped", "failed", "missing", "idle", "unknown"]
ShardRates = dict[str, float]

_RATE_WINDOW = 10.0  # Workers commit about once a second, so a short window would flicker.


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


class Rates:
    """Keeps recent reports' offsets, to tell how fast commits advance. One thread uses it."""

    def __init__(self) -> None:
        self._past: deque[tuple[float, dict[tuple[str, int], int | None]]] = deque()

    def update(self, report: Report, now: float) -> ShardRates:
        """Offsets a second, by shard. Empty the first time."""
        past = self._past
        while len(past) > 1 and now - past[0][0] > _RATE_WINDOW:
            past.popleft()
        rates = defaultdict[str, float](float)
        if past and now > past[0][0]:
            then, before = past[0]
            for row in report.partitions:
                earlier = before.get((row.topic, row.partition))
                if row.shard and row.committed is not None and earlier is not None:
                    rates[row.shard] += max(0, row.committed - earlier) / (now - then)
        past.append((now, {(row.topic, row.partition): row.committed for row in report.partitions}))
        return dict(rates)
