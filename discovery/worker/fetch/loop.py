"""The reader thread's loop: from the source's reader into the channel."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from queue import Empty
from typing import Generic

from discovery.channel import Channel, PartitionQueue
from discovery.channel.channel import Delivery
from discovery.model.errors import ChannelFullError
from discovery.model.partition import Partition, Unavailable
from discovery.model.record import R
from discovery.runtime.waiting import Clock
from discovery.source import Fetched, OutOfRange, Reader
from discovery.worker.fetch.retrying_reader import RetryingReader
from discovery.worker.relay import Relay

_PATIENCE = 0.25  # How long a full channel may keep the lanes with no backlog waiting.
_BACKLOG = 256  # Records in one read. With fewer, a second hand-over would cost more than it saves.


class FetchLoop(Generic[R]):
    """Keeps the reader's assignment equal to the lanes that want records, and moves those.

    `attention` is called when a lane is stuck, unreadable or at its end, or outputs fill the
    channel: all matters for the control thread. So is `check`, called when batches await one.
    """

    def __init__(
        self,
        reader: Reader[R],
        channel: Channel[R],
        attention: Callable[[], None],
        check: Callable[[], None],
        clock: Clock,
    ) -> None:
        self.reader = RetryingReader(reader, clock)
        self.arrived_at = self.backlog_at = -math.inf
        """When records last came, and when there were last more than could be taken at once."""
        self._read_at_hand: Callable[[int], list[Fetched[R]]] = lambda limit: []
        self._check = check
        self._channel = channel
        self._attention = attention
        self._clock = clock
        self.step_began = math.inf
        self.relay = Relay(self.move_what_is_at_hand)
        self._torn = False  # Whether that was cut short, so that records may have been dropped.
        self._fetching: dict[Partition, PartitionQueue[R]] = {}
        self._staged: list[Delivery[R]] = []
        self._out_of_range: list[PartitionQueue[R]] = []
        self._full_since: float | None = None

    def step(self, timeout: float) -> None:
        """Read once and put once; each may wait for `timeout` seconds."""
        self.step_began = self._clock()
        if self._torn:
            self._start_over()
        self._follow_lanes(0 if self._fetching else timeout)
        if not self._staged:
            self._full_since = None
            patience = timeout if self._fetching else 0
            self._stage(self.reader.read(self._channel.transaction_capacity, patience))
        count = sum([len(delivery[1]) for delivery in self._staged])
        if count:
            self.arrived_at = self.step_began
        hurried = self._channel.crowded and self._full_since is None  # Worth a look before waiting.
        if self._staged and not self._put(0 if hurried else timeout):
            self._relieve()
        elif self._out_of_range:
            for lane in self._out_of_range:
                lane.stuck = True
                self._channel.changed.put(lane)
            self._out_of_range.clear()
            self._attention()
        elif count >= _BACKLOG:
            self.backlog_at = self.step_began
            self.relay.offer(timeout)

    def move_what_is_at_hand(self) -> bool:
        """On the application's thread, where a signal handler may raise at any point."""
        channel, limit = self._channel, self._channel.transaction_capacity
        is_routine = not (self._torn or self._staged or channel.crowded) and channel.changed.empty()
        if not (is_routine and self.reader.is_settled and channel.has_room(limit)):
            return False
        self._torn = True
        self._stage(self._read_at_hand(limit))
        moved = bool(self._staged) and self._put(0)
        self._torn = False
        return moved

    def _start_over(self) -> None:
        """Have every lane fetched anew from its own position."""
        lanes = list(self._fetching.values())
        self._stop_fetching(lanes)
        for lane in lanes:
            self._channel.changed.put(lane)
        self._torn = False
        self._attention()

    def _follow_lanes(self, timeout: float) -> None:
        if not timeout and self._channel.changed.empty():
            return
        # Each lane is judged once, since other threads may change it again meanwhile.
        wanted = {lane: lane.wants_records for lane in self._changed_lanes(timeout)}
        started = [lane for lane, wants in wanted.items() if wants and not self._is_fetching(lane)]
        replaced = [self._fetching.get(lane.partition) for lane in started]
        resting = [lane for lane, wants in wanted.items() if not wants]
        self._stop_fetching([*resting, *filter(None, replaced)])
        for lane in resting:
            if lane.paused:
                self._channel.rewind(lane)
            elif lane.doubted:
                self._channel.drop_unchecked(lane)
        if started:
            self._fetching.update((lane.partition, lane) for lane in started)
            self.reader.assign(started)

    def _is_fetching(self, lane: PartitionQueue[R]) -> bool:
        return self._fetching.get(lane.partition) is lane

    def _stop_fetching(self, lanes: Iterable[PartitionQueue[R]]) -> None:
        """Also drops what was read and not yet put, so each lane resumes at its `next_offset`."""
        if stopped := set(filter(self._is_fetching, lanes)):
            self.reader.unassign([self._fetching.pop(old.partition).partition for old in stopped])
            self._staged = [delivery for delivery in self._staged if delivery[0] not in stopped]
            self._out_of_range = [lane for lane in self._out_of_range if lane not in stopped]

    def _changed_lanes(self, timeout: float) -> Iterator[PartitionQueue[R]]:
        try:
            yield self._channel.changed.get(timeout=timeout)
            while True:
                yield self._channel.changed.get_nowait()
        except Empty:
            return

    def _stage(self, items: Iterable[Fetched[R] | OutOfRange | Unavailable]) -> None:
        for item in items:
            if isinstance(item, Fetched):
                lane = self._fetching[item.partition]
                if lane.end is not None and item.next_offset >= lane.end:
                    item = _up_to(lane.end, item)
                lane.epoch = item.epoch or lane.epoch
                self._staged.append((lane, item.records, item.next_offset, item.size))
            elif isinstance(item, OutOfRange):
                self._out_of_range.append(self._fetching[item.partition])
            else:
                self._mark_unreadable(item)

    def _put(self, timeout: float) -> bool:
        try:
            with self._channel.putting(timeout) as staged:
                staged += self._staged
        except ChannelFullError:
            return False
        self._staged = []
        if self._channel.checks_topic_ids:
            self._check()
        for lane, *_ in staged:
            if lane.end is not None and lane.at_end:
                self._channel.changed.put(lane)
                self._attention()
        return True

    def _relieve(self) -> None:
        """Keep a backlog from starving the other lanes.

        Shedding costs a second fetch of what was fetched ahead, so it waits for a likely victim.
        """
        if self._channel.outbox():
            self._attention()
        now = self.backlog_at = self._clock()
        if self._full_since is None:
            self._full_since = now
        empty = [lane for lane in self._fetching.values() if not lane.waiting]
        if (empty and now - self._full_since >= _PATIENCE) or (
            self._channel.crowded and any(lane.is_behind for lane in empty)
        ):
            self._stop_fetching(self._channel.shed())

    def _mark_unreadable(self, unavailable: Unavailable) -> None:
        for partition, lane in self._fetching.items():
            is_meant = unavailable.partition_id in (None, partition.id)
            if partition.topic == unavailable.topic and is_meant:
                lane.unreadable = unavailable.error
        self._attention()


def _up_to(end: int, fetched: Fetched[R]) -> Fetched[R]:
    records = fetched.records[: bisect_left(fetched.records, end, key=lambda r: r.offset())]
    size = fetched.size * len(records) // (len(fetched.records) or 1)
    return Fetched(fetched.partition, records, end, size, fetched.epoch)
