"""Making batches of what was read: a long run is cut up, and short ones are joined."""

from dataclasses import dataclass
from typing import Generic

from discovery.channel.lane import BufferedBatch, PartitionQueue, Settler
from discovery.model.record import R


@dataclass
class Packer(Generic[R]):
    channel: Settler[R]
    most_records: int
    most_bytes: int

    def pack(self, lane: PartitionQueue[R], records: list[R], next_offset: int, size: int) -> None:
        """Add records to the end of the lane's queue, after the last call that it makes."""
        count, waiting = len(records), lane.waiting
        if count > self.most_records or size > self.most_bytes:
            waiting += self._cut_up(lane, records, next_offset, size)
        elif (
            waiting
            and (last := waiting[-1]).fresh
            and not last.sealed
            and last.length + count <= self.most_records
            and last.size + size <= self.most_bytes
        ):
            last.extend(records, next_offset, size)
        else:
            waiting += [BufferedBatch(self.channel, lane, records, next_offset, size)]

    def _cut_up(
        self, lane: PartitionQueue[R], records: list[R], next_offset: int, size: int
    ) -> list[BufferedBatch[R]]:
        count, parcels = len(records), []
        step = max(1, min(self.most_records, count * self.most_bytes // (size or 1)))
        for start in range(0, count, step):
            stop = min(start + step, count)
            after = records[stop].offset() if stop < count else next_offset
            share = size * stop // count - size * start // count
            parcels.append(BufferedBatch(self.channel, lane, records[start:stop], after, share))
        return parcels
