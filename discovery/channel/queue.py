"""One partition's queue in the channel."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Generic, NamedTuple

from discovery.channel.batch import BufferedBatch, OffsetRange
from discovery.channel.buffer import ONE_RECORD, Buffer, Chunk, Size
from discovery.channel.offsets import OffsetTracker
from discovery.channel.pauses import PauseReason
from discovery.model.partition import LeaderEpoch, LogEnd, Partition
from discovery.model.record import R

if TYPE_CHECKING:
    from discovery.channel.channel import Channel


class QueueState(Enum):
    OPEN = auto()
    DRAINING = auto()
    """Its records are gone from the source, so those that are buffered are still handed out."""
    DISCARDED = auto()
    """Nothing more is handed out, as after a reset."""
    REVOKED = auto()
    """Nothing more is handed out, and another worker reads on from the committed offset."""


_DISCARDED = QueueState.DISCARDED, QueueState.REVOKED


class LastBatch(NamedTuple):
    records: int
    seconds: float
    next_limit: int


class PartitionQueue(Generic[R]):
    """One unbroken stretch of reading a partition. Any thread may read it.

    A recreation or a seek closes the queue and opens another, so that a late acknowledgement
    cannot move the new position. Once it is open, each field is written by the thread listed below.
    Closing hands `approved` over to the fetch thread.
    """

    def __init__(
        self, channel: "Channel[R]", partition: Partition, offset: int, end: int | None = None
    ) -> None:
        self.channel = channel
        self.partition = partition
        self.end = end
        """Where a bounded read stops."""
        self.paused_for: set[PauseReason] = set()
        """Each reason is added and removed by the thread that decides it."""

        # The fetch thread's:
        self.buffer = Buffer[R](offset, offset)
        self.fetched_to = offset
        """The furthest that the buffer has ever reached."""
        self.epoch: LeaderEpoch | None = None
        """Of the last record fetched."""
        self.is_out_of_range = False
        self.unreadable: str | None = None

        # The control thread's:
        self.state = QueueState.OPEN
        self.approved = self.buffer if channel.checks_topic_ids else None
        """If set, the buffer to hand out from: the last one checked, or the one at closing."""
        self.checked_fetches = 0
        """The topic had the same id after so many of the buffer's fetches."""
        self.log_end: LogEnd | None = None
        """When last looked up."""
        self.earlier: Sequence[PartitionQueue[R]] = ()
        """The queues before gaps in the log, whose unfinished batches hold the position back."""

        # The application's:
        self.offsets = OffsetTracker[R](offset)
        self.is_gated = True
        """It is not fetched until the application has had the event that opens it."""
        self.retried_for: str | None = None
        """The class of the error for which a handler is being retried."""
        self.last_batch: LastBatch | None = None

    def take(
        self, receipts: list[BufferedBatch[R]], offsets: OffsetRange[R], limit: Size
    ) -> BufferedBatch[R] | None:
        """Hand out the first records of `offsets`, which is the first range that is due."""
        if self.earlier and any(queue.has_records_ready for queue in self.earlier):
            return None
        if not (chunk := self._read(self.approved or self.buffer, offsets, limit)):
            return None
        receipts.append(batch := BufferedBatch(self, offsets, chunk))
        # Checked again, or the control thread might release a partition that has a batch in hand.
        if batch.reserve() and self.state not in _DISCARDED:
            if self.paused_for:  # Its backlog may be worked down now.
                self.channel.note_change(self)
            return batch
        batch.rollback()
        receipts.pop()
        return None

    def close(self, state: QueueState, *, keep_buffer: bool = True) -> None:
        """Accept no more records. For the control thread."""
        if self.is_open:
            buffer = (self.approved or self.buffer).starting_at(buffered_from(self.offsets.due()))
            self.approved = buffer if keep_buffer else buffer.emptied()
        if not self.is_discarded:
            self.state = state
            self.channel.note_change(self)

    def set_paused(self, reason: PauseReason, paused: bool) -> None:
        if paused != (reason in self.paused_for):
            (self.paused_for.add if paused else self.paused_for.discard)(reason)
            self.channel.note_change(self)

    def epoch_at(self, offset: int) -> LeaderEpoch | None:
        """What must still hold of the log for reading to go on at `offset`."""
        last = self.epoch
        return last and LeaderEpoch(last.epoch, min(last.offset, offset))

    @property
    def position(self) -> int:
        """The first offset not finished: everything before it may be committed."""
        for queue in self.earlier:
            if not queue.is_drained or (self.is_gated and queue is self.earlier[-1]):
                return queue._own_position()
        return self._own_position()

    @property
    def is_open(self) -> bool:
        return self.state is QueueState.OPEN

    @property
    def is_discarded(self) -> bool:
        return self.state in _DISCARDED

    @property
    def is_paused(self) -> bool:
        """By the application."""
        return self.partition in self.channel.pauses

    @property
    def is_unchecked(self) -> bool:
        """Whether anything has been fetched since the topic's id was last checked."""
        return self.buffer.fetches != self.checked_fetches

    @property
    def awaits_approval(self) -> bool:
        return self.channel.checks_topic_ids and self.is_open and self.is_unchecked

    @property
    def is_fetched_to_end(self) -> bool:
        return self.end is not None and self.buffer.end >= self.end

    @property
    def is_handed_out_to_end(self) -> bool:
        buffer, due = self.approved or self.buffer, self.offsets.due()
        return len(due) == 1 and buffer.skip_gap(due[0].start) >= (self.end or 0)

    @property
    def wants_records(self) -> bool:
        is_waiting = self.is_gated or self.paused_for or self.is_out_of_range
        return self.is_open and not (is_waiting or self.is_fetched_to_end)

    @property
    def has_batch_in_hand(self) -> bool:
        return bool(self.offsets.snapshot()[1])

    @property
    def has_records_ready(self) -> bool:
        """Whether it has any to hand out, were it not paused."""
        return bool(self._read(self.approved or self.buffer, self.offsets.due()[0], ONE_RECORD))

    @property
    def is_drained(self) -> bool:
        """Whether it has nothing to hand out, and no batch in hand."""
        if self.offsets.is_idle_at(self.buffer.end):
            return True
        buffer, (due, in_hand) = self.approved or self.buffer, self.offsets.snapshot()
        return not (in_hand or self._read(buffer, due[0], ONE_RECORD))

    @property
    def unfetched(self) -> range:
        """The offsets that the source is known to have beyond the buffer."""
        end = self.end or max(self.fetched_to, self.log_end.readable if self.log_end else 0)
        return range((self.approved or self.buffer).end, end)

    @property
    def reported_end(self) -> int | None:
        if self.end is not None or self.log_end is None:
            return self.end
        return max(self.log_end.written, self.buffer.end)

    def _own_position(self) -> int:
        if self.offsets.is_idle_at(end := self.buffer.end):  # As thousands may be, each second.
            return end
        buffer, (due, in_hand) = self.approved or self.buffer, self.offsets.snapshot()
        return min([buffer.skip_gap(due[0].start), *(batch.first_offset for batch in in_hand)])

    def _read(self, buffer: Buffer[R], offsets: OffsetRange[R], limit: Size) -> Chunk[R] | None:
        if self.state in _DISCARDED:
            return None
        return offsets.chunk or buffer.read(offsets.start, offsets.stop, limit)


def buffered_from(due: list[OffsetRange[R]]) -> int:
    """The first offset that is due and must come from the buffer."""
    return next(offsets.start for offsets in due if not offsets.chunk)
