"""Which claims a heartbeat reads and renews. No IO, and time is passed in."""

import heapq
import math
from collections.abc import Collection, Mapping, Set
from dataclasses import replace
from typing import NamedTuple
from zlib import crc32

from discovery.model.claim import LONGEST_HEARTBEAT, Liveness
from discovery.model.partition import Partition

_FEW = 8  # Up to this many claims are all renewed at every heartbeat.
_RENEWED_IN_TURN = 2  # With the longest names, this comes to about 70 MB a day.
_READ_EVERY = 3  # Heartbeats. By default, a reset or a rival is then noticed within 15 s.


class _Stored(NamedTuple):
    deadline: float
    liveness: Liveness | None
    note: object


class RenewalSchedule:
    """Owns the choice of the liveness partition, and each claim's deadline. On the control thread.

    Every heartbeat renews the claim on the liveness partition. The other claims point to it, and
    are renewed in turn, each within the interval that it stated when it was stored.
    """

    def __init__(self, heartbeat: float) -> None:
        self.liveness: Liveness | None = None
        """None while every heartbeat renews every claim."""
        self.can_store_liveness = True
        self._heartbeat = self._interval = heartbeat
        self._stored: dict[Partition, _Stored] = {}
        self._epoch = self._turn = 0

    def terms(self, partition: Partition) -> tuple[float, Liveness | None]:
        """The renewal interval and the liveness that a claim on `partition` is to state."""
        if self.liveness and partition == self.liveness.partition:
            return self._heartbeat, replace(self.liveness, partition=None)
        return self._interval, self.liveness

    def note_stored(self, partition: Partition, note: object, now: float) -> None:
        self._stored[partition] = _Stored(now + self.terms(partition)[0], self.liveness, note)

    def forget(self, partition: Partition) -> None:
        """The store does not hold the claim last noted, so the next heartbeat renews it."""
        self._stored.pop(partition, None)

    def to_read(self, partitions: Collection[Partition]) -> list[Partition]:
        """The claims that this heartbeat checks, besides those that it renews."""
        if not self.liveness:
            return []
        self._turn = turn = (self._turn + 1) % _READ_EVERY
        fixed = self.liveness.partition
        return [p for p in partitions if _scatter(p) % _READ_EVERY == turn or p == fixed]

    def to_renew(
        self, notes: Mapping[Partition, object], failing: Set[Partition], now: float, time: float
    ) -> list[Partition]:
        """The claims that this heartbeat renews, beginning with the liveness partition's.

        `notes` has every claimed partition, with whatever its claim must tell without delay.
        `failing` are those whose claim may not get stored, or stay so. `time` is in epoch seconds.
        """
        self._stored = {p: stored for p, stored in self._stored.items() if p in notes}
        self._adapt(notes.keys() - failing, failing, time)
        if not (self.liveness and (fixed := self.liveness.partition)):
            return list(notes)
        deadlines = {
            p: stored.deadline
            for p, stored in self._stored.items()
            if stored.liveness is self.liveness and stored.note == notes[p]
            if stored.deadline > now + self._heartbeat and p != fixed
        }
        count = math.ceil(len(deadlines) * self._heartbeat / self._interval)
        in_turn = heapq.nsmallest(count, deadlines, key=deadlines.__getitem__)
        return [fixed, *(p for p in notes if p not in deadlines and p != fixed), *in_turn]

    def _adapt(self, sound: Set[Partition], failing: Set[Partition], time: float) -> None:
        heartbeat = self._heartbeat
        if len(sound) <= _FEW or heartbeat >= LONGEST_HEARTBEAT or not self.can_store_liveness:
            self.liveness, self._interval = None, heartbeat
            return
        turns = math.ceil(len(sound) / _RENEWED_IN_TURN)
        self._interval = min(turns * heartbeat, LONGEST_HEARTBEAT)
        # A new epoch rewrites every claim that can be, and no longer vouches for the others.
        has_lapsed = any(
            self._stored[p].liveness is self.liveness for p in failing if p in self._stored
        )
        if has_lapsed or not self.liveness or self.liveness.partition not in sound:
            self._epoch = max(int(time), self._epoch + 1)
            # Neither the oldest nor the newest topic, which are the likeliest to be deleted next.
            self.liveness = Liveness(heartbeat, self._epoch, min(sorted(sound), key=_scatter))


def _scatter(partition: Partition) -> int:
    return crc32(partition.topic.encode(errors="replace")) + partition.id
