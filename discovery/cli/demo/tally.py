"""What the demo produced, and who read it."""

import time
from dataclasses import dataclass, field

from discovery import Partition


@dataclass
class PartitionTally:
    """One partition's records."""

    produced: list[bytes] = field(default_factory=list)
    read: list[bytes | None] = field(default_factory=list)
    readers: set[int] = field(default_factory=set)
    first_read: float | None = None

    def note_read(self, reader: int, values: list[bytes | None]) -> None:
        self.first_read = self.first_read or time.monotonic()
        self.readers |= {reader}
        self.read += values

    @property
    def is_right(self) -> bool:
        """Every record was read once, in order, by one worker."""
        return self.read == self.produced and len(self.readers) == 1


class Tally:
    """The scenario's thread and the workers' threads write it, while the view's thread reads it."""

    def __init__(self) -> None:
        self._partitions: dict[Partition, PartitionTally] = {}

    def __getitem__(self, partition: Partition) -> PartitionTally:
        return self._partitions.setdefault(partition, PartitionTally())

    def partitions(self) -> dict[Partition, PartitionTally]:
        return self._partitions.copy()

    @property
    def produced(self) -> int:
        return sum(len(counts.produced) for counts in self.partitions().values())

    @property
    def read(self) -> int:
        return sum(len(counts.read) for counts in self.partitions().values())

    def wrong(self) -> list[Partition]:
        return [partition for partition, counts in self.partitions().items() if not counts.is_right]
