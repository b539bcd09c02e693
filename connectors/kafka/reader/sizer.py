"""Measuring a backlog, and making the Consumer whose fetches suit it."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from connectors.kafka.reader.fetch_size import (
    PROBED_PARTITIONS,
    RECORD_OVERHEAD,
    SMALL_FETCH,
    TURN_BACKOFF,
    Backlog,
    FetchSize,
    Sample,
    fits_small_fetches,
    is_worth_changing,
    size_for,
)
from connectors.kafka.reader.fetcher import Fetcher
from connectors.kafka.reader.poll_result import Key
from connectors.kafka.reader.positions import RANDOM, Positions
from connectors.kafka.reader.turns import Turns
from discovery import Partition, TransientError
from discovery.source import in_background

log = logging.getLogger("discovery")

_UNMEASURED = Sample(round_trip=0, expansion=1000)
_PROBE_INTERVAL = 30.0
_RETRY_AFTER = 5.0
_SHORT_LINK = 0.005
_RATE_WINDOW = 1.0
_LONGEST_FETCH = 3.0  # After this long the link counts as too narrow for the fetch.


class Sizer:
    """Owns the samples, and the probe or the Consumer that is being made. On the fetch thread."""

    def __init__(
        self,
        positions: Positions,
        demand: Callable[[], float],
        probe: Callable[[Mapping[Partition, int], Callable[[], bool]], Sample | None],
        make: Callable[[dict[str, int]], Fetcher],
    ) -> None:
        self.has_failed = False
        """Whether the last attempt to make a Consumer has."""
        self._positions, self._demand, self._probe, self._make = positions, demand, probe, make
        self._samples: deque[Sample | None] = deque(maxlen=3)
        self._probed: set[Key] = set()
        self._admitted: set[Key] = set()
        self._pending: Future[Turns | Sample | None] | None = None
        self._planned_for: set[Key] = set()
        self._probing: list[Key] = []
        self._is_early = self._is_closed = False
        self._probe_at = self._retry_at = 0.0
        self._bandwidth = self._rate = math.inf
        self._counted = 0, 0.0  # The bytes that have come since a time.

    @property
    def has_news(self) -> bool:
        return bool(self._pending and self._pending.done())

    def probe_early(self, keys: Collection[Key]) -> None:
        """Workers often start with a backlog, and on a long link measuring it takes a while."""
        self._start_probe(keys)
        self._is_early = True

    def poll(self, ends: Mapping[Key, int], current: Turns | None, now: float) -> Turns | None:
        """A Consumer for the partitions with these ends, if a new one was needed and is ready."""
        if self._pending and self._pending.done():
            done, self._pending = self._pending, None
            try:
                outcome, self.has_failed = done.result(), False
            except TransientError as failure:
                if not self.has_failed:
                    log.warning("a backlog is read slowly, for want of a new Consumer: %s", failure)
                self.has_failed, self._retry_at = True, now + _RETRY_AFTER
                return None
            if isinstance(outcome, Turns):
                self._admitted = self._planned_for
                return outcome
            if outcome or not self._is_early:  # An early probe may have met only idle partitions.
                self._samples.append(outcome)
                self._probed.update(self._probing)
                self._probe_at = self._probe_at if outcome else now + _RETRY_AFTER
        if ends and not self._pending and now >= self._retry_at:
            self._plan(ends, current, now)
        return None

    def admitted(self, keys: Collection[Key]) -> list[Key]:
        """Those for which the present Consumer has been found to fetch no more than is safe."""
        return [key for key in keys if key in self._admitted]

    def note_bytes(self, size: int, now: float) -> None:
        count, since = self._counted
        self._counted = count + size, since
        if now - since >= _RATE_WINDOW:
            in_memory = count * (1 + RECORD_OVERHEAD / self._positions.record_bytes)
            self._rate = in_memory / self._sample().expansion / (now - since)
            self._bandwidth, self._counted = max(self._bandwidth, self._rate), (size, now)

    def is_light(self) -> bool:
        """Whether the records have lately come slowly enough for the live Consumer."""
        return fits_small_fetches(self._rate, self._sample(), len(self._positions.at))

    def note_silence(self, seconds: float, size: FetchSize) -> None:
        """A fetch of this size has been awaited for so long."""
        if seconds >= _LONGEST_FETCH:
            self._bandwidth = min(self._bandwidth, size.per_broker / 8)

    def forget(self) -> None:
        """The Consumer is closed, and the next backlog may be of another kind."""
        self._samples.clear()
        self._probed, self._admitted = set(), set()

    def close(self) -> None:
        self._is_closed = True
        if self._pending:
            self._pending.add_done_callback(_close_if_made)

    def _sample(self) -> Sample:
        """With the worst expansion of late, since each probe sees only some of the partitions."""
        samples = list(filter(None, self._samples)) or [_UNMEASURED]
        return replace(samples[-1], expansion=max(sample.expansion for sample in samples))

    def _plan(self, ends: Mapping[Key, int], current: Turns | None, now: float) -> None:
        positions = self._positions
        backlog = Backlog(
            self._sample(),
            partitions=len(ends),
            lag=sum(positions.lags(ends).values()),
            record_bytes=positions.record_bytes,
            demand=self._demand(),
            bandwidth=self._bandwidth,
        )
        kept = current.size if current and not is_worth_changing(current.size, backlog) else None
        size = kept or size_for(backlog)
        is_small = size.per_broker <= 2 * SMALL_FETCH
        # To measure hundreds of newcomers would take too long. Each then gets the usual size.
        newcomers = ends.keys() - self._probed - (current.ends.keys() if current else set())
        has_newcomers = not is_small and 0 < len(newcomers) <= PROBED_PARTITIONS
        is_stale = now >= self._probe_at and not (is_small and any(self._samples))
        self._admitted = set(ends) if kept and not has_newcomers else set()
        if not self._samples or has_newcomers or is_stale:
            self._start_probe(newcomers if has_newcomers and current else ends)
        elif not kept:
            self._planned_for = set(ends)
            log.debug("fetching %s for %s", size, backlog)
            self._pending = in_background(partial(self._new_turns, size, backlog, next(iter(ends))))

    def _new_turns(self, size: FetchSize, backlog: Backlog, first: Key) -> Turns:
        """On a thread of its own."""
        fetcher = self._make(_settings_for(size, backlog.record_bytes))
        if backlog.sample.round_trip < _SHORT_LINK:  # The old Consumer reads on quickly meanwhile.
            fetcher.connect(first)
        return Turns(fetcher, size, backlog.sample.round_trip, self._positions)

    def _start_probe(self, keys: Collection[Key]) -> None:
        shuffled = RANDOM.sample(list(keys), len(keys))
        self._probing = sorted(shuffled, key=self._probed.__contains__)[:PROBED_PARTITIONS]
        self._is_early, self._probe_at = False, time.monotonic() + _PROBE_INTERVAL
        offsets = self._positions.offsets(self._probing)
        self._pending = in_background(lambda: self._probe(offsets, lambda: self._is_closed))


def _close_if_made(done: Future[Turns | Sample | None]) -> None:
    if not done.exception() and isinstance(made := done.result(), Turns):
        made.fetcher.close()


def _settings_for(size: FetchSize, record_bytes: float) -> dict[str, int]:
    return {
        "fetch.max.bytes": size.per_broker,
        "max.partition.fetch.bytes": size.per_partition,
        # The client's count of bytes leaves out keys and headers, so the count of records decides.
        "queued.min.messages": max(1, int(size.prefetch / (record_bytes + RECORD_OVERHEAD))),
        "queued.max.messages.kbytes": max(1, size.prefetch // 1024),
        "fetch.queue.backoff.ms": 1 if size.prefetch else int(TURN_BACKOFF * 1000),
    }
