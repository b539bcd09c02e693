"""A partition, and the note that a topic could not be looked at."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple


@dataclass(frozen=True, order=True, slots=True)
class Partition:
    """One partition of a topic.

    `topic_id` tells a recreated topic from its namesake. It takes no part in equality or order,
    and is None where the source has no ids.
    """

    topic: str
    id: int
    topic_id: str | None = field(default=None, compare=False, kw_only=True)

    def __str__(self) -> str:
        name = self.topic if self.topic.isprintable() else repr(self.topic)
        return f"{name}[{self.id}]"

    def is_other_than(self, topic_id: str | None) -> bool:
        """Whether `topic_id` is known to belong to another topic of the same name."""
        return topic_id != self.topic_id and topic_id is not None and self.topic_id is not None


@dataclass(frozen=True, slots=True)
class Unavailable:
    """A topic that may well exist, but cannot be described or read just now."""

    topic: str
    error: str
    partition_id: int | None = None
    """From a reader: the one partition that it fails on, if the others are well."""


class LeaderEpoch(NamedTuple):
    """The log was read up to `offset`, and the last record there was written in `epoch`.

    A log that has since been cut back behind that offset ends the epoch sooner.
    """

    epoch: int
    offset: int


class LogEnd(NamedTuple):
    readable: int
    """The offset after the last record that a reader may see."""
    written: int
    """The high watermark. It is further on while a transaction is open."""


def name_some(partitions: Iterable[Partition], most: int = 5) -> str:
    """Name partitions in one short line, however many there are."""
    return list_some(sorted(partitions), most)


def list_some(items: Collection[object], most: int = 5) -> str:
    shown = ", ".join(map(str, islice(items, most)))
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown
