"""The fetch thread's side of the channel: filling it, freeing it, and backpressure."""

from collections.abc import Iterable, Sequence
from operator import sub
from typing import Generic

from discovery.channel.batch import OffsetRange
from discovery.channel.buffer import NO_END, NOTHING, Buffer, Size, total
from discovery.channel.channel import Channel
from discovery.channel.pauses import PauseReason
from discovery.channel.queue import PartitionQueue
from discovery.model.record import R
from discovery.runtime.atomic import pop_all
from discovery.source import Fetched

_FILL_AFTER_DROPPING = 0.75  # One read takes at most a quarter of the channel.


class ChannelWriter(Generic[R]):
    """Owns every queue's buffer, and the count of the room in use. On the fetch thread."""

    def __init__(self, channel: Channel[R]) -> None:
        self.rewound: set[PartitionQueue[R]] = set()
        """The queues whose fetch must start anew at their buffer's end. The caller empties it."""
        self._channel = channel
        self._open: set[PartitionQueue[R]] = set()
        self._pauses = channel.pauses.snapshot()
        self._used = NOTHING

    def has_room(self, count: int) -> bool:
        return not count or self._channel.has_room(self._used_with_outputs(), count)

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
                channel.unchecked.add(queue)
                channel.counters.put_successes += len(fetched.records)
                if fetched.records:
                    records, size = channel.occupied.get(queue, NOTHING)
                    self._count(queue, Size(records + len(fetched.records), size + fetched.size))
                if queue.is_fetched_to_end or not fetched.records:
                    channel.changed.add(queue)
        channel.for_application.notify()
        return True

    def follow_changes(self) -> list[PartitionQueue[R]]:
        """Free what has been handed out, and give the queues that have changed in any way."""
        channel, pauses = self._channel, self._channel.pauses.snapshot()
        if pauses != self._pauses:
            topics = {topic for (topic, _), _ in pauses.items() ^ self._pauses.items()}
            queues = self._open.union(channel.occupied)
            channel.changed.update(queue for queue in queues if queue.partition.topic in topics)
            self._pauses = pauses
        changed = pop_all(channel.changed)
        for queue in changed:
            (self._open.add if queue.is_open else self._open.discard)(queue)
            self._free(queue)
        return changed

    def drop_paused(self) -> None:
        """Make room at the expense of the queues that hand out nothing just now."""
        self._drop_all_of(queue for queue in self._refetchable() if _is_held_up(queue))

    def enforce_budgets(self) -> None:
        """Pause each partition that has a backlog, and cut it back to an equal budget."""
        channel, queues = self._channel, self._refetchable()
        sizes = [queue.buffer.size for queue in queues]
        others = Size(*map(sub, self._used_with_outputs(), total(sizes)))
        share = equal_share(list(map(self._fill, sizes)), _FILL_AFTER_DROPPING - self._fill(others))
        records, size = channel.batch_limit
        budget = Size(
            max(records, int(share * channel.capacity.records)),
            max(size, int(share * channel.capacity.bytes)),
        )
        for queue in filter(self._has_backlog, queues):
            queue.set_paused(PauseReason.BACKPRESSURE, True)
            buffer = queue.buffer
            if (kept := buffer.read(buffer.start, NO_END, budget)) and (
                len(kept.records) < buffer.size.records
            ):
                self._rewind(queue, buffer.between(buffer.start, kept.next_offset))
                self._free(queue)

    def drop_rolled_back(self) -> bool:
        """Make room at the expense of rolled-back batches, and say whether any had to go."""
        return self._drop_all_of(q for q in self._refetchable() if q.offsets.unread()[0].chunk)

    def _drop_all_of(self, queues: Iterable[PartitionQueue[R]]) -> bool:
        outputs, has_dropped = self._outputs_size(), False
        for queue in queues:
            if self._fill(total([self._used, outputs])) <= _FILL_AFTER_DROPPING:
                break
            buffer, unread = queue.buffer, queue.offsets.unread()
            if buffer.chunks:
                self._rewind(queue, buffer.between(buffer.start, buffer.skip_gap(buffer.start)))
            unread[0].chunk, has_dropped = None, True
            self._free(queue)
        return has_dropped

    def _free(self, queue: PartitionQueue[R]) -> None:
        """Let go of the records that no longer wait to be handed out, and count the rest."""
        unread, in_hand = queue.offsets.snapshot()
        kept = 0 if queue.is_discarded else next(n for n, o in enumerate(unread) if not o.chunk)
        if queue.is_open or queue.is_discarded:
            for offsets in unread[kept:]:  # The fetch of an earlier range brings these again too.
                offsets.chunk = None
        start = next(offsets.start for offsets in unread if not offsets.chunk)
        if queue.is_open:
            self._start_buffer_at(queue, start)
            self._pass_over_compacted(queue, unread[kept])
        else:
            self._trim_closed(queue, start)
        sizes = [Size(len(batch), batch.bytes) for batch in in_hand]
        waiting = [queue.buffer.size, *(chunk.size for o in unread if (chunk := o.chunk))]
        # Records that cannot be fetched again must not keep other partitions out for ever.
        is_exempt = _is_held_up(queue) and not _can_be_refetched(queue)
        self._count(queue, total(sizes if is_exempt else sizes + waiting))
        if not (in_hand or total(waiting).records or queue.has_records_ready):
            del self._channel.occupied[queue]
        if queue.paused_for and not self._has_backlog(queue):
            queue.set_paused(PauseReason.BACKPRESSURE, False)

    def _start_buffer_at(self, queue: PartitionQueue[R], start: int) -> None:
        buffer = queue.buffer
        if not buffer.start <= start <= buffer.end:
            self._rewind(queue, Buffer(start, start, (), buffer.fetches))
        elif start > buffer.start:
            queue.buffer = buffer.between(start, buffer.end)
            self._channel.unchecked.add(queue)

    def _pass_over_compacted(self, queue: PartitionQueue[R], offsets: OffsetRange[R]) -> None:
        """A rolled-back batch that is fetched again may turn out to have no records left."""
        buffer, stop = queue.approved or queue.buffer, offsets.stop
        if stop != NO_END and buffer.skip_gap(offsets.start) >= stop:
            offsets.rest.set(OffsetRange(stop, stop))
            self._channel.note_change(queue)

    def _trim_closed(self, queue: PartitionQueue[R], start: int) -> None:
        buffer = queue.approved or queue.buffer
        start = min(max(start, buffer.start), buffer.end)
        end = buffer.skip_gap(start) if queue.is_discarded else buffer.end
        queue.buffer = queue.approved = buffer.between(start, end)

    def _rewind(self, queue: PartitionQueue[R], buffer: Buffer[R]) -> None:
        queue.buffer, queue.is_out_of_range = buffer, False
        self.rewound.add(queue)
        self._channel.changed.add(queue)
        self._channel.unchecked.add(queue)

    def _count(self, queue: PartitionQueue[R], size: Size) -> None:
        before, (records, used) = self._channel.occupied.get(queue, NOTHING), self._used
        self._used = Size(records + size.records - before.records, used + size.bytes - before.bytes)
        self._channel.occupied[queue] = size

    def _refetchable(self) -> list[PartitionQueue[R]]:
        return list(filter(_can_be_refetched, self._channel.occupied))

    def _has_backlog(self, queue: PartitionQueue[R]) -> bool:
        (records, size), limit = queue.buffer.size, self._channel.batch_limit
        return records > limit.records or (records > 1 and size > limit.bytes)

    def _outputs_size(self) -> Size:
        # Outputs may wait for a rolled-back batch, which may need room to be fetched again.
        pending = self._channel.pending_outputs()
        return total(each.size for each in pending if not each.queue.offsets.has_rollbacks)

    def _used_with_outputs(self) -> Size:
        return total([self._used, self._outputs_size()])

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
    return queue.is_paused or PauseReason.UNKNOWN_TOPIC_ID in queue.paused_for


def _can_be_refetched(queue: PartitionQueue[R]) -> bool:
    return queue.is_open and not queue.is_out_of_range
