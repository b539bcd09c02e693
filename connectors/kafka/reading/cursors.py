"""Where each partition goes on. Fetchers overlap and are replaced, so only this is trusted."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from confluent_kafka import Message

from connectors.kafka.reading.splitting import Key, Runs, weigh
from discovery import Partition
from discovery.model.partition import LeaderEpoch
from discovery.source import Fetched

_READ_BYTES = 2**19  # So that a read is still in the processor's cache when it is used.


@dataclass(slots=True)
class Cursor:
    partition: Partition
    offset: int
    epoch: LeaderEpoch | None = None


class Cursors:
    def __init__(self) -> None:
        self.at: dict[Key, Cursor] = {}
        self.most_per_read = 8
        """About `_READ_BYTES`, if records are as large as the last ones."""

    def add(
        self, offsets: Mapping[Partition, int], epochs: Mapping[Partition, LeaderEpoch]
    ) -> None:
        self.at.update(((p.topic, p.id), Cursor(p, at, epochs.get(p))) for p, at in offsets.items())

    def remove(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.at.pop(key, None)

    def offsets(self, keys: Iterable[Key]) -> dict[Partition, int]:
        return {self.at[key].partition: self.at[key].offset for key in keys}

    def advance(self, runs: Runs) -> list[Fetched[Message]]:
        """Move past these records, dropping those that have come before."""
        news = []
        count = total = 0
        for key, records in runs.items():
            cursor = self.at[key]
            if records[0].offset() < cursor.offset:
                records = records[bisect_left(records, cursor.offset, key=lambda r: r.offset()) :]
            if records:
                cursor.offset, size = records[-1].offset() + 1, weigh(records)
                epoch = records[-1].leader_epoch()
                cursor.epoch = None if epoch is None else LeaderEpoch(epoch, cursor.offset)
                news.append(Fetched(cursor.partition, records, cursor.offset, size, cursor.epoch))
                count, total = count + len(records), total + size
        if count:
            self.most_per_read = max(1, _READ_BYTES * count // (total or 1))
        return news
