"""Two fetchers, so that a new partition starts at once and disturbs no other."""

import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from confluent_kafka import Message

from connectors.kafka.causes import Causes
from connectors.kafka.reading.backlog import Backlog
from connectors.kafka.reading.cursors import Cursors
from connectors.kafka.reading.fetcher import Fetcher
from connectors.kafka.reading.splitting import Key, Runs, key_of, split
from connectors.kafka.settings import Settings
from discovery import Partition

Role = dict[str, int]
"""The settings that are special to a fetcher."""

SHORT_WAITS = {"fetch.wait.max.ms": 25}
SLOW_LINK = {"socket.timeout.ms": 120_000}
"""A fetch that times out begins again, so on a slow link none would ever arrive."""
SHARED_WAIT = 0.002
"""The longest wait for the main fetcher while something else is awaited too."""

_GREETER = {
    **SHORT_WAITS,
    "fetch.max.bytes": 2**16,
    "queued.min.messages": 1000,
    "queued.max.messages.kbytes": 1024,
}
_GREETING = 1.5  # Seconds at most: long enough for two of the main fetcher's idle waits.


class Haul(NamedTuple):
    fetcher: Fetcher
    runs: Runs
    notices: list[Message]

    def without(self, keys: set[Key]) -> "Haul":
        runs = {key: run for key, run in self.runs.items() if key not in keys}
        return Haul(self.fetcher, runs, [n for n in self.notices if key_of(n) not in keys])


class Pair:
    """A main fetcher and a greeter.

    An idle fetch waits half a second at the broker, and a new partition would queue behind it.
    Shorter waits would load the broker all day. So the greeter, which is otherwise idle, also
    reads each newcomer until the main fetcher has reached it.
    """

    def __init__(
        self, settings: Settings, role: Role, cursors: Cursors, backlog: Backlog, causes: Causes
    ) -> None:
        self.topic_ids: dict[str, str | None] = {}
        """Of every topic that it has met."""
        self._main = Fetcher(settings, role, causes)
        self._greeter = Fetcher(settings, _GREETER, causes)
        self._greets = not role.keys() & SLOW_LINK.keys()  # There, fetching twice costs too much.
        self._cursors = cursors
        self._backlog = backlog
        self._newcomers: dict[Key, float] = {}  # Until when each is greeted, soonest first.
        self._greeters_turn = 0.0

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        if not offsets:
            return
        self._main.assign(offsets)
        self.topic_ids.update((p.topic, p.topic_id) for p in offsets)
        if self._greets:
            self._greeters_turn, until = 0.0, time.monotonic() + _GREETING
            self._newcomers.update(((p.topic, p.id), until) for p in offsets)

    def unassign(self, keys: Collection[Key]) -> None:
        self._main.unassign(keys)
        self._greeter.unassign(keys)
        for key in keys:
            self._newcomers.pop(key, None)

    def read(self, limit: int, timeout: float, now: float) -> Haul | None:
        """From one fetcher. The other may bring the same records."""
        main, greeter = self._main, self._greeter
        if now >= self._greeters_turn:
            self._update_greeter(now)
            # Now and then also when it is idle, since its callbacks' events would pile up.
            self._greeters_turn = now + (SHARED_WAIT if self._newcomers else 1)
            if messages := greeter.consume(limit, 0):
                return Haul(greeter, *split(messages, greeter.traits))
        messages = main.consume(limit, min(timeout, SHARED_WAIT) if self._newcomers else timeout)
        return self._haul_in(messages, limit, now)

    def read_at_hand(self, limit: int, now: float) -> Haul | None:
        return self._haul_in(self._main.take_ready(limit), limit, now)

    def close(self) -> None:
        self._main.close()
        self._greeter.close()

    def _haul_in(self, messages: list[Message], limit: int, now: float) -> Haul | None:
        main = self._main
        if not messages:
            return None
        if len(messages) == limit and not messages[-1].error():  # Not a run of partition ends.
            self._backlog.note_full_read(now, len(main.assigned))
        runs, notices = split(messages, main.traits)
        if self._newcomers:
            for key in (*runs, *map(key_of, notices)):
                self._newcomers.pop(key, None)
        return Haul(main, runs, notices)

    def _update_greeter(self, now: float) -> None:
        if self._newcomers and next(iter(self._newcomers.values())) <= now:
            self._newcomers = {key: until for key, until in self._newcomers.items() if until > now}
        # A main fetcher with a backlog never waits, so greeting would only fetch things twice.
        wanted = self._newcomers.keys() if self._backlog.is_calm(now) else set[Key]()
        self._greeter.unassign(self._greeter.assigned - wanted)
        if offsets := self._cursors.offsets(wanted - self._greeter.assigned):
            self._greeter.assign(offsets)
