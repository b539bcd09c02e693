"""One partition's queue in the channel."""

from collections import deque
from typing import Generic, Protocol

from discovery.model.batch import Batch
from discovery.model.errors import ClosedError, ConfigError
from discovery.model.partition import LeaderEpoch, Partition
from discovery.model.record import R
from discovery.runtime.forks import ForkGuard


class Settler(Protocol[R]):
    fork_guard: ForkGuard
    send_refusal: str | None
    checks_topic_ids: bool

    def finish(self, parcel: "BufferedBatch[R]") -> None: ...
    def give_back(self, parcel: "BufferedBatch[R]") -> None: ...


class BufferedBatch(Batch[R]):
    """A batch that holds room in a channel."""

    __slots__ = ("_channel", "fresh", "lane", "length", "sealed", "size", "unchecked")

    def __init__(
        self,
        channel: Settler[R],
        lane: "PartitionQueue[R]",
        records: list[R],
        next_offset: int,
        size: int,
    ) -> None:
        super().__init__(lane.partition, records, next_offset)
        self._channel = channel
        self.lane = lane
        self.length = len(records)
        self.size = size
        self.fresh = True  # Never handed out, so it may still be extended or dropped.
        self.unchecked = channel.checks_topic_ids  # It may be from a later topic of this name.
        self.sealed = False  # A check has begun, which would not cover records added later.

    def extend(self, records: list[R], next_offset: int, size: int) -> None:
        self.length += len(records)
        self._records += records
        self.next_offset = next_offset
        self.size += size

    def again(self) -> "BufferedBatch[R]":
        """Its next delivery, which a late `ack` of this one must not finish."""
        parcel = BufferedBatch(self._channel, self.lane, self._records, self.next_offset, self.size)
        parcel.fresh = parcel.unchecked = False
        return parcel

    def ack(self) -> None:
        self._channel.fork_guard.check()
        self._channel.finish(self)

    def rollback(self) -> None:
        self._channel.fork_guard.check()
        self._channel.give_back(self)

    def _check_in_hand(self) -> None:
        self._channel.fork_guard.check()
        if refusal := self._channel.send_refusal:
            raise ConfigError(refusal)
        if self not in self.lane.taken:
            raise ClosedError("this batch is finished or rolled back: send before either")


class PartitionQueue(Generic[R]):
    """One unbroken stretch of reading a partition.

    A recreation or a seek retires the lane and opens another, so that an ack from before it
    cannot move the new position. Lanes change only under their channel's lock.
    """

    def __init__(self, partition: Partition, offset: int, end: int | None = None) -> None:
        self.partition = partition
        self.next_offset = offset
        """Where fetching goes on."""
        self.end = end
        self.known_end: int | None = None
        """The end of the log, when last looked up."""
        self.high_watermark: int | None = None
        self.epoch: LeaderEpoch | None = None
        """Of the last record fetched."""
        self.waiting: deque[BufferedBatch[R]] = deque()
        self.taken: list[BufferedBatch[R]] = []
        self.gated_at: int | None = None
        """The position to report until the application has had the event that opens this lane."""
        self.paused = False
        self.shed = False
        """Fetching rests until the application has worked the queue down."""
        self.stuck = False
        """Its next offset is out of range."""
        self.doubted = False
        """Its topic's id cannot be checked just now, so fetching rests."""
        self.retired = False
        self.abandoned = False
        """Retired by a reset, so that its records are not wanted any more."""
        self.previous: PartitionQueue[R] | None = None
        """The lane before a gap, whose unfinished batches hold the position back."""
        self.unreadable: str | None = None
        self.retried_for: str | None = None
        """The class of the error for which a handler is being retried."""

    def epoch_at(self, offset: int) -> LeaderEpoch | None:
        """What must still hold of the log for reading to go on at `offset`."""
        last = self.epoch
        return last and LeaderEpoch(last.epoch, min(last.offset, offset))

    @property
    def has_batch_ready(self) -> bool:
        return bool(self.waiting) and not (self.paused or self.waiting[0].unchecked)

    @property
    def position(self) -> int:
        """The first offset not finished: everything before it may be committed."""
        if self.gated_at is not None:
            return self.gated_at
        if self.previous and not self.previous.drained:
            return self.previous.position
        position = self.waiting[0].first_offset if self.waiting else self.next_offset
        for parcel in self.taken:
            position = min(position, parcel.first_offset)
        return position

    @property
    def drained(self) -> bool:
        return not (self.waiting or self.taken) and (not self.previous or self.previous.drained)

    @property
    def has_earlier_waiting(self) -> bool:
        """Whether batches from before a gap were rolled back, and so come first."""
        before = self.previous
        return before is not None and (bool(before.waiting) or before.has_earlier_waiting)

    @property
    def can_be_refetched(self) -> bool:
        return not (self.retired or self.stuck)

    @property
    def is_behind(self) -> bool:
        return self.next_offset < (self.end or self.known_end or 0)

    @property
    def reported_end(self) -> int | None:
        if self.end is not None or self.high_watermark is None:
            return self.end
        return max(self.high_watermark, self.next_offset)

    @property
    def has_records(self) -> bool:
        """Whether any is known to wait, here or at the source."""
        is_behind = self.next_offset < (self.reported_end or 0)
        return is_behind or bool(self.waiting or self.taken or self.unreadable)

    @property
    def is_behind_a_transaction(self) -> bool:
        readable, written = self.known_end, self.high_watermark
        return readable is not None and readable <= self.next_offset < (written or 0)

    @property
    def at_end(self) -> bool:
        return self.end is not None and self.next_offset >= self.end

    @property
    def wants_records(self) -> bool:
        resting = self.paused or self.shed or self.stuck or self.doubted or self.retired
        return not (resting or self.at_end or self.gated_at is not None)
