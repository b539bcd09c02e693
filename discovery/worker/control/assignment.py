"""The partitions a worker holds, and how each change reaches the channel and the application."""

import logging
import threading
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Generic

from discovery.channel import Channel, Notice, PartitionQueue
from discovery.model.claim import Commit
from discovery.model.errors import ConfigError
from discovery.model.events import Event, PartitionsAdded
from discovery.model.partition import Partition
from discovery.model.record import R

log = logging.getLogger("discovery")

_LONGEST_ELECTION = 30.0


@dataclass(slots=True, eq=False)
class OwnedPartition(Generic[R]):
    """A partition that is being read."""

    lane: PartitionQueue[R]
    generation: int
    stored: Commit | None
    """What the store holds, as far as this worker knows."""
    saved: int
    """The position that a restart would resume from."""

    @property
    def unread(self) -> range:
        return range(self.lane.next_offset, self.lane.known_end or 0)

    @property
    def awaits_application(self) -> bool:
        lane = self.lane
        # A gated lane is not even fetched until the application takes something.
        gated = lane.gated_at is not None and lane.gated_at < (lane.known_end or lane.end or 0)
        return not lane.paused and bool(lane.waiting or lane.taken or gated)


class Assignment(Generic[R]):
    """Changed by the control thread alone, except for pauses. Any thread may take `snapshot`."""

    def __init__(self, channel: Channel[R]) -> None:
        self.held: dict[Partition, OwnedPartition[R]] = {}
        self.wanted: set[Partition] = set()
        """This shard's, but not taken yet."""
        self.missing: set[str] = set()
        self._unanswered: dict[Partition, tuple[float, float]] = {}  # First and last time.
        self._channel = channel
        self._lock = threading.Lock()
        self._draining: list[
            PartitionQueue[R]
        ] = []  # Retired, and still within the reach of a pause.
        self._paused: dict[str, dict[int | None, bool]] = {}  # None stands for the whole topic.

    def snapshot(self) -> tuple[list[OwnedPartition[R]], list[Partition], list[str]]:
        with self._lock:
            holdings, wanted, missing = self.held.copy(), self.wanted.copy(), self.missing.copy()
        return [holdings[p] for p in sorted(holdings)], sorted(wanted), sorted(missing)

    def note_answers(
        self, asked: Iterable[Partition], answered: Container[Partition], now: float
    ) -> None:
        """Keep track of the partitions whose offsets cannot be looked up."""
        for partition in asked:
            if partition in answered:
                self._unanswered.pop(partition, None)
            else:
                since, _ = self._unanswered.get(partition, (now, now))
                self._unanswered[partition] = since, now

    def is_unanswered(self, partition: Partition) -> bool:
        return partition in self._unanswered

    def draining(self) -> dict[Partition, PartitionQueue[R]]:
        """For each partition, the earliest retired lane whose batches are not all finished."""
        return {lane.partition: lane for lane in reversed(self._draining) if not lane.drained}

    def unreadable(self, why_unanswered: Callable[[Partition], str]) -> dict[str, str]:
        """Why, for each topic that the reader is refused or that has long had no leader."""
        silent = {
            p.topic: f"{p} has not answered for a while: {why_unanswered(p)}"
            for p, (since, last) in self._unanswered.items()
            if last - since >= _LONGEST_ELECTION
            # That would end a bounded read, which can still be completed.
            if p not in self.held or self.held[p].lane.end is None
        }
        refused = {p.topic: h.lane.unreadable for p, h in self.held.items() if h.lane.unreadable}
        return silent | refused

    def report(
        self,
        event: Event,
        topic: str | None = None,
        after: Sequence[PartitionQueue[R]] = (),
        opens: Sequence[PartitionQueue[R]] = (),
    ) -> None:
        """Log `event` now, and queue it for the application."""
        log.log(event.level, "%s", event)
        self._channel.post(Notice(event, topic, after, opens))

    def take(self, holdings: Collection[OwnedPartition[R]]) -> None:
        lanes = sorted((holding.lane for holding in holdings), key=attrgetter("partition"))
        with self._lock:
            for holding in holdings:
                self._install(holding, gated_at=holding.lane.next_offset)
                self.wanted.discard(holding.lane.partition)
        for topic, group in groupby(lanes, key=lambda lane: lane.partition.topic):
            opened = list(group)
            partitions = tuple(lane.partition for lane in opened)
            offsets = tuple(lane.next_offset for lane in opened)
            self.report(PartitionsAdded(partitions, offsets), topic, opens=opened)

    def drop(self, partitions: Iterable[Partition]) -> dict[Partition, OwnedPartition[R]]:
        """Let go of partitions that are gone. What was already fetched is still handed out."""
        dropped = {}
        with self._lock:
            for partition in partitions:
                self.wanted.discard(partition)
                self._unanswered.pop(partition, None)
                if holding := self.held.pop(partition, None):
                    self._retire(holding.lane)
                    dropped[partition] = holding
        return dropped

    def seek(self, holding: OwnedPartition[R], offset: int, event: Event, *, drain: bool) -> None:
        """Go on from `offset` once the application has had `event`.

        With `drain`, what was fetched comes first, and the commit stays put until then.
        """
        old = holding.lane
        with self._lock:
            # A reset also gives up the batches from before a gap or a recreation.
            earlier = [] if drain else [e for e in self._draining if e.partition == old.partition]
            for lane in (*earlier, old):
                self._retire(lane, drop=not drain)
            holding.lane = PartitionQueue(old.partition, offset, old.end)
            holding.lane.previous = old if drain and not old.drained else None
            holding.lane.known_end, holding.lane.high_watermark = old.known_end, old.high_watermark
            self._install(holding, self._channel.progress([old])[old] if drain else offset)
        self.report(event, old.partition.topic, after=[old], opens=[holding.lane])

    def set_paused(self, targets: Collection[Partition | str], paused: bool) -> None:
        """Pause or resume partitions, or whole topics with the partitions they may yet get."""
        for target in targets:
            if not isinstance(target, Partition | str):
                raise ConfigError(f"pause and resume take partitions and topics, not {target!r}")
        with self._lock:
            for target in targets:
                if isinstance(target, str):
                    self._paused[target] = {None: paused}
                else:
                    self._paused.setdefault(target.topic, {})[target.id] = paused
            self._paused = {t: ids for t, ids in self._paused.items() if any(ids.values())}
            for lane in (*(holding.lane for holding in self.held.values()), *self._draining):
                if lane.paused != self._is_paused(lane.partition):
                    self._channel.set_paused(lane, not lane.paused)

    def _retire(self, lane: PartitionQueue[R], *, drop: bool = False) -> None:
        self._channel.retire(lane, drop=drop)
        self._draining = [old for old in dict.fromkeys([*self._draining, lane]) if not old.drained]

    def _install(self, holding: OwnedPartition[R], gated_at: int) -> None:
        lane = holding.lane
        lane.gated_at, lane.paused = gated_at, self._is_paused(lane.partition)
        self.held[lane.partition] = holding

    def _is_paused(self, partition: Partition) -> bool:
        ids: Mapping[int | None, bool] = self._paused.get(partition.topic, {})
        return ids.get(partition.id, ids.get(None, False))
