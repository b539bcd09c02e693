"""The channel: lanes served in turn, within one budget of records and bytes."""

import threading
from bisect import bisect
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter
from queue import SimpleQueue
from typing import Generic

from discovery.channel.accounts import Accounts
from discovery.channel.lane import BufferedBatch, PartitionQueue
from discovery.channel.notices import Notice, first_ready
from discovery.channel.packing import Packer
from discovery.model.errors import ChannelFullError
from discovery.model.record import R
from discovery.model.status import ChannelStatus
from discovery.runtime.forks import ForkGuard
from discovery.runtime.waiting import Notifier

Delivery = tuple[PartitionQueue[R], list[R], int, int]
"""A lane, its next records, the offset after them, and their size in bytes."""

_BATCHES_BY_SIZE = 32  # So that a few stuck batches of large records cannot fill the channel.
_SHED_TO = 0.75


class Channel(Generic[R]):
    """Puts and takes are transactions, as in Flume's memory channel.

    A taken batch keeps its room until it is finished, so a rollback always fits. One that
    carries outputs keeps it until they are committed. Thread-safe, but not for signal handlers.

    Python raises a `KeyboardInterrupt` only on entering a function, after a call into C, or at
    the end of a loop. The stretches marked "whole" have none of these after their first change.
    """

    def __init__(
        self, capacity: int, byte_capacity: int, transaction_capacity: int, batch_size: int
    ) -> None:
        self.transaction_capacity = transaction_capacity
        self.notifier = Notifier()
        """Rings when there may be something to take."""
        self.changed: SimpleQueue[PartitionQueue[R]] = SimpleQueue()
        """Lanes whose `wants_records` may have changed, for the reader to follow."""
        self.crowded = False
        """Whether a taker is idle because all that waits is for busy lanes."""
        self.send_refusal: str | None = None
        """Why batches may not send, if so."""
        self.holds_outputs_back = False
        """Whether outputs wait for the batches before them, to be stored with their offset."""
        self.checks_topic_ids = False
        """Whether a batch is handed out only after `pass_check`."""
        self._accounts = Accounts(capacity, byte_capacity)
        self._packer = Packer[R](self, batch_size, byte_capacity // _BATCHES_BY_SIZE)
        self._lock = threading.Lock()
        self.fork_guard = ForkGuard()
        self._room = Notifier()
        self._turns: OrderedDict[PartitionQueue[R], None] = OrderedDict()
        self._notices: deque[Notice] = deque()
        self._paused: list[
            PartitionQueue[R]
        ] = []  # Those with records that cannot be dropped to make room.
        self._outbox: list[BufferedBatch[R]] = []
        self._turned_away = 0
        self._unchecked: set[PartitionQueue[R]] = (
            set()
        )  # Those with records since their last check.
        self._checking: set[PartitionQueue[R]] = set()

    @contextmanager
    def putting(self, keep_alive: float) -> Iterator[list[Delivery[R]]]:
        """Stage deliveries in a list, and put all of them or none.

        Raises `ChannelFullError` if there is no room within `keep_alive` seconds.
        """
        staged: list[Delivery[R]] = []
        try:
            yield staged
        finally:
            count = sum([len(delivery[1]) for delivery in staged])
            self._accounts.put_attempts += count
        if count > self.transaction_capacity:
            raise ValueError(f"{count} records in a put of at most {self.transaction_capacity}")
        if not self._room.wait_for(lambda: self._fits(count), keep_alive):
            self._turned_away = count
            self.notifier.notify()
            raise ChannelFullError
        with self._lock:
            self._turned_away = 0
            for lane, records, next_offset, size in staged:
                if not lane.retired:
                    self._append(lane, records, next_offset, size)
        self.notifier.notify()

    def take(
        self,
        receipts: list[BufferedBatch[R]] | None = None,
        notices: list[Notice] | None = None,
        *,
        exclusive: bool = False,
        except_topic: str | None = None,
    ) -> BufferedBatch[R] | Notice | None:
        """A notice that is due, or else the next lane's batch. Never waits.

        With `exclusive`, a lane gives nothing more until its last batch is settled. Either is first
        noted in `receipts` or `notices`, so that it can be given back after a `KeyboardInterrupt`.
        """
        with self._lock:
            if self._notices and (notice := first_ready(self._notices, settled=exclusive)):
                if notices is not None:
                    notices.append(notice)
                self._notices.remove(notice)
                return notice
            for lane in self._turns:
                busy = exclusive and (lane.taken or lane.partition.topic == except_topic)
                if lane.waiting and not busy and not (lane.previous and lane.has_earlier_waiting):
                    break
            else:
                self._accounts.take_attempts += 1
                self.crowded = exclusive and bool(self._turns)
                return None
            self.crowded = False
            parcel = lane.waiting[0]
            if receipts is not None:
                receipts.append(parcel)
            parcel.fresh = False  # Whole.
            lane.taken += [parcel]
            del lane.waiting[0]
            self._accounts.take_attempts += parcel.length
            self._accounts.in_flight += parcel.length
            if lane.waiting and not lane.waiting[0].unchecked:
                self._turns.move_to_end(lane)
            else:
                del self._turns[lane]
            if lane.shed and len(lane.waiting) <= 1:
                lane.shed = False
                self.changed.put(lane)
            return parcel

    def finish(self, parcel: BufferedBatch[R]) -> None:
        """Commit a take."""
        with self._lock:
            if parcel not in parcel.lane.taken:
                return
            if parcel.outputs:  # Whole.
                self._outbox += [parcel]
            else:
                self._accounts.free(parcel)
            self._accounts.in_flight -= parcel.length
            self._accounts.unfinished -= parcel.length
            self._accounts.take_successes += parcel.length
            self._accounts.finished_bytes += parcel.size
            parcel.lane.taken.remove(parcel)
        self._room.notify()
        self.notifier.notify()

    def give_back(self, parcel: BufferedBatch[R]) -> None:
        """Roll a take back, to its place at the head of its lane."""
        with self._lock:
            lane = parcel.lane
            if parcel not in lane.taken:
                return
            index, again = lane.taken.index(parcel), parcel.again()
            place = bisect(lane.waiting, parcel.first_offset, key=attrgetter("first_offset"))
            if lane.abandoned:  # Whole.
                self._accounts.write_off(parcel)
            elif not lane.paused:
                self._turns[lane] = None
            parcel.outputs = []
            del lane.taken[index]
            self._accounts.in_flight -= parcel.length
            self._accounts.rollbacks += 1
            if not lane.abandoned:
                lane.waiting.insert(place, again)
            if lane in self._turns:
                self._turns.move_to_end(lane, last=False)
        self.notifier.notify()

    def post(self, notice: Notice, *, again: bool = False) -> None:
        """Queue a notice, or put one that was taken back at the head."""
        with self._lock:
            if not again:
                self._notices.append(notice)
            elif notice not in self._notices:
                self._notices.appendleft(notice)
        self.notifier.notify()

    def open(self, lanes: Iterable[PartitionQueue[R]]) -> None:
        """Let gated lanes be fetched."""
        with self._lock:
            for lane in lanes:
                lane.gated_at = None
                self.changed.put(lane)

    def retire(self, lane: PartitionQueue[R], *, drop: bool = False) -> None:
        """Accept no more for `lane`. What waits in it is still handed out, unless `drop`."""
        with self._lock:
            lane.retired = True
            self._drop_unchecked(lane)
            if drop:
                lane.abandoned = True
                self._trim(lane, keep=0, fresh_only=False)
            self.changed.put(lane)

    def set_paused(self, lane: PartitionQueue[R], paused: bool) -> None:
        with self._lock:
            lane.paused = paused
            if paused:
                self._turns.pop(lane, None)
                if not lane.can_be_refetched:
                    self._paused = [old for old in (*self._paused, lane) if not old.drained]
            elif lane.has_batch_ready:
                self._turns[lane] = None
            self.changed.put(lane)
        self.notifier.notify()

    def rewind(self, lane: PartitionQueue[R]) -> None:
        """Drop a resting lane's queue, to be fetched again. For the reader thread only."""
        with self._lock:
            if lane.can_be_refetched:
                self._trim(lane, keep=0)
                lane.shed = False

    def begin_check(self) -> dict[PartitionQueue[R], list[BufferedBatch[R]]]:
        """The lanes with records since their last check, each with the batches that await it."""
        with self._lock:
            self._checking = {lane for lane in self._checking | self._unchecked if not lane.retired}
            self._unchecked = set()
            found = {lane: [p for p in lane.waiting if p.unchecked] for lane in self._checking}
            for parcel in chain.from_iterable(found.values()):
                parcel.sealed = True
            return found

    def pass_check(self, checked: Mapping[PartitionQueue[R], list[BufferedBatch[R]]]) -> None:
        """Hand these batches out: their topics had the same ids after they were fetched."""
        with self._lock:
            for lane, parcels in checked.items():
                self._checking.discard(lane)
                for parcel in parcels:
                    parcel.unchecked = False
                if lane.doubted:
                    lane.doubted = False
                    self.changed.put(lane)
                if lane.has_batch_ready:
                    self._turns[lane] = None
        self.notifier.notify()

    def doubt(self, lanes: Iterable[PartitionQueue[R]]) -> None:
        """Rest lanes that cannot be checked, so that their batches do not fill the channel."""
        with self._lock:
            for lane in lanes:
                lane.doubted = True
                self.changed.put(lane)

    def drop_unchecked(self, lane: PartitionQueue[R]) -> None:
        """For the reader thread only, once it has stopped fetching `lane`."""
        with self._lock:
            self._drop_unchecked(lane)

    def shed(self) -> list[PartitionQueue[R]]:
        """Rest the lanes with a backlog, and trim the longest to make room for the others.

        For the reader thread, which must stop fetching the lanes returned before its next put.
        """
        with self._lock:
            lanes = [lane for lane in self._turns if lane.can_be_refetched]
            backlogged = [lane for lane in lanes if len(lane.waiting) > 1]
            for lane in backlogged:
                lane.shed = True
            for keep in reversed(range(1, max((len(b.waiting) for b in backlogged), default=0))):
                if self._accounts.fill <= _SHED_TO:
                    break
                for lane in backlogged:
                    self._trim(lane, keep)
            return backlogged

    def progress(self, lanes: Iterable[PartitionQueue[R]]) -> dict[PartitionQueue[R], int]:
        with self._lock:
            return {lane: lane.position for lane in lanes}

    def outbox(self) -> list[BufferedBatch[R]]:
        """The finished batches whose outputs await a commit."""
        with self._lock:
            return self._outbox.copy()

    def release(self, parcels: Collection[BufferedBatch[R]]) -> None:
        """Free the room of batches whose outputs are committed."""
        released = set(parcels)
        with self._lock:
            self._outbox = [parcel for parcel in self._outbox if parcel not in released]
            for parcel in released:
                self._accounts.free(parcel)
        self._room.notify()

    def has_room(self, count: int) -> bool:
        return self._accounts.has_room(count)

    @property
    def jammed(self) -> bool:
        """Whether nothing can move until the application settles a batch that it holds."""
        with self._lock:
            if not self._turned_away or self._fits(self._turned_away) or self._turns:
                return False
            freed_soon = any(
                not self.holds_outputs_back or parcel.next_offset <= parcel.lane.position
                for parcel in self._outbox
            )
            lanes = self._checking | self._unchecked
            checked_soon = any(lane.waiting and lane.waiting[-1].unchecked for lane in lanes)
            return self._accounts.in_flight > 0 and not (freed_soon or checked_soon)

    def status(self) -> ChannelStatus:
        with self._lock:
            return self._accounts.status()

    def _fits(self, count: int) -> bool:
        if not count or self._accounts.has_room(count):
            return True
        # Past the budget, or a deleted topic that is paused could hold up all the others.
        idle = not (self._turns or self._accounts.in_flight or self._outbox)
        return idle and any(lane.paused and lane.waiting for lane in self._paused)

    def _append(
        self, lane: PartitionQueue[R], records: list[R], next_offset: int, size: int
    ) -> None:
        if count := len(records):
            self._packer.pack(lane, records, next_offset, size)  # Whole.
            if not (lane.paused or lane.waiting[0].unchecked):
                self._turns[lane] = None
            self._unchecked |= {lane}
            self._accounts.held += count
            self._accounts.held_bytes += size
            self._accounts.unfinished += count
            self._accounts.put_successes += count
        lane.next_offset = next_offset
        lane.unreadable = None

    def _drop_unchecked(self, lane: PartitionQueue[R]) -> None:
        if lane.waiting and lane.waiting[-1].unchecked:
            self._trim(lane, keep=sum(not parcel.unchecked for parcel in lane.waiting))
            lane.shed = lane.stuck = False  # Both spoke of what is now to be fetched again.

    def _trim(self, lane: PartitionQueue[R], keep: int, *, fresh_only: bool = True) -> None:
        while len(lane.waiting) > keep and (lane.waiting[-1].fresh or not fresh_only):
            parcel = lane.waiting.pop()
            lane.next_offset = parcel.first_offset
            self._accounts.write_off(parcel)
        if not lane.waiting:
            self._turns.pop(lane, None)
