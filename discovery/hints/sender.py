"""Sends hints in batches, at most once. Nothing here ever makes its caller wait."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from copy import copy

from discovery.hints.framing import encode, is_sendable
from discovery.hints.peer import Peer
from discovery.model.status import HintTraffic
from discovery.runtime.waiting import in_background

log = logging.getLogger("discovery")

MOST_QUEUED = 1000
"""Hints in the sender's queue, and again in each peer's."""
SEND_TIMEOUT = 2.0
"""For one connection, from connecting to the last byte."""


class Sender:
    """One thread drains the queue into batches, and each peer is written to on one of its own.

    The first hint after a quiet spell goes at once. Any thread may call any method.
    """

    def __init__(self, collect_time: float, collect_count: int) -> None:
        self._collect_time, self._collect_count = collect_time, collect_count
        self._changed = threading.Condition()
        self._queue: deque[str] = deque()
        self._links: dict[Peer, _Link] = {}
        self._traffic = HintTraffic()
        self._started = self._closed = False

    def set_peers(self, peers: Iterable[Peer]) -> None:
        with self._changed:
            self._links = {peer: self._links.get(peer) or _Link(peer, self._add) for peer in peers}

    def send(self, names: Collection[str]) -> None:
        """Queue `names` for every peer. What does not fit is dropped."""
        with self._changed:
            if self._closed or not self._links:
                return
            taken = list(filter(is_sendable, names))[: MOST_QUEUED - len(self._queue)]
            self._traffic.drops += (len(names) - len(taken)) * len(self._links)
            self._queue += taken
            if not self._started:
                self._started = True
                in_background(self._run, "hint-sender")
            self._changed.notify()

    def traffic(self) -> HintTraffic:
        with self._changed:
            return copy(self._traffic)

    def close(self) -> None:
        """Drop what is queued. A write in progress is left to end by itself."""
        with self._changed:
            self._closed = True
            self._changed.notify()
            links = list(self._links.values())
        for link in links:
            link.close()

    def _run(self) -> None:
        began = -math.inf
        while batch := self._collect(until=began + self._collect_time):
            began = time.monotonic()
            for link in self._links.values():
                link.offer(batch)

    def _collect(self, until: float) -> list[str]:
        queue, count = self._queue, self._collect_count
        with self._changed:
            self._changed.wait_for(lambda: self._closed or queue)
            patience = min(max(0, until - time.monotonic()), threading.TIMEOUT_MAX)
            self._changed.wait_for(lambda: self._closed or len(queue) >= count, patience)
            return [] if self._closed else [queue.popleft() for _ in range(min(count, len(queue)))]

    def _add(self, more: HintTraffic) -> None:
        with self._changed:
            total = self._traffic
            total.messages += more.messages
            total.bytes += more.bytes
            total.seconds += more.seconds
            total.failures += more.failures
            total.drops += more.drops


class _Link:
    """One peer's backlog. It has a thread only while there is something to write."""

    def __init__(self, peer: Peer, count: Callable[[HintTraffic], None]) -> None:
        self._peer = peer
        self._count = count
        self._lock = threading.Lock()
        self._backlog: deque[list[str]] = deque()
        self._writing = self._failing = self._closed = False

    def offer(self, batch: list[str]) -> None:
        with self._lock:
            fits = sum(map(len, self._backlog)) + len(batch) <= MOST_QUEUED
            if fits:
                self._backlog.append(batch)
            if not self._writing:
                self._writing = True
                in_background(self._drain, "hint-writer")
        if not fits:
            self._count(HintTraffic(drops=len(batch)))

    def close(self) -> None:
        self._closed = True

    def _drain(self) -> None:
        while batch := self._next_batch():
            self._count(self._write(batch))

    def _next_batch(self) -> list[str]:
        with self._lock:
            self._writing = bool(self._backlog) and not self._closed
            return self._backlog.popleft() if self._writing else []

    def _write(self, batch: list[str]) -> HintTraffic:
        traffic, began = HintTraffic(), time.monotonic()
        payloads = encode(batch, self._peer.version)
        try:
            for payload in payloads:
                self._peer.write(payload, time.monotonic() + SEND_TIMEOUT)
                traffic.messages += len(batch) // len(payloads)
                traffic.bytes += len(payload)
        except OSError as error:
            if not self._failing:
                log.warning("hints do not reach %s, which is left to poll: %s", self._peer, error)
            traffic.failures, traffic.drops = 1, len(batch) - traffic.messages
        self._failing = bool(traffic.failures)
        traffic.seconds = time.monotonic() - began
        return traffic
