"""A second Consumer, so that a new partition starts at once and disturbs no other."""

import time
from collections.abc import Collection, Mapping

from connectors.kafka.reader.fetcher import SHARED_WAIT, Fetcher
from connectors.kafka.reader.poll_result import Key, PollResult, key_of, keys_of
from connectors.kafka.reader.positions import Positions
from discovery import Partition

SECOND_CONSUMER = {
    "fetch.wait.max.ms": 25,
    "fetch.max.bytes": 2**13,
    "queued.min.messages": 100,
    "queued.max.messages.kbytes": 1024,
}
_LONGEST_OVERLAP = 1.5  # Seconds: long enough for two of the main fetcher's idle waits.
_CALM_AFTER = 0.05


class FastStartFetcher:
    """Owns a main and a second `Fetcher`, and stands in for the main one on the fetch thread.

    An idle fetch waits half a second at the broker, and a new partition would queue behind it.
    Shorter waits would load the broker all day. So the second fetcher, which is otherwise idle,
    also reads each new partition until the main one has reached it.
    """

    def __init__(self, main: Fetcher, second: Fetcher | None, positions: Positions) -> None:
        self.topic_ids = main.topic_ids
        self._main, self._second = main, second
        self._fetchers = [main, second] if second else [main]
        self._positions = positions
        self._calm_at = time.monotonic() + _CALM_AFTER  # A new fetcher is not waiting yet.
        self._new: dict[Key, float] = {}  # Until when both may read each, soonest first.
        self._poll_second_at = 0.0

    def assign(self, offsets: Mapping[Partition, int], *, quickly: bool = True) -> None:
        self._main.assign(offsets)
        if offsets and quickly and self._second:
            self._new.update(dict.fromkeys(keys_of(offsets), time.monotonic() + _LONGEST_OVERLAP))
            self._poll_second_at = 0.0

    def unassign(self, keys: Collection[Key]) -> None:
        for fetcher in self._fetchers:
            fetcher.unassign(keys)
        for key in keys:
            self._new.pop(key, None)

    def poll(self, limit: int, timeout: float, now: float) -> PollResult | None:
        """Poll one fetcher. The other may bring the same records later."""
        if self._second and now >= self._poll_second_at:
            self._reassign_second(self._second, now)
            # An idle one is polled now and then too, or its callbacks' events would pile up.
            self._poll_second_at = now + (SHARED_WAIT if self._new else 1)
            if result := self._second.poll(limit, 0, now):
                return result
        result = self._main.poll(limit, min(timeout, SHARED_WAIT) if self._new else timeout, now)
        if result and not result.is_last and result.records:
            self._calm_at = now + _CALM_AFTER
        if result and self._new:
            for key in (*result.records, *map(key_of, result.errors)):
                self._new.pop(key, None)
        return result

    def high_watermarks(self) -> dict[Key, int]:
        return {
            key: end
            for fetcher in self._fetchers
            for key, end in fetcher.high_watermarks(fetcher.assigned).items()
        }

    def close(self) -> None:
        for fetcher in self._fetchers:
            fetcher.close()

    def _reassign_second(self, second: Fetcher, now: float) -> None:
        if self._new and next(iter(self._new.values())) <= now:
            self._new = {key: until for key, until in self._new.items() if until > now}
        # A main fetcher with a backlog never waits, so a second would only fetch things twice.
        wanted = self._new.keys() if now >= self._calm_at else set[Key]()
        second.unassign(second.assigned - wanted)
        second.assign(self._positions.offsets(wanted - second.assigned))
