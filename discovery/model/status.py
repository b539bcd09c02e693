"""One snapshot of a worker, from which every view of it is drawn."""

from dataclasses import dataclass
from typing import Literal

from discovery.model.partition import Partition, Unavailable
from discovery.model.shard import Shard
from discovery.model.topics import Topics

State = Literal["new", "opening", "running", "stopped", "failed", "closed"]

StallCause = Literal[
    "handler",
    "retry",
    "application",
    "backpressure",
    "transaction",
    "unreadable",
    "disconnected",
    "fetch",
    "commit",
    "start",
]
SLOW_APPLICATION: frozenset[StallCause] = frozenset({"handler", "application", "backpressure"})
"""The causes that a healthy application has too, if it is slow enough."""


@dataclass(frozen=True, slots=True)
class Stall:
    """A partition that has records and makes no progress, though nobody has paused it."""

    partition: Partition
    cause: StallCause
    detail: str
    seconds: float = 0.0
    """For how long this has been the cause."""
    restart_may_help: bool = False


@dataclass(frozen=True, slots=True)
class ChannelStatus:
    """The channel's counters, in records, with the meaning that Flume gives them."""

    capacity: int
    byte_capacity: int
    size: int
    """Waiting for the application; batches that it holds are `in_flight` instead."""
    in_flight: int
    held_bytes: int
    put_attempts: int
    """Counts again each time a full channel turns the same records away."""
    put_successes: int
    take_attempts: int
    """An empty take counts as one."""
    take_successes: int
    rollbacks: int
    """In batches."""
    finished_bytes: int


@dataclass(frozen=True, slots=True)
class PartitionStatus:
    partition: Partition
    position: int
    """The offset of the first record that the application has not finished."""
    committed: int | None
    end: int | None
    """The high watermark when last looked up, or the end of a bounded read; None when unknown."""
    paused: bool
    awaits_application: bool = False
    """Whether it is not paused, and has records that only the application can move on."""

    @property
    def lag(self) -> int | None:
        """Offsets from `position` to `end`."""
        return None if self.end is None else max(0, self.end - self.position)


@dataclass(slots=True)
class Counters:
    """Totals since the worker opened."""

    rounds: int = 0
    round_failures: int = 0
    round_seconds: float = 0.0
    commits: int = 0
    commit_failures: int = 0
    data_losses: int = 0
    fencings: int = 0


@dataclass(slots=True)
class HintTraffic:
    """Totals for one direction."""

    messages: int = 0
    bytes: int = 0
    seconds: float = 0.0
    failures: int = 0
    drops: int = 0


@dataclass(frozen=True, slots=True)
class HintStatus:
    port: int | None
    """Where it listens, if it does."""
    sent: HintTraffic
    received: HintTraffic


@dataclass(frozen=True, slots=True)
class Status:
    instance: str
    shard: Shard
    rule: str
    topics: Topics
    group: str | None
    state: State
    error: str | None
    """The name of the error's class, once the worker has failed or its `run` has raised."""
    connected: bool
    partitions: tuple[PartitionStatus, ...]
    waiting: tuple[Partition, ...]
    """This shard's, but not read yet: another worker claims them, or their leader is down."""
    missing: tuple[str, ...]
    unreadable: tuple[Unavailable, ...]
    channel: ChannelStatus
    counters: Counters
    hints: HintStatus | None = None
    step_seconds: float = 0.0
    """How long the slower background loop has been in its current step."""
    stalls: tuple[Stall, ...] = ()
