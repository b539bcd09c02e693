"""The short way to a source: four methods, for anything that can be read at an offset."""

import math
import time
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from discovery.discoverer import PartitionDiscoverer
from discovery.model.changes import Changes
from discovery.model.errors import ConfigError, TransientError
from discovery.model.partition import Partition, Unavailable
from discovery.model.record import R
from discovery.model.shard import Shard
from discovery.model.topics import Topics
from discovery.ownership import Rule
from discovery.source.contracts import (
    Connection,
    Fetched,
    Offsets,
    OffsetStore,
    OutOfRange,
    Reader,
    Source,
)

_SCAN = 1000
_UNREADABLE_AFTER = 3.0


class PollingSource(Source[R]):
    """A source whose partitions the worker reads in turn.

    The fetch thread and the lookup thread call its methods at the same time. They may raise
    `TransientError`, also for a partition that no longer exists: discovery will settle that.
    """

    @abstractmethod
    def get_all_topics(self) -> Iterable[str]: ...

    @abstractmethod
    def get_all_partitions_for_topics(
        self, topics: Collection[str]
    ) -> Iterable[Partition | Unavailable]:
        """The partitions of `topics`. A topic that does not exist has none."""

    @abstractmethod
    def offset_range(self, partition: Partition) -> range:
        """From the earliest offset that is still held to the one after the last record."""

    @abstractmethod
    def read(self, partition: Partition, offset: int, limit: int) -> list[R]:
        """Up to `limit` records from `offset` on, and few megabytes, without waiting for more."""

    def offset_after(self, record: R) -> int:
        """Override this where offsets are not consecutive, such as byte positions."""
        return int(record.offset()) + 1

    def holds(self, partition: Partition, offset: int) -> bool:
        """Whether reading can go on at `offset`. Override it if you can tell a rewritten log."""
        held = self.offset_range(partition)
        return held.start <= offset <= held.stop

    def offset_store(self) -> OffsetStore | None:
        """Where `group` keeps its commits. With none, keep offsets yourself: `Start.offsets`."""
        return None

    def connection(self, topics: Topics, shard: Shard, rule: Rule, **options: Any) -> Connection[R]:
        discoverer = _Discoverer(self, topics, shard, rule, **options)
        return Connection(discoverer, _Reader(self), _Offsets(self), self.offset_store())


class _Discoverer(PartitionDiscoverer):
    def __init__(self, source: PollingSource[Any], *share: Any, **options: Any) -> None:
        super().__init__(*share, **options)
        self._source = source

    def try_round(self, only: Iterable[str] | None = None) -> Changes:
        if only is not None and not self.topics.names:
            only = set(only)
            # Anyone can send a hint, so the source is asked only about names that it has listed.
            if unknown := {topic for topic in only if self.highest_partition_id(topic) is None}:
                only -= unknown.difference(self.get_all_topics())
        return super().try_round(only)

    def get_all_topics(self) -> Iterable[str]:
        return self.wakeup_event.call(lambda: list(self._source.get_all_topics()))

    def get_all_partitions_for_topics(
        self, topics: Collection[str]
    ) -> Iterable[Partition | Unavailable]:
        return self.wakeup_event.call(
            lambda: list(self._source.get_all_partitions_for_topics(topics))
        )


class _Reader(Reader[R]):
    """Owns the position of each assigned partition. The fetch thread calls it."""

    def __init__(self, source: PollingSource[R]) -> None:
        self._source = source
        self._offsets: OrderedDict[Partition, int] = OrderedDict()  # In the order of their turns.
        self._report_at: dict[Partition, float] = {}  # Of those that fail; infinite once reported.

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._offsets.update(offsets)

    def unassign(self, partitions: Collection[Partition]) -> None:
        for partition in partitions:
            self._offsets.pop(partition, None)
            self._report_at.pop(partition, None)

    def read(self, limit: int, timeout: float) -> list[Fetched[R] | OutOfRange | Unavailable]:
        began = time.thread_time()
        for _ in range(len(self._offsets)):
            partition, offset = next(iter(self._offsets.items()))
            self._offsets.move_to_end(partition)
            try:
                item = self._read_one(partition, offset, limit)
            except TransientError as error:
                if self._is_worth_reporting(partition):
                    return [Unavailable(partition.topic, str(error))]
                continue
            if self._report_at.pop(partition, None) == math.inf:
                return [*filter(None, [item]), *self._all_clear(partition.topic)]
            if item:
                return [item]
        if timeout:  # Longer among many partitions, to keep an idle worker near a tenth of a core.
            time.sleep(min(1, max(timeout, 10 * (time.thread_time() - began))))
        return []

    def _all_clear(self, topic: str) -> list[Fetched[R]]:
        """A topic counts as unreadable until each of its partitions has answered."""
        return [
            Fetched(partition, [], offset, 0)
            for partition, offset in self._offsets.items()
            if partition.topic == topic and partition not in self._report_at
        ]

    def _is_worth_reporting(self, partition: Partition) -> bool:
        """Once for a lasting failure, unless it is an outage or a deletion: discovery's news."""
        now = time.monotonic()
        if now < self._report_at.setdefault(partition, now + _UNREADABLE_AFTER):
            return False
        listed = False
        with suppress(TransientError):
            listed = any(self._source.get_all_partitions_for_topics([partition.topic]))
        self._report_at[partition] = math.inf if listed else now + _UNREADABLE_AFTER
        return listed

    def _read_one(
        self, partition: Partition, offset: int, limit: int
    ) -> Fetched[R] | OutOfRange | None:
        if not self._source.holds(partition, offset):
            del self._offsets[partition]
            return OutOfRange(partition, offset)
        if not (records := self._source.read(partition, offset, limit)):
            return None
        # Records may have expired between the two calls, and a query would pass over them.
        if records[0].offset() != offset and not self._source.holds(partition, offset):
            return None
        self._offsets[partition] = next_offset = self._source.offset_after(records[-1])
        size = sum([len(record.value() or b"") + len(record.key() or b"") for record in records])
        return Fetched(partition, records, next_offset, size)


class _Offsets(Offsets):
    def __init__(self, source: PollingSource[Any]) -> None:
        self._source = source

    def earliest(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return {partition: held.start for partition, held in self._ranges(partitions).items()}

    def latest(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return {partition: held.stop for partition, held in self._ranges(partitions).items()}

    def at_time(self, partitions: Collection[Partition], moment: datetime) -> dict[Partition, int]:
        ranges, stamp = self._ranges(partitions), round(moment.timestamp() * 1000)
        return {partition: self._scan(partition, held, stamp) for partition, held in ranges.items()}

    def cut_back(self, offsets: Mapping[Partition, int]) -> set[Partition]:
        return {
            partition
            for partition, held in self._ranges(offsets).items()
            if offsets[partition] >= held.start
            and not self._source.holds(partition, offsets[partition])
        }

    def _ranges(self, partitions: Collection[Partition]) -> dict[Partition, range]:
        ranges = {}
        for partition in partitions:
            with suppress(TransientError):
                ranges[partition] = self._source.offset_range(partition)
        return ranges

    def _scan(self, partition: Partition, held: range, stamp: int) -> int:
        offset = held.start
        while offset < held.stop and (records := self._source.read(partition, offset, _SCAN)):
            for record in records:
                kind, time_ms = record.timestamp()
                if not kind:
                    raise ConfigError(f"{partition} has no timestamps: use earliest or latest")
                if time_ms >= stamp:
                    return int(record.offset())
            offset = self._source.offset_after(records[-1])
        return offset
