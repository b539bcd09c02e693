"""The channel: partition queues that take turns, within one capacity."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Generic

from discovery.channel.batch import BufferedBatch, Outcome, PendingOutputs
from discovery.channel.buffer import NO_END, Size, total
from discovery.channel.events import EventQueue
from discovery.channel.pauses import Pauses
from discovery.channel.queue import PartitionQueue, buffered_from
from discovery.model.partition import Partition
from discovery.model.record import R
from discovery.model.status import ChannelStatus
from discovery.runtime.atomic import SetOnce, Total
from discovery.runtime.forks import ForkGuard
from discovery.runtime.waiting import Notifier

_BATCHES_BY_SIZE = 32  # So that a few stuck batches of large records cannot fill the channel.


@dataclass
class Counters:
    put_attempts: int = 0
    put_successes: int = 0
    take_attempts: int = 0
    acknowledged: Total = field(default_factory=Total)
    acknowledged_bytes: Total = field(default_factory=Total)
    rollbacks: Total = field(default_factory=Total)


class Channel(Generic[R]):
    """What the threads share, and the application's side of it. `ChannelWriter` is the other side.

    A take is a transaction, as in Flume's memory channel: the batch keeps its room until it is
    acknowledged, and after a rollback it comes again.
    """

    def __init__(self, capacity: Size, batch_size: int) -> None:
        self.capacity = capacity
        self.batch_limit = Size(batch_size, capacity.bytes // _BATCHES_BY_SIZE)
        self.send_refusal: str | None = None
        """Why batches may not send, if so."""
        self.holds_outputs_back = False
        """Whether outputs wait for the batches before them, to be stored with their offset."""
        self.checks_topic_ids = False
        """Whether records are handed out only once the control thread has approved them."""
        self.fork_guard = ForkGuard()
        self.counters = Counters()
        self.pauses = Pauses()
        self.for_application = Notifier()
        self.for_fetch_thread = Notifier()
        self.events = EventQueue(self.for_application)
        self.changed: set[PartitionQueue[R]] = set()
        """The queues that the fetch thread should look at again."""
        self.unchecked: set[PartitionQueue[R]] = set()
        """The queues with a new buffer, for the control thread to check."""
        self.occupied: dict[PartitionQueue[R], Size] = {}
        """The queues that hold records, with the room that each takes up. The fetch thread's."""
        self.unpaused: dict[PartitionQueue[R], None] = {}
        """Those of them that the application has not paused. The fetch thread's."""
        self.missing_topics: frozenset[str] = frozenset()
        """The topics that are expected and not listed. The control thread's."""
        self.turned_away = 0
        """How many fetched records wait for room. The fetch thread's."""
        self.has_idle_handler = False
        """Whether the last exclusive take found only busy partitions. The application's."""
        self.is_exhausted = False
        """Whether the last take found nothing to hand out. The application's."""
        self.arrivals: dict[PartitionQueue[R], None] = {}
        """The queues that have just got a few records. The fetch thread adds to it."""
        self._turns: Iterator[PartitionQueue[R]] = iter(())
        self._early_turns: Iterator[PartitionQueue[R]] | None = None
        self._outputs: dict[PendingOutputs[R], SetOnce[Outcome[R]]] = {}
        self._output_bytes = Total()  # Never less than theirs. It saves adding them up.

    def take(
        self,
        receipts: list[BufferedBatch[R]],
        *,
        exclusive: bool = False,
        except_topic: str | None = None,
        first_batch: int = NO_END,
    ) -> BufferedBatch[R] | None:
        """The next batch of the queue whose turn it is. Never waits.

        With `exclusive`, a queue gives nothing while it has a batch in hand. The batch is first
        noted in `receipts`, so that it can be rolled back after a `KeyboardInterrupt`.
        A queue's first batch has at most `first_batch` records.
        """
        has_met_busy = False
        # Between two turns, the arrivals go first, or they would wait for every backlog's batch.
        for stage in ("arrivals", "this round", "next round", "later arrivals"):
            if stage == "next round":
                self._turns = iter([*self.unpaused.copy()])
            is_round = stage.endswith("round")
            for queue in self._turns if is_round else self._arrivals_in_turn():
                if queue.partition in self.pauses or (is_round and queue in self.arrivals):
                    continue
                offsets = queue.offsets
                due, in_hand = offsets.snapshot() if exclusive else (offsets.due(), ())
                if in_hand or queue.partition.topic == except_topic:
                    has_met_busy = True
                elif batch := queue.take(receipts, due[0], self._limit_for(queue, first_batch)):
                    self.has_idle_handler = self.is_exhausted = False
                    self.counters.take_attempts += len(batch)
                    return batch
            self._early_turns = None
        self.has_idle_handler = has_met_busy
        if not self.is_exhausted:
            self.is_exhausted = True
            self.for_fetch_thread.notify()
        self.counters.take_attempts += 1
        return None

    def _arrivals_in_turn(self) -> Iterable[PartitionQueue[R]]:
        if self._early_turns is None and self.arrivals:
            arrivals = [*self.arrivals.copy()]
            self._early_turns = iter(arrivals)
            for queue in arrivals:
                self.arrivals.pop(queue, None)
        return self._early_turns or ()

    def _limit_for(self, queue: PartitionQueue[R], first_batch: int) -> Size:
        most = last.next_limit if (last := queue.last_batch) else first_batch
        return Size(most, limit.bytes) if most < (limit := self.batch_limit).records else limit

    def note_change(self, queue: PartitionQueue[R]) -> None:
        """Have the fetch thread and the application look at `queue` again. From any thread."""
        self.changed.add(queue)
        self.for_fetch_thread.notify()
        self.for_application.notify()

    def set_paused(self, targets: Collection[Partition | str], paused: bool) -> None:
        self.pauses.set(targets, paused)
        self.for_fetch_thread.notify()
        self.for_application.notify()

    def add_outputs(self, outputs: PendingOutputs[R], outcome: SetOnce[Outcome[R]]) -> None:
        """They count once they are their batch's `outcome`."""
        self._output_bytes.add(outputs.size.bytes)
        self._outputs[outputs] = outcome

    def pending_outputs(self) -> list[PendingOutputs[R]]:
        """Of the acknowledged batches, in that order. From any thread."""
        if not self._outputs:
            return []
        outcomes = [(outputs, outcome.value) for outputs, outcome in self._outputs.copy().items()]
        for outputs, outcome in outcomes:
            if outcome is not None and outcome is not outputs:
                self._outputs.pop(outputs, None)
        return [outputs for outputs, outcome in outcomes if outcome is outputs]

    def release_outputs(self, written: Iterable[PendingOutputs[R]]) -> None:
        for outputs in written:
            if self._outputs.pop(outputs, None) is not None:
                self._output_bytes.add(-outputs.size.bytes)
        self.for_fetch_thread.notify()
        self.for_application.notify()

    def has_outputs_to_write(self, share: float) -> bool:
        """Whether they take up this share of the channel's bytes. From any thread."""
        if not self._outputs or int(self._output_bytes) < (least := share * self.capacity.bytes):
            return False
        pending = self.pending_outputs()
        if self.holds_outputs_back:  # Those behind an unfinished batch wait for the application.
            positions = {queue: queue.position for queue in {each.queue for each in pending}}
            pending = [each for each in pending if each.first_offset < positions[each.queue]]
        return sum([each.size.bytes for each in pending]) >= least

    def has_room(self, used: Size, count: int) -> bool:
        # The bytes may overshoot by one put, or a record larger than the channel could never pass.
        return used.records + count <= self.capacity.records and used.bytes < self.capacity.bytes

    @property
    def is_full_of_unfinished_batches(self) -> bool:
        """Whether nothing can be fetched until the application settles a batch that it holds."""
        if not (count := self.turned_away):
            return False
        in_hand = {queue: sizes for queue in self.occupied.copy() if (sizes := sizes_in(queue)[1])}
        sizes = list(chain.from_iterable(in_hand.values()))
        if self.holds_outputs_back:
            held_at = {queue: queue.position for queue in in_hand}
            pending = self.pending_outputs()
            sizes += [o.size for o in pending if o.next_offset > held_at.get(o.queue, NO_END)]
        return not self.has_room(total(sizes), count)

    def status(self) -> ChannelStatus:
        queues, counters = [sizes_in(queue) for queue in self.occupied.copy()], self.counters
        waiting = total(size for size, _ in queues)
        in_hand = total(size for _, sizes in queues for size in sizes)
        outputs = total(each.size for each in self.pending_outputs())
        return ChannelStatus(
            capacity=self.capacity.records,
            byte_capacity=self.capacity.bytes,
            size=waiting.records,
            in_flight=in_hand.records,
            held_bytes=waiting.bytes + in_hand.bytes + outputs.bytes,
            put_attempts=counters.put_attempts,
            put_successes=counters.put_successes,
            take_attempts=counters.take_attempts,
            take_successes=int(counters.acknowledged),
            rollbacks=int(counters.rollbacks),
            finished_bytes=int(counters.acknowledged_bytes),
        )


def sizes_in(queue: PartitionQueue[R]) -> tuple[Size, list[Size]]:
    """Of the records that wait in `queue`, and of each batch in hand."""
    buffer, (due, in_hand) = queue.buffer, queue.offsets.snapshot()
    sizes = [buffer.starting_at(buffered_from(due)).size, *(c.size for o in due if (c := o.chunk))]
    waiting = total(() if queue.is_discarded else sizes)
    return waiting, [Size(len(batch), batch.bytes) for batch in in_hand]
