"""Each partition's next offset. Consumers overlap and are replaced, so theirs is not trusted."""

import random
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from confluent_kafka import Message

from connectors.kafka.reader.poll_result import Key, Records
from discovery import Partition
from discovery.source import Fetched, LeaderEpoch, header_pairs

_READ_BYTES = 2**21  # Enough to pay for the hand-over to the application's thread.
_DECAY = 0.9
_SAMPLE_FROM, _STRIDE = 128, 13
RANDOM = random.Random()  # Its own, so as not to disturb an application that seeds `random`.


@dataclass(slots=True)
class Position:
    partition: Partition
    offset: int
    epoch: LeaderEpoch | None = None
    is_blocked: bool = False
    """Whether an open transaction holds back the rest, which then counts as no lag."""


class Positions:
    """Owns the position of every assigned partition. The fetch thread calls it."""

    def __init__(self) -> None:
        self.at: dict[Key, Position] = {}
        self.most_per_read = 8
        """About `_READ_BYTES`, if records are as large as the last ones."""
        self.record_bytes = 1.0
        """The mean size of the recent records."""
        self.most_beside_value = 0
        """The largest key and headers that a record has been seen with."""
        self._recent_records = self._recent_bytes = 0.0

    def add(
        self, offsets: Mapping[Partition, int], epochs: Mapping[Partition, LeaderEpoch]
    ) -> None:
        for p, offset in offsets.items():
            self.at[p.topic, p.id] = Position(p, offset, epochs.get(p))

    def remove(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.at.pop(key, None)

    def offsets(self, keys: Iterable[Key]) -> dict[Partition, int]:
        return {self.at[key].partition: self.at[key].offset for key in keys}

    def lags(self, ends: Mapping[Key, int]) -> dict[Key, int]:
        at = self.at
        return {k: 0 if at[k].is_blocked else max(0, end - at[k].offset) for k, end in ends.items()}

    def advance(self, polled: Records) -> list[Fetched[Message]]:
        """Move past these records, dropping those that have come before."""
        fetched = []
        count = total = 0
        for key, records in polled.items():
            at = self.at[key]
            if records[0].offset() < at.offset:
                records = records[bisect_left(records, at.offset, key=lambda r: r.offset()) :]
            if records:
                size, beside_value = estimate_size(records)
                if beside_value > self.most_beside_value:
                    self.most_beside_value = beside_value
                at.offset, at.is_blocked = records[-1].offset() + 1, False
                epoch = records[-1].leader_epoch()
                at.epoch = None if epoch is None else LeaderEpoch(epoch, at.offset)
                fetched.append(Fetched(at.partition, records, at.offset, size, at.epoch))
                count, total = count + len(records), total + size
        if count:
            self.most_per_read = max(2, _READ_BYTES * count // (total or 1))
            self._recent_records = _DECAY * self._recent_records + count
            self._recent_bytes = _DECAY * self._recent_bytes + total
            self.record_bytes = max(1.0, self._recent_bytes / self._recent_records)
        return fetched


def estimate_size(records: list[Message]) -> tuple[int, int]:
    """Their bytes in all, and those of the last one's key and headers, which count for each."""
    beside_value = _size_beside_value(records[-1])
    return _size_of_values(records) + beside_value * len(records), beside_value


def _size_beside_value(record: Message) -> int:
    size = len(record.key() or b"")
    if headers := record.headers():
        size += sum(len(name) + len(value or b"") for name, value in header_pairs(headers))
    return size


def _size_of_values(records: list[Message]) -> int:
    if (count := len(records)) < _SAMPLE_FROM:
        return sum(map(len, records))
    # A random start, so that no rhythm in the sizes can hide the large records.
    sample = records[RANDOM.randrange(_STRIDE) :: _STRIDE]
    return sum(map(len, sample)) * count // len(sample)
