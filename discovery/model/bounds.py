"""Where reading starts and, for a bounded read, where it ends."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Self

from discovery.model.errors import ConfigError
from discovery.model.partition import Partition

OffsetFunction = Callable[[Partition], int | None]
OffsetMapping = Mapping[Partition, int] | Mapping[tuple[str, int], int]

_NOT_OFFSETS = "Start.offsets takes a function, or a mapping such as {Partition('a', 0): 5}"


@dataclass(frozen=True, slots=True)
class Start:
    """Where to begin. An offset always means the next record to read.

    `latest` and `timestamp` apply to a group's very first start only. Partitions that appear
    afterwards start at their earliest record, so that none of it is skipped.
    """

    at: Literal["earliest", "latest"] | datetime = "earliest"
    mapping: Mapping[Partition, int] = field(default_factory=dict)
    function: OffsetFunction | None = None

    @classmethod
    def earliest(cls) -> Self:
        return cls()

    @classmethod
    def latest(cls) -> Self:
        return cls("latest")

    @classmethod
    def timestamp(cls, moment: datetime) -> Self:
        """At the first record stamped `moment` or later."""
        return cls(_zoned(moment))

    @classmethod
    def offsets(cls, offsets: OffsetMapping | OffsetFunction) -> Self:
        """At offsets of your own; a partition that has none starts at its earliest record.

        A mapping is a starting point: the group's commits outrank it, and an entry whose
        `topic_id` is another topic's is ignored. A function is your own offset store: it
        outranks the group, and is asked on a background thread for each partition taken.
        """
        if callable(offsets):
            return cls(function=offsets)
        if not isinstance(offsets, Mapping):
            raise ConfigError(_NOT_OFFSETS)
        keyed = {_as_partition(key): offset for key, offset in offsets.items()}
        return cls(mapping={key: checked_offset(key, offset) for key, offset in keyed.items()})


@dataclass(frozen=True, slots=True)
class End:
    """Where a bounded read stops. The partitions and their ends are fixed at open."""

    at: Literal["latest"] | datetime = "latest"

    @classmethod
    def latest(cls) -> Self:
        return cls()

    @classmethod
    def timestamp(cls, moment: datetime) -> Self:
        """Just before the first record stamped `moment` or later."""
        return cls(_zoned(moment))


def checked_offset(partition: Partition, offset: object) -> int:
    # Kafka clients read a negative offset as an order, such as -1 for "skip to the end".
    if not isinstance(offset, int) or isinstance(offset, bool) or not 0 <= offset < 2**63:
        raise ConfigError(f"the offset for {partition} must be an integer from 0, not {offset!r}")
    return offset


def _as_partition(key: object) -> Partition:
    match key:
        case Partition():
            return key
        case (str(topic), int(id)):
            return Partition(topic, id)
    raise ConfigError(_NOT_OFFSETS)


def _zoned(moment: datetime) -> datetime:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise ConfigError(
            f"{moment!r} is not a datetime with a time zone, so workers could disagree on it: "
            "write datetime(2027, 1, 1, tzinfo=UTC)"
        )
    return moment
