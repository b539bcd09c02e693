"""A second Consumer, so that a new partition starts at once and disturbs no other."""

import time
from collections.abc import Collection, Mapping

from connectors.kafka.reader.fetcher import SHARED_WAIT, SHORT_WAITS, Backlog, Fetcher
from connectors.kafka.reader.poll_result import Key, PollResult, key_of, keys_of
from connectors.kafka.reader.positions import Positions
from discovery import Partition

SECOND_CONSUMER = {
    **SHORT_WAITS,
    "fetch.max.bytes": 2**16,
    "queued.min.messages": 1000,
    "queued.max.messages.kbytes": 1024,
}
_LONGEST_OVERLAP = 1.5  # Seconds: long enough for two of the main fetcher's idle waits.


class FastStartFetcher:
    """Owns a main and a second `Fetcher`, and stands in for the main one on the fetch thread.

    An idle fetch waits half a second at the broker, and a new partition would queue behind it.
    Shorter waits would load the broker all day. So the second fetcher, which is otherwise idle,
    also reads each new partition until the main one has reached it.
    """

    def __init__(
        self, main: Fetcher, second: Fetcher, positions: Positions, backlog: Backlog
    ) -> None:
        self.topic_ids = main.topic_ids
        self._main, self._second = main, second
        self._positions, self._backlog = positions, backlog
        self._new: dict[Key, float] = {}  # Until when both may read each, soonest first.
        self._poll_second_at = 0.0

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        if offsets:
            self._main.assign(offsets)
            self._new.update(dict.fromkeys(keys_of(offsets), time.monotonic() + _LONGEST_OVERLAP))
            self._poll_second_at = 0.0

    def unassign(self, keys: Collection[Key]) -> None:
        self._main.unassign(keys)
        self._second.unassign(keys)
        for key in keys:
            self._new.pop(key, None)

    def poll(self, limit: int, timeout: float, now: float) -> PollResult | None:
        """Poll one fetcher. The other may bring the same records later."""
        if now >= self._poll_second_at:
            self._reassign_second(now)
            # An idle one is polled now and then too, or its callbacks' events would pile up.
            self._poll_second_at = now + (SHARED_WAIT if self._new else 1)
            if result := self._second.poll(limit, 0, now):
                return result
        result = self._main.poll(limit, min(timeout, SHARED_WAIT) if self._new else timeout, now)
        if result and self._new:
            for key in (*result.records, *map(key_of, result.errors)):
                self._new.pop(key, None)
        return result

    def close(self) -> None:
        self._main.close()
        self._second.close()

    def _reassign_second(self, now: float) -> None:
        if self._new and next(iter(self._new.values())) <= now:
            self._new = {key: until for key, until in self._new.items() if until > now}
        # A main fetcher with a backlog never waits, so a second would only fetch things twice.
        wanted = self._new.keys() if self._backlog.is_calm(now) else set[Key]()
        self._second.unassign(self._second.assigned - wanted)
        self._second.assign(self._positions.offsets(wanted - self._second.assigned))


AnyFetcher = Fetcher | FastStartFetcher
