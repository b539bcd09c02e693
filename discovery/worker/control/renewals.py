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
_SHORTEST_RETENTION = 60.0  # That Kafka allows. A claim that vanishes sooner has not expired.


class _Stored(NamedTuple):
    time: float
    deadline: float
    liveness: Liveness | None
    note: object


class RenewalSchedule:
    """Owns the choice of the liveness partition, and each claim's deadline. On the control thread.

    Every heartbeat renews the claim on the liveness partition. The other claims point to it, and
    are renewed in turn, each within the interval that it stated when it was stored. That interval
    is at most half the age at which the store has been seen to expire a claim.
    """

    def __init__(self, heartbeat: float) -> None:
        self.liveness: Liveness | None = None
        """None while every heartbeat renews every claim."""
        self.can_store_liveness = True
        self._heartbeat = self._interval = heartbeat
        self._stored: dict[Partition, _Stored] = {}
        self._vanished: dict[Partition, float] = {}  # Since the last heartbeat, with their ages.
        self._expired: dict[Partition, float] = {}  # Those of them that seem to have expired.
        self._epoch = self._turn = 0

    def terms(self, partition: Partition) -> tuple[float, Liveness | None]:
        """The renewal interval and the liveness that a claim on `partition` is to state."""
        if self.liveness and partition == self.liveness.partition:
            return self._heartbeat, replace(self.liveness, partition=None)
        return self._interval, self.liveness

    def note_stored(self, partition: Partition, note: object, now: float) -> None:
        self._stored[partition] = _Stored(now, now + self.terms(partition)[0], self.liveness, note)

    def note_vanished(self, partition: Partition, now: float) -> None:
        """The store holds no commit at all, so the next heartbeat renews the claim."""
        if stored := self._stored.pop(partition, None):
            self._vanished[partition] = now - stored.time

    def forget(self, partition: Partition) -> None:
        """The store does not hold the claim last noted, so the next heartbeat renews it."""
        for known in (self._stored, self._vanished, self._expired):
            known.pop(partition, None)

    def to_read(self, partitions: Collection[Partition], now: float) -> list[Partition]:
        """The claims that this heartbeat checks, besides those that it renews."""
        if not self.liveness:
            return []
        fixed = self.liveness.partition
        last = self._stored.get(fixed) if fixed else None
        if last and now > last.deadline + self._heartbeat:  # Others may have taken it for dead.
            return list(partitions)
        return [p for p in partitions if _scatter(p) % _READ_EVERY == self._turn or p == fixed]

    def to_renew(
        self, notes: Mapping[Partition, object], failing: Set[Partition], now: float, time: float
    ) -> list[Partition]:
        """The claims that this heartbeat renews, beginning with the liveness partition's.

        `notes` has every claimed partition, with whatever its claim must tell without delay.
        `failing` are those whose claim may not get stored, or stay so. `time` is in epoch seconds.
        """
        self._turn = (self._turn + 1) % _READ_EVERY  # Only now, so that a failed read is repeated.
        self._stored = {p: stored for p, stored in self._stored.items() if p in notes}
        self._update_expired(notes.keys())
        self._adapt(notes.keys() - failing, failing, time)
        if not (self.liveness and (fixed := self.liveness.partition)):
            return list(notes)
        can_wait = {
            p: stored.time
            for p, stored in self._stored.items()
            if stored.liveness is self.liveness and stored.note == notes[p]
            if stored.deadline > now + self._heartbeat and p != fixed
        }
        count = math.ceil(len(can_wait) * self._heartbeat / self._interval)
        oldest = heapq.nsmallest(count, can_wait, key=can_wait.__getitem__)
        return [fixed, *(p for p in notes if p not in can_wait and p != fixed), *oldest]

    def _update_expired(self, claimed: Set[Partition]) -> None:
        # If a young claim has vanished too, the cause is not their age.
        if min(self._vanished.values(), default=0) >= _SHORTEST_RETENTION:
            self._expired |= self._vanished
        self._vanished.clear()
        # A deleted topic's claims vanish too, and must not count once that is known.
        self._expired = {p: age for p, age in self._expired.items() if p in claimed}

    def _adapt(self, sound: Set[Partition], failing: Set[Partition], time: float) -> None:
        heartbeat = self._heartbeat
        if len(sound) <= _FEW or heartbeat >= LONGEST_HEARTBEAT or not self.can_store_liveness:
            self.liveness, self._interval = None, heartbeat
            return
        turns = math.ceil(len(sound) / _RENEWED_IN_TURN)
        if ages := [age for p, age in self._expired.items() if p in sound]:
            turns = min(turns, max(1, int(min(ages) / 2 / heartbeat)))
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
