"""A batch from the moment it is handed out until it is acknowledged or rolled back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Literal

from discovery.channel.buffer import Chunk, Size
from discovery.model.batch import Batch
from discovery.model.errors import ClosedError, ConfigError
from discovery.model.record import Output, R
from discovery.runtime.atomic import SetOnce

if TYPE_CHECKING:
    from discovery.channel.queue import PartitionQueue


class OffsetRange(Generic[R]):
    """Offsets that are yet to be handed out: the rest of the log, or a rolled-back batch.

    Whoever sets `rest` has taken the records before that rest.
    """

    __slots__ = ("chunk", "follows", "rest", "start", "stop")

    def __init__(self, start: int, stop: int, chunk: Chunk[R] | None = None) -> None:
        self.start = self.follows = start
        """`follows` is where the batch before it ended. No record lies between the two."""
        self.stop = stop
        self.chunk = chunk
        """A rolled-back batch's records, until the fetch thread needs their room."""
        self.rest: SetOnce[OffsetRange[R]] = SetOnce()

    def remaining(self) -> "OffsetRange[R]":
        remaining = self
        while remaining.rest:
            remaining = remaining.rest[0]
        return remaining


@dataclass(frozen=True, slots=True, eq=False)
class PendingOutputs(Generic[R]):
    """What an acknowledged batch has sent. Its offset cannot be committed before these."""

    queue: "PartitionQueue[R]"
    first_offset: int
    next_offset: int
    outputs: list[Output]
    size: Size
    """The number of the batch's records, and the bytes of its outputs."""


Outcome = Literal["done"] | PendingOutputs[R] | OffsetRange[R]


class BufferedBatch(Batch[R]):
    """A batch that takes up room in a channel. Any thread may acknowledge it or roll it back.

    The first of those calls sets `outcome`, in one step. All that follows only tidies up, and is
    done again by the next call or by the fetch thread if Ctrl-C cuts it short.
    """

    __slots__ = ("_follows", "_reservation", "bytes", "outcome", "queue")

    def __init__(
        self, queue: "PartitionQueue[R]", offsets: OffsetRange[R], chunk: Chunk[R]
    ) -> None:
        super().__init__(queue.partition, chunk.records, chunk.next_offset)
        self.queue = queue
        self.bytes, self._follows = chunk.bytes, offsets.follows
        self.outcome: SetOnce[Outcome[R]] = SetOnce()
        self._reservation: tuple[OffsetRange[R], OffsetRange[R]] | None = (
            offsets,
            OffsetRange(chunk.next_offset, offsets.stop),
        )

    def reserve(self) -> bool:
        """Take its offsets, unless another batch has. Calling this again gives the same answer."""
        if reservation := self._reservation:
            offsets, rest = reservation
            self.queue.offsets.add(self)  # First, so that its offsets are never untracked.
            if not offsets.rest.set(rest):
                return False
            self._reservation = None  # Or a batch that is kept would keep every later range alive.
        return True

    def ack(self) -> None:
        queue, channel = self.queue, self.queue.channel
        channel.fork_guard.check()
        if not self.outcome:
            outcome: Outcome[R] = "done"
            if outputs := self.outputs:
                size = Size(len(self._records), sum([output.size for output in outputs]))
                outcome = PendingOutputs(queue, self.first_offset, self.next_offset, outputs, size)
                channel.add_outputs(outcome, self.outcome)  # First, as the offset is next.
            if self.outcome.set(outcome):
                channel.counters.acknowledged.add(len(self._records))
                channel.counters.acknowledged_bytes.add(self.bytes)
        queue.offsets.forget_if_done(self)
        channel.note_change(queue)

    def rollback(self) -> None:
        queue, channel = self.queue, self.queue.channel
        channel.fork_guard.check()
        if not self.reserve():
            self.outcome.set("done")  # Another batch has its offsets, so nothing comes again.
        elif not self.outcome:
            queue.offsets.expect_rollback(self)
            chunk = Chunk(self._records, self.next_offset, self.bytes)
            offsets = OffsetRange(self.first_offset, self.next_offset, chunk)
            offsets.follows = self._follows
            if self.outcome.set(offsets):
                channel.counters.rollbacks.add(1)
                self.outputs = []
        queue.offsets.forget_if_done(self)
        channel.note_change(queue)

    def _check_in_hand(self) -> None:
        channel = self.queue.channel
        channel.fork_guard.check()
        if channel.send_refusal:
            raise ConfigError(channel.send_refusal)
        if self.outcome:
            raise ClosedError("this batch is finished or rolled back: send before either")
