"""Measuring a backlog, and making the Consumer whose fetches suit it."""

import logging
import math
import random
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from operator import attrgetter
from typing import TypeVar

from connectors.kafka.reader.fetch_size import (
    RECORD_OVERHEAD,
    SMALL_FETCH,
    TURN_BACKOFF,
    USUAL_PARTITION_FETCH,
    Backlog,
    FetchSize,
    Sample,
    is_worth_changing,
    size_for,
)
from connectors.kafka.reader.fetcher import Fetcher
from connectors.kafka.reader.poll_result import Key
from connectors.kafka.reader.positions import Positions
from connectors.kafka.reader.probe import MOST_PARTITIONS
from discovery import Partition, TransientError
from discovery.source import in_background

log = logging.getLogger("discovery")

T = TypeVar("T")

_UNMEASURED = Sample(round_trip=0, expansion=1000)
_PROBE_INTERVAL = 30.0
_RETRY_AFTER = 5.0
_LONGEST_FETCH = 3.0  # After this long the link counts as too narrow for the fetch.
_RANDOM = random.Random()  # Its own, so as not to disturb an application that seeds `random`.


class Sizer:
    """Owns the samples, and the probe or the Consumer that is being made. On the fetch thread."""

    def __init__(
        self,
        positions: Positions,
        demand: Callable[[], float],
        probe: Callable[[Mapping[Partition, int]], Sample | None],
        make: Callable[[dict[str, int]], Fetcher],
    ) -> None:
        self.size: FetchSize | None = None
        """Of the last Consumer that `poll` gave."""
        self.has_failed = False
        self._positions, self._demand, self._probe, self._make = positions, demand, probe, make
        self._samples: deque[Sample] = deque(maxlen=3)
        self._probed: set[Key] = set()
        self._probing: Future[tuple[Sample | None, list[Key]]] | None = None
        self._making: Future[tuple[Fetcher, FetchSize]] | None = None
        self._probe_at = self._retry_at = 0.0
        self._bandwidth = math.inf
        self._counted = 0, 0.0  # The bytes that have come since a time.

    @property
    def has_news(self) -> bool:
        return bool((pending := self._probing or self._making) and pending.done())

    @property
    def takes_turns(self) -> bool:
        return bool(self.size and not self.size.prefetch)

    @property
    def deep_bytes(self) -> float:
        """A larger lag is a backlog, and no steady flow that a fetch or two will take."""
        return 4 * self.size.prefetch if self.size else 0

    @property
    def patience(self) -> float:
        """The seconds within which a small fetch should come."""
        return 0.2 + 3 * self._sample().round_trip

    def poll(self, keys: set[Key], lag: float, now: float) -> Fetcher | None:
        """A Consumer for these partitions, if a new one was needed and is ready."""
        try:
            if made := _result_of(self._making):
                self._making, (fetcher, self.size), self.has_failed = None, made, False
                return fetcher
            if probed := _result_of(self._probing):
                self._probing, self._probe_at = None, now + _PROBE_INTERVAL
                self._samples.append(probed[0] or _UNMEASURED)
                self._probed = (self._probed & keys).union(probed[1])
        except TransientError as failure:
            log.warning("cannot make a Consumer for a backlog, which is read slowly: %s", failure)
            self._probing = self._making = None
            self.has_failed, self._retry_at = True, now + _RETRY_AFTER
        if not (self._probing or self._making or now < self._retry_at):
            self._plan(keys, lag, now)
        return None

    def admitted(self, keys: set[Key]) -> set[Key]:
        """Those that are safe to fetch at the present size."""
        return keys & self._probed if self.size and _is_large(self.size) else keys.copy()

    def note_bytes(self, size: int, now: float) -> None:
        count, since = self._counted
        self._counted = count + size, since
        if now - since >= _LONGEST_FETCH:
            fetched = count * (1 + RECORD_OVERHEAD / self._positions.record_bytes)
            rate = fetched / self._sample().expansion / (now - since)
            self._bandwidth, self._counted = max(self._bandwidth, rate), (size, now)

    def note_silence(self, seconds: float) -> None:
        """A fetch has been awaited for so long."""
        if self.size and seconds >= _LONGEST_FETCH:
            self._bandwidth = min(self._bandwidth, self.size.per_broker / 8)

    def forget(self) -> None:
        """The Consumer is closed, and the next backlog may be of another kind."""
        self.size = None
        self._samples.clear()

    def close(self) -> None:
        if self._making and not self._making.exception():
            self._making.result()[0].close()

    def _sample(self) -> Sample:
        """The worst expansion of late, since each probe sees only some of the partitions."""
        samples = [each for each in self._samples if each is not _UNMEASURED] or [_UNMEASURED]
        worst = max(samples, key=attrgetter("expansion"))
        return replace(samples[-1], expansion=worst.expansion)

    def _plan(self, keys: set[Key], lag: float, now: float) -> None:
        record_bytes, demand = self._positions.record_bytes, self._demand()
        backlog = Backlog(self._sample(), len(keys), lag, record_bytes, demand, self._bandwidth)
        wanted = size_for(backlog)
        is_changing = not self.size or is_worth_changing(self.size, backlog)
        size = wanted if is_changing or not self.size else self.size
        is_in_doubt = size.per_broker > 2 * SMALL_FETCH or backlog.sample == _UNMEASURED
        is_stale = is_in_doubt and now >= self._probe_at
        if not self._samples or is_stale or (_is_large(size) and keys - self._probed):
            self._start_probe(keys)
        elif is_changing:
            log.debug("fetching %s for %s", wanted, backlog)
            settings = _settings_for(wanted, record_bytes)
            self._making = in_background(lambda: (self._make(settings), wanted))

    def _start_probe(self, keys: set[Key]) -> None:
        shuffled = _RANDOM.sample(list(keys), len(keys))
        chosen = sorted(shuffled, key=self._probed.__contains__)[:MOST_PARTITIONS]
        offsets = self._positions.offsets(chosen)
        self._probing = in_background(lambda: (self._probe(offsets), chosen))


def _result_of(future: Future[T] | None) -> T | None:
    return future.result() if future and future.done() else None


def _is_large(size: FetchSize) -> bool:
    return size.per_partition > USUAL_PARTITION_FETCH


def _settings_for(size: FetchSize, record_bytes: float) -> dict[str, int]:
    return {
        "fetch.max.bytes": size.per_broker,
        "max.partition.fetch.bytes": size.per_partition,
        # The client's count of bytes leaves out keys and headers, so the count of records decides.
        "queued.min.messages": max(1, int(size.prefetch / (record_bytes + RECORD_OVERHEAD))),
        "queued.max.messages.kbytes": max(1, size.prefetch // 1024),
        "fetch.queue.backoff.ms": 1 if size.prefetch else int(TURN_BACKOFF * 1000),
    }
