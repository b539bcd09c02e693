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
_SAMPLE_FROM, _STRIDE = 128, 13
_RANDOM = random.Random()  # Its own, so as not to disturb an application that seeds `random`.


@dataclass(slots=True)
class Position:
    partition: Partition
    offset: int
    epoch: LeaderEpoch | None = None


class Positions:
    """Owns the position of every assigned partition. The fetch thread calls it."""

    def __init__(self) -> None:
        self.at: dict[Key, Position] = {}
        self.most_per_read = 8
        """About `_READ_BYTES`, if records are as large as the last ones."""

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

    def advance(self, polled: Records) -> list[Fetched[Message]]:
        """Move past these records, dropping those that have come before."""
        fetched = []
        count = total = 0
        for key, records in polled.items():
            at = self.at[key]
            if records[0].offset() < at.offset:
                records = records[bisect_left(records, at.offset, key=lambda r: r.offset()) :]
            if records:
                at.offset, size = records[-1].offset() + 1, _estimate_size(records)
                epoch = records[-1].leader_epoch()
                at.epoch = None if epoch is None else LeaderEpoch(epoch, at.offset)
                fetched.append(Fetched(at.partition, records, at.offset, size, at.epoch))
                count, total = count + len(records), total + size
        if count:
            self.most_per_read = max(1, _READ_BYTES * count // (total or 1))
        return fetched


def _estimate_size(records: list[Message]) -> int:
    """Estimate the bytes: the values' from a sample, keys and headers from the last record."""
    last, count = records[-1], len(records)
    extra = len(last.key() or b"")
    if headers := last.headers():
        extra += sum(len(name) + len(value or b"") for name, value in header_pairs(headers))
    if count == 1:
        return len(last) + extra
    # A random start, so that no rhythm in the sizes can hide the large records.
    sample = records if count < _SAMPLE_FROM else records[_RANDOM.randrange(_STRIDE) :: _STRIDE]
    return sum(map(len, sample)) * count // len(sample) + extra * count
