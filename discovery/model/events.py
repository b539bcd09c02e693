"""What a worker tells the application besides records. `str(event)` is its log line."""

import logging
from dataclasses import dataclass
from typing import ClassVar

from discovery.model.errors import describe_loss
from discovery.model.partition import Partition, name_some
from discovery.model.shard import Shard
from discovery.model.status import StallCause
from discovery.model.topics import Topics


@dataclass(frozen=True)
class Event:
    level: ClassVar[int] = logging.WARNING


@dataclass(frozen=True)
class PartitionsAdded(Event):
    """These partitions of one topic are now read, each from the offset beside it."""

    level = logging.INFO
    partitions: tuple[Partition, ...]
    offsets: tuple[int, ...]

    def __str__(self) -> str:
        return f"reading {name_some(self.partitions)}"


@dataclass(frozen=True)
class PartitionsRevoked(Event):
    """This worker no longer reads these partitions of one topic.

    If `lost`, another worker may have them already, and nothing more is committed for them.
    Otherwise their offsets were committed first.
    """

    partitions: tuple[Partition, ...]
    lost: bool

    def __str__(self) -> str:
        how = "lost to another worker" if self.lost else "released"
        return f"no longer reading {name_some(self.partitions)}: {how}"


@dataclass(frozen=True)
class RecordsSkipped(Event):
    """Reading begins past offset 0: `start` asked for it, or a late partition had expired."""

    skipped: tuple[tuple[Partition, range], ...]
    reason: str

    def __str__(self) -> str:
        total = sum(len(offsets) for _, offsets in self.skipped)
        return f"skipping {total} offsets of {name_some(dict(self.skipped))}: {self.reason}"


@dataclass(frozen=True)
class TopicDeleted(Event):
    """`unread` has the offsets last known to exist that were never fetched."""

    topic: str
    unread: tuple[tuple[Partition, range], ...]

    def __str__(self) -> str:
        return f"topic {self.topic!r} was deleted{_unread(self.unread)}"


@dataclass(frozen=True)
class TopicRecreated(Event):
    """The name now belongs to a new topic, which is read from its earliest record."""

    topic: str
    unread: tuple[tuple[Partition, range], ...]

    def __str__(self) -> str:
        return f"topic {self.topic!r} was recreated{_unread(self.unread)}; reading the new one"


@dataclass(frozen=True)
class PartitionsRemoved(Event):
    """These partitions of one topic are gone, while the topic lives on."""

    partitions: tuple[Partition, ...]
    unread: tuple[tuple[Partition, range], ...]

    def __str__(self) -> str:
        return f"the source no longer has {name_some(self.partitions)}{_unread(self.unread)}"


@dataclass(frozen=True)
class CommitsDiscarded(Event):
    """The group's commits name another topic id, so these partitions start from the beginning."""

    partitions: tuple[Partition, ...]
    offsets: tuple[int, ...]

    def __str__(self) -> str:
        return (
            f"the committed offsets of {name_some(self.partitions)} belong to another topic of "
            "the same name, and are not used: reading from the earliest record"
        )


@dataclass(frozen=True)
class PartitionsStalled(Event):
    """These partitions have records and make no progress, though nobody has paused them."""

    partitions: tuple[Partition, ...]
    cause: StallCause
    detail: str

    def __str__(self) -> str:
        return f"no progress on {name_some(self.partitions)} ({self.cause}): {self.detail}"


@dataclass(frozen=True)
class TopicMissing(Event):
    topic: str

    def __str__(self) -> str:
        return f"topic {self.topic!r} does not exist; waiting for it"


@dataclass(frozen=True)
class NoTopicsMatch(Event):
    topics: Topics

    def __str__(self) -> str:
        return f"no topic's whole name matches the regular expression {self.topics}; waiting"


@dataclass(frozen=True)
class TopicUnreadable(Event):
    """Reading resumes by itself, with nothing skipped, once the cause is gone."""

    topic: str
    error: str

    def __str__(self) -> str:
        return f"cannot read topic {self.topic!r}: {self.error}"


@dataclass(frozen=True)
class DataLost(Event):
    """`offset` is outside the log, so the partition resumes at `earliest`."""

    partition: Partition
    offset: int
    earliest: int
    latest: int

    @property
    def lost(self) -> range:
        """The offsets that expired unread; empty if the log was cut back instead."""
        return range(self.offset, self.earliest)

    def __str__(self) -> str:
        loss = describe_loss(self.partition, self.offset, self.earliest, self.latest)
        return f"{loss}; going on from offset {self.earliest}"


@dataclass(frozen=True)
class OffsetsReset(Event):
    """Another tool moved the group's offset, and the worker follows it."""

    partition: Partition
    previous: int
    offset: int

    def __str__(self) -> str:
        return f"the offset of {self.partition} was reset from {self.previous} to {self.offset}"


@dataclass(frozen=True)
class WaitingForOwner(Event):
    """These partitions wait for a worker with another shard, count, rule or subscription."""

    partitions: tuple[Partition, ...]
    instance: str
    shard: Shard
    rule: str

    def __str__(self) -> str:
        return (
            f"waiting for {self.instance!r} (shard {self.shard}, rule {self.rule!r}) to give up "
            f"{name_some(self.partitions)}: all workers of a group need the same count, rule "
            "and topics"
        )


@dataclass(frozen=True)
class CommitFailed(Event):
    """The source refuses these partitions' offsets; the worker keeps trying."""

    partitions: tuple[Partition, ...]
    error: str

    def __str__(self) -> str:
        return f"cannot commit {name_some(self.partitions)}: {self.error}"


@dataclass(frozen=True)
class Disconnected(Event):
    error: str

    def __str__(self) -> str:
        return f"cut off from the source, so discovery and commits may be delayed: {self.error}"


@dataclass(frozen=True)
class Reconnected(Event):
    seconds: float

    def __str__(self) -> str:
        return f"back in touch with the source after {self.seconds:.0f} s"


def _unread(unread: tuple[tuple[Partition, range], ...]) -> str:
    total = sum(len(offsets) for _, offsets in unread)
    return f" with at least {total} offsets unread" if total else ""
