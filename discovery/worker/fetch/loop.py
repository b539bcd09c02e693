"""From the source's reader into the channel."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Generic

from discovery.channel import Channel, PartitionQueue
from discovery.channel.buffer import Size
from discovery.channel.writer import ChannelWriter
from discovery.model.partition import Partition, Unavailable
from discovery.model.record import R
from discovery.runtime.waiting import Clock
from discovery.source import Fetched, OutOfRange
from discovery.worker.batch_sizer import BatchSizer
from discovery.worker.fetch.refetching import RefetchAllowance, StuckQueues
from discovery.worker.fetch.retrying_reader import RetryingReader

_MOST_PER_READ = 2000  # Enough to pay for a hand-over, and few enough for the processor's cache.
_PATIENCE = 0.25  # How long a full channel may keep the partitions with no backlog waiting.
_BACKLOG = 256  # Records in one read.
_OUTPUTS_TO_COMMIT = 0.25  # Of the channel. So many do not wait for the commit interval.
_MOST_HELD_BY_STUCK = 0.5
_RECOUNT_INTERVAL = 1.0


class FetchLoop(Generic[R]):
    """Owns the reader, and keeps its assignment equal to the queues that want records.

    Only the fetch thread calls it. It calls `examine` when a queue is out of range, unreadable or
    at its end, or outputs fill the channel, and `check` when records wait for approval.
    """

    def __init__(
        self,
        reader: RetryingReader[R],
        channel: Channel[R],
        batch_sizer: BatchSizer,
        examine: Callable[[], None],
        check: Callable[[], None],
        clock: Clock,
    ) -> None:
        self.reader = reader
        self.step_began = math.inf
        self.arrived_at = self.backlog_at = -math.inf
        """When records last came, and when there were last more than could be taken at once."""
        self.active_at = clock()
        """When a queue last changed, as by an acknowledgement, or was kept waiting."""
        self._channel, self._writer = channel, ChannelWriter(channel)
        self._batch_sizer = batch_sizer
        self._examine, self._check, self._clock = examine, check, clock
        self._per_read = max(1, min(_MOST_PER_READ, channel.capacity.records // 4))
        self._fetching: dict[Partition, PartitionQueue[R]] = {}
        self._staged: list[tuple[PartitionQueue[R], Fetched[R]]] = []  # Read, and not yet put.
        self._out_of_range: list[PartitionQueue[R]] = []  # After what is staged.
        self._full_since: float | None = None
        self._recount_at = 0.0
        self._rollbacks_dropped_at = -math.inf
        self._stuck = StuckQueues[R]()
        self._refetching = RefetchAllowance(channel.capacity)

    def step(self, timeout: float) -> None:
        """Read once and put once; each may wait for `timeout` seconds."""
        channel, now = self._channel, self._clock()
        self.step_began = now
        if now >= self._recount_at:  # Ctrl-C may have kept the application from noting a change.
            channel.changed.update(channel.occupied)
            self._recount_at = now + _RECOUNT_INTERVAL
        if channel.has_outputs_to_write(_OUTPUTS_TO_COMMIT):
            self._examine()
        self._wait_for(lambda: bool(self._fetching), timeout)
        if not self._staged:
            self._full_since, channel.turned_away = None, 0
            self._read(timeout if self._fetching else 0)
        if count := self._staged_count():
            self.arrived_at = now
        if count >= _BACKLOG:
            self.backlog_at = now
        if self._staged and not self._put(timeout):
            self._relieve_backpressure()
        elif self._out_of_range:
            for queue in self._out_of_range:
                queue.is_out_of_range = True
                channel.changed.add(queue)
            self._out_of_range.clear()
            self._examine()

    def _read(self, timeout: float) -> None:
        reader = self.reader
        if not reader.keeps_backlogs_apart or self._wait_for(self._wants_backlogs, timeout):
            self._stage(reader.read(self._per_read, timeout, self._batch_sizer.demand))
            return
        self._note_backpressure()
        self._writer.drop_paused()
        self._drop_stuck()
        self._stage(reader.read_caught_up(self._per_read, self._batch_sizer.demand))

    def _drop_stuck(self) -> None:
        """Behind a stuck handler, a few partitions would keep every other backlog out."""
        if self._batch_sizer.slots > 1 and len(self._fetching) > 1:
            stuck = self._stuck.find(self._channel, self._clock())
            if self._writer.share_held_by(stuck) > _MOST_HELD_BY_STUCK:
                self._writer.cut_back_to_one_batch(stuck)

    def _wants_backlogs(self) -> bool:
        """They may fill the whole channel only if the application has nothing else to do."""
        if self._writer.has_room_for_backlogs():
            return True
        channel = self._channel
        return channel.is_exhausted and (not channel.has_idle_handler or self._has_starved_queue())

    def _has_starved_queue(self) -> bool:
        return any(queue.unfetched for queue in self._fetching.values() if not queue.buffer.chunks)

    def _wait_for(self, condition: Callable[[], bool], timeout: float) -> bool:
        def look() -> bool:
            self._follow_queues()
            return condition()

        return self._channel.for_fetch_thread.wait_for(look, timeout)

    def _follow_queues(self) -> None:
        # Each queue is judged once, since other threads may change it again meanwhile.
        wanted = {queue: queue.wants_records for queue in self._writer.follow_changes()}
        if not wanted:
            return
        self.active_at = self.step_began
        rewound, self._writer.rewound = self._writer.rewound, set()
        self._stop_fetching([*rewound, *(queue for queue, wants in wanted.items() if not wants)])
        if started := [q for q, wants in wanted.items() if wants and not self._is_fetching(q)]:
            self._stop_fetching(filter(None, [self._fetching.get(q.partition) for q in started]))
            self._fetching.update((queue.partition, queue) for queue in started)
            self.reader.assign(started)

    def _is_fetching(self, queue: PartitionQueue[R]) -> bool:
        return self._fetching.get(queue.partition) is queue

    def _stop_fetching(self, queues: Iterable[PartitionQueue[R]]) -> None:
        """Also drops what was read and not yet put, so each resumes at its buffer's end."""
        if stopped := set(filter(self._is_fetching, queues)):
            self.reader.unassign([self._fetching.pop(old.partition).partition for old in stopped])
            self._staged = [each for each in self._staged if each[0] not in stopped]
            self._out_of_range = [queue for queue in self._out_of_range if queue not in stopped]

    def _stage(self, items: Iterable[Fetched[R] | OutOfRange | Unavailable]) -> None:
        for item in items:
            if isinstance(item, Fetched):
                queue = self._fetching[item.partition]
                is_past_end = queue.end is not None and item.next_offset >= queue.end
                self._staged.append((queue, _up_to(queue.end or 0, item) if is_past_end else item))
            elif isinstance(item, OutOfRange):
                self._out_of_range.append(self._fetching[item.partition])
            else:
                self._mark_unreadable(item)

    def _staged_count(self) -> int:
        return sum([len(fetched.records) for _, fetched in self._staged])

    def _has_room(self) -> bool:
        return self._writer.has_room(self._staged_count())

    def _put(self, timeout: float) -> bool:
        if not self._has_room():
            self._follow_queues()
            self._writer.drop_paused()
            # Batches that are rolled back again and again never make room, however long the wait.
            if self._clock() - self._rollbacks_dropped_at < _PATIENCE and not self._has_room():
                self._drop_rolled_back()
            # An idle handler is reason to look at the budgets before waiting.
            is_hurried = self._channel.has_idle_handler and self._full_since is None
            self._wait_for(self._has_room, 0 if is_hurried else timeout)
        if not self._writer.put(self._staged):
            return False
        staged, self._staged = self._staged, []
        if self._channel.checks_topic_ids:
            self._check()
        if any(queue.is_fetched_to_end for queue, _ in staged):
            self._examine()
        return True

    def _relieve_backpressure(self) -> None:
        """Keep a backlog from starving the other partitions.

        That costs a second fetch of what was prefetched, so it waits for a likely victim.
        """
        now = self._note_backpressure()
        if self.reader.keeps_backlogs_apart:
            self._drop_stuck()
        if self._full_since is None:
            self._full_since = now
        is_urgent = self._channel.has_idle_handler and self._has_starved_queue()
        has_victim = any(not queue.buffer.chunks for queue in self._fetching.values())
        if not (is_urgent or (has_victim and now - self._full_since >= _PATIENCE)):
            return
        counters = self._channel.counters
        finished = Size(int(counters.acknowledged), int(counters.acknowledged_bytes))
        if not self.reader.keeps_backlogs_apart or self._refetching.spend(finished, now):
            self._writer.enforce_budgets()
            self._drop_rolled_back()

    def _note_backpressure(self) -> float:
        if self._channel.pending_outputs():
            self._examine()
        self.backlog_at = self.active_at = self._clock()
        return self.backlog_at

    def _drop_rolled_back(self) -> None:
        if self._writer.drop_rolled_back():
            self._rollbacks_dropped_at = self._clock()

    def _mark_unreadable(self, unavailable: Unavailable) -> None:
        topic, id = unavailable.topic, unavailable.partition_id
        for partition in self._fetching if id is None else [Partition(topic, id)]:
            if partition.topic == topic and (queue := self._fetching.get(partition)):
                queue.unreadable = unavailable.error
        self._examine()


def _up_to(end: int, fetched: Fetched[R]) -> Fetched[R]:
    records = fetched.records[: bisect_left(fetched.records, end, key=lambda r: r.offset())]
    size = fetched.size * len(records) // (len(fetched.records) or 1)
    return Fetched(fetched.partition, records, end, size, fetched.epoch)
