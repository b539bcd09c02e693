"""How full a channel is, and what has passed through it."""

from dataclasses import dataclass
from typing import Any

from discovery.channel.lane import BufferedBatch
from discovery.model.status import ChannelStatus


@dataclass(slots=True)
class Accounts:
    """In records, unless named otherwise. All but `put_attempts` change under a lock."""

    capacity: int
    byte_capacity: int
    held: int = 0
    """Unfinished, or finished with outputs that await a commit."""
    held_bytes: int = 0
    unfinished: int = 0
    in_flight: int = 0
    put_attempts: int = 0
    put_successes: int = 0
    take_attempts: int = 0
    take_successes: int = 0
    rollbacks: int = 0
    finished_bytes: int = 0

    @property
    def fill(self) -> float:
        return max(self.held / self.capacity, self.held_bytes / self.byte_capacity)

    def has_room(self, count: int) -> bool:
        # The bytes may overshoot by one put, or a record larger than the budget could never pass.
        return self.held + count <= self.capacity and self.held_bytes < self.byte_capacity

    def free(self, parcel: BufferedBatch[Any]) -> None:
        self.held -= parcel.length
        self.held_bytes -= parcel.size

    def write_off(self, parcel: BufferedBatch[Any]) -> None:
        self.free(parcel)
        self.unfinished -= parcel.length

    def status(self) -> ChannelStatus:
        return ChannelStatus(
            capacity=self.capacity,
            byte_capacity=self.byte_capacity,
            size=self.unfinished - self.in_flight,
            in_flight=self.in_flight,
            held_bytes=self.held_bytes,
            put_attempts=self.put_attempts,
            put_successes=self.put_successes,
            take_attempts=self.take_attempts,
            take_successes=self.take_successes,
            rollbacks=self.rollbacks,
            finished_bytes=self.finished_bytes,
        )
