"""The fetch thread's side of the channel: filling it, freeing it, and backpressure."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import sub
from typing import Generic

from discovery.channel.batch import OffsetRange
from discovery.channel.buffer import NO_END, NOTHING, ONE_RECORD, Buffer, Size, total
from discovery.channel.channel import Channel
from discovery.channel.pauses import PauseReason
from discovery.channel.queue import PartitionQueue, QueueState, buffered_from
from discovery.model.record import R
from discovery.runtime.atomic import pop_all
from discovery.source import Fetched

_FILL_AFTER_DROPPING = 0.75  # One read takes at most a quarter of the channel.
_FILL_BY_BACKLOGS = 0.85  # The rest is kept for the partitions that have none.
_SMALL_QUEUE = 100  # Records. Such a queue takes its turn ahead of the backlogs.


class ChannelWriter(Generic[R]):
    """Owns every queue's buffer, and the count of the room in use. On the fetch thread."""

    def __init__(self, channel: Channel[R]) -> None:
        self.rewound: set[PartitionQueue[R]] = set()
        """The queues whose fetch must start anew at their buffer's end. The caller empties it."""
        self._channel = channel
        self._open: set[PartitionQueue[R]] = set()
        self._pauses = channel.pauses.copy()
        self._cut_to: dict[PartitionQueue[R], int] = {}  # Those paused for backpressure.
        self._records = self._bytes = 0

    def has_room(self, count: int) -> bool:
        return not count or self._channel.has_room(self._used_with(self._outputs_size()), count)

    def has_room_for_backlogs(self) -> bool:
        return self._fill(self._used_with(self._outputs_size())) < _FILL_BY_BACKLOGS

    def put(self, fetches: Sequence[tuple[PartitionQueue[R], Fetched[R]]]) -> bool:
        """Put all of them or, if there is no room, none."""
        channel, count = self._channel, sum([len(fetched.records) for _, fetched in fetches])
        channel.counters.put_attempts += count
        if not self.has_room(count):
            channel.turned_away = count
            channel.for_application.notify()
            return False
        channel.turned_away = 0
        for queue, fetched in fetches:
            queue.unreadable, queue.epoch = None, fetched.epoch or queue.epoch
            if queue.is_open and fetched.next_offset != queue.buffer.end:
                queue.buffer = queue.buffer.extended(
                    fetched.records, fetched.next_offset, fetched.size
                )
                queue.fetched_to = max(queue.fetched_to, fetched.next_offset)
                channel.unchecked.add(queue)
                channel.counters.put_successes += len(fetched.records)
                if fetched.records:
                    records, size = channel.occupied.get(queue, NOTHING)
                    self._count(queue, Size(records + len(fetched.records), size + fetched.size))
                    if records + len(fetched.records) <= _SMALL_QUEUE and self._has_backlogs():
                        channel.arrivals[queue] = None
                if queue.is_fetched_to_end or not fetched.records:
                    channel.changed.add(queue)
        channel.for_application.notify()
        return True

    def follow_changes(self) -> list[PartitionQueue[R]]:
        """Free what has been handed out, and give the queues that have changed in any way."""
        channel, pauses = self._channel, self._channel.pauses.copy()
        if topics := pauses.topics_changed_from(self._pauses):
            queues = self._open.union(channel.occupied)
            channel.changed.update(queue for queue in queues if queue.partition.topic in topics)
            self._pauses = pauses
        changed = pop_all(channel.changed)
        for queue in changed:
            if self._free_if_caught_up(queue):
                continue
            (self._open.add if queue.is_open else self._open.discard)(queue)
            queue.set_paused(PauseReason.APPLICATION, queue.partition in pauses)
            self._free(queue)
            if queue in channel.unpaused and queue.partition.topic in topics:
                channel.for_application.notify()
        return changed

    def drop_paused(self) -> None:
        """Make room at the expense of the queues that hand out nothing just now."""
        self._drop_all_of(queue for queue in self._refetchable() if _is_held_up(queue))

    def drop_rolled_back(self) -> bool:
        """Make room at the expense of rolled-back batches, and say whether any had to go."""
        return self._drop_all_of(q for q in self._refetchable() if q.offsets.due()[0].chunk)

    def enforce_budgets(self) -> None:
        """Pause each partition that has a backlog, and cut it back to an equal budget."""
        channel, queues = self._channel, self._refetchable()
        sizes = [queue.buffer.size for queue in queues]
        others = Size(*map(sub, self._used_with(self._outputs_size()), total(sizes)))
        share = equal_share(list(map(self._fill, sizes)), _FILL_AFTER_DROPPING - self._fill(others))
        # A next batch soon makes room by itself, unless its partition's handler is stuck.
        least = ONE_RECORD if channel.has_idle_handler else channel.batch_limit
        budget = Size(*map(max, least, (int(share * part) for part in channel.capacity)))
        for queue in queues:
            self._cut_back(queue, budget)

    def cut_back_to_one_batch(self, queues: Iterable[PartitionQueue[R]]) -> None:
        for queue in filter(_can_be_refetched, queues):
            self._cut_back(queue, self._channel.batch_limit)

    def share_held_by(self, queues: Iterable[PartitionQueue[R]]) -> float:
        return self._fill(total(queue.buffer.size for queue in queues))

    def _cut_back(self, queue: PartitionQueue[R], budget: Size) -> None:
        buffer = queue.buffer
        if not (kept := buffer.read(buffer.start, NO_END, budget)):
            return
        if len(kept.records) < buffer.size.records:
            self._rewind(queue, buffer.ending_at(kept.next_offset))
        elif not self._has_backlog(queue):
            return
        self._cut_to[queue] = len(kept.records)
        self._free(queue)

    def _drop_all_of(self, queues: Iterable[PartitionQueue[R]]) -> bool:
        outputs, has_dropped = self._outputs_size(), False
        for queue in queues:
            if self._fill(self._used_with(outputs)) <= _FILL_AFTER_DROPPING:
                break
            if queue.buffer.chunks:
                self._rewind(queue, queue.buffer.emptied())
            if _is_unbroken(due := queue.offsets.due()):
                due[0].chunk, has_dropped = None, True
            self._free(queue)
        return has_dropped

    def _free_if_caught_up(self, queue: PartitionQueue[R]) -> bool:
        """A shortcut through `_free`, for an application that keeps up with a trickle."""
        channel, end = self._channel, queue.buffer.end
        is_plain = queue.state is QueueState.OPEN and not (queue.paused_for or self._pauses)
        if not (is_plain and queue in channel.unpaused and queue.offsets.is_idle_at(end)):
            return False
        queue.buffer = Buffer(end, end, (), queue.buffer.fetches)
        if queue.approved:
            channel.unchecked.add(queue)
        self._uncount(queue)
        return True

    def _free(self, queue: PartitionQueue[R]) -> None:
        """Let go of the records that no longer wait to be handed out, and count the rest."""
        due, in_hand = queue.offsets.snapshot()
        kept = 0 if queue.is_discarded else next(n for n, each in enumerate(due) if not each.chunk)
        for offsets in due[kept:]:  # The fetch of an earlier range brings these again too.
            offsets.chunk = None
        self._trim(queue, buffered_from(due))
        self._pass_over_compacted(queue, due[kept])
        sizes = [Size(len(batch), batch.bytes) for batch in in_hand]
        buffered = queue.buffer.size
        rolled_back = [chunk.size for offsets in due if (chunk := offsets.chunk)]
        # What is paused and cannot be dropped must not keep other partitions out for ever.
        if not _is_held_up(queue) or _can_be_refetched(queue):
            sizes.append(buffered)
        if not _is_held_up(queue) or (_can_be_refetched(queue) and _is_unbroken(due)):
            sizes += rolled_back
        self._count(queue, total(sizes))
        if not (in_hand or buffered.records or rolled_back or queue.has_records_ready):
            self._uncount(queue)
        if buffered.records < self._cut_to.get(queue, 0) and not self._has_backlog(queue):
            del self._cut_to[queue]
        queue.set_paused(PauseReason.BACKPRESSURE, queue in self._cut_to)

    def _trim(self, queue: PartitionQueue[R], start: int) -> None:
        if not queue.is_open:
            buffer = (queue.approved or queue.buffer).starting_at(start)
            queue.buffer = queue.approved = buffer.emptied() if queue.is_discarded else buffer
        elif (buffer := queue.buffer.starting_at(start)).end != queue.buffer.end:
            self._rewind(queue, buffer)
        elif buffer is not queue.buffer:
            queue.buffer = buffer
            self._channel.unchecked.add(queue)

    def _pass_over_compacted(self, queue: PartitionQueue[R], offsets: OffsetRange[R]) -> None:
        """A rolled-back batch that is fetched again may turn out to have no records left."""
        buffer, stop = queue.approved or queue.buffer, offsets.stop
        if stop != NO_END and buffer.skip_gap(offsets.start) >= stop:
            offsets.rest.set(OffsetRange(stop, stop))
            self._channel.note_change(queue)

    def _rewind(self, queue: PartitionQueue[R], buffer: Buffer[R]) -> None:
        queue.buffer, queue.is_out_of_range = buffer, False
        self.rewound.add(queue)
        self._channel.changed.add(queue)
        self._channel.unchecked.add(queue)

    def _count(self, queue: PartitionQueue[R], size: Size) -> None:
        channel = self._channel
        before = channel.occupied.get(queue, NOTHING)
        self._records += size.records - before.records
        self._bytes += size.bytes - before.bytes
        channel.occupied[queue] = size
        if queue.paused_for and PauseReason.APPLICATION in queue.paused_for:
            channel.unpaused.pop(queue, None)
        elif queue not in channel.unpaused:
            channel.unpaused[queue] = None

    def _uncount(self, queue: PartitionQueue[R]) -> None:
        records, size = self._channel.occupied.pop(queue)
        self._records, self._bytes = self._records - records, self._bytes - size
        self._channel.unpaused.pop(queue, None)

    def _refetchable(self) -> list[PartitionQueue[R]]:
        return list(filter(_can_be_refetched, self._channel.occupied))

    def _has_backlogs(self) -> bool:
        """Whether a round of turns holds more than the few records of each partition."""
        return self._records > 2 * len(self._channel.occupied)

    def _has_backlog(self, queue: PartitionQueue[R]) -> bool:
        (records, size), limit = queue.buffer.size, self._channel.batch_limit
        return records > limit.records or (records > 1 and size > limit.bytes)

    def _outputs_size(self) -> Size:
        # A transaction may hold a paused partition's outputs back for ever.
        if not (pending := self._channel.pending_outputs()):
            return NOTHING
        return total(each.size for each in pending if not _is_held_up(each.queue))

    def _used_with(self, outputs: Size) -> Size:
        return Size(self._records + outputs.records, self._bytes + outputs.bytes)

    def _fill(self, size: Size) -> float:
        capacity = self._channel.capacity
        return max(size.records / capacity.records, size.bytes / capacity.bytes)


def equal_share(demands: Sequence[float], room: float) -> float:
    """The largest share such that all fit into `room` when none gets more than that."""
    for served, demand in enumerate(sorted(demands)):
        if demand * (len(demands) - served) > room:
            return max(0.0, room) / (len(demands) - served)
        room -= demand
    return 1.0


def _is_held_up(queue: PartitionQueue[R]) -> bool:
    return bool(queue.paused_for) and queue.paused_for != {PauseReason.BACKPRESSURE}


def _can_be_refetched(queue: PartitionQueue[R]) -> bool:
    is_missing = queue.partition.topic in queue.channel.missing_topics
    return queue.is_open and not (queue.is_out_of_range or is_missing)


def _is_unbroken(due: list[OffsetRange[R]]) -> bool:
    """False if a batch after a rolled-back one is finished or in hand: a rewind would pass it."""
    return all(earlier.stop == later.follows for earlier, later in pairwise(due))
