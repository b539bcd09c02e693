"""Sends hints in batches, at most once. Nothing here ever makes its caller wait."""

import logging
import threading
import time
from collections.abc import Collection, Iterable
from copy import copy
from dataclasses import astuple
from functools import partial
from operator import add

from discovery.hints.framing import encode, is_sendable
from discovery.hints.peer import Peer
from discovery.model.status import HintTraffic
from discovery.runtime.waiting import Notifier, in_background

log = logging.getLogger("discovery")

MOST_QUEUED = 1000
"""Hints in each peer's queue."""
SEND_TIMEOUT = 2.0
"""For one connection, from connecting to the last byte."""


class Sender:
    """Owns a queue and a writer thread for each peer, while there is something to tell that peer.

    The first hint after a quiet spell goes at once. Only background threads take the lock:
    `traffic` and `close`, which the application's thread calls, do without it.
    """

    def __init__(self, collect_time: float, collect_count: int) -> None:
        self._collect_time, self._collect_count = collect_time, collect_count
        self._peers: set[Peer] = set()
        self._failing: set[Peer] = set()
        self._lock = threading.Lock()
        self._queues: dict[Peer, list[str]] = {}
        self._traffic = HintTraffic()  # It is only ever replaced whole.
        self._notifier = Notifier()
        self._closed = False

    def set_peers(self, peers: Iterable[Peer]) -> None:
        self._peers = set(peers)
        with self._lock:
            self._failing &= self._peers

    def send(self, names: Collection[str]) -> None:
        """Queue `names` for every peer. What does not fit is dropped."""
        sendable = list(filter(is_sendable, names))
        with self._lock:
            for peer in () if self._closed else self._peers:
                if peer not in self._queues:
                    in_background(partial(self._drain, peer), "hint-writer")
                queue = self._queues.setdefault(peer, [])
                queue += (taken := sendable[: MOST_QUEUED - len(queue)])
                self._count(HintTraffic(drops=len(names) - len(taken)))
        self._notifier.notify()

    def traffic(self) -> HintTraffic:
        return copy(self._traffic)

    def close(self) -> None:
        """Drop what is queued. A write in progress is left to end by itself."""
        self._closed = True
        self._notifier.notify()

    def _drain(self, peer: Peer) -> None:
        while batch := self._next_batch(peer):
            traffic = self._write(peer, batch)
            with self._lock:
                self._count(traffic)
                self._failing.discard(peer)
                if traffic.failures:
                    self._failing.add(peer)
            self._notifier.wait_for(
                lambda: self._closed or len(self._queues[peer]) >= self._collect_count,
                self._collect_time - traffic.seconds,
            )

    def _next_batch(self, peer: Peer) -> list[str]:
        """An empty batch ends the writer, and takes its queue away."""
        with self._lock:
            queue = self._queues.pop(peer)
            if batch := [] if self._closed else queue[: self._collect_count]:
                self._queues[peer] = queue[len(batch) :]
            return batch

    def _write(self, peer: Peer, batch: list[str]) -> HintTraffic:
        traffic, began = HintTraffic(), time.monotonic()
        payloads = encode(batch, peer.version)
        try:
            for payload in payloads:
                peer.write(payload, time.monotonic() + SEND_TIMEOUT)
                traffic.messages += len(batch) // len(payloads)
                traffic.bytes += len(payload)
        except OSError as error:
            if peer not in self._failing:
                log.warning("hints do not reach %s, which is left to poll: %s", peer, error)
            traffic.failures, traffic.drops = 1, len(batch) - traffic.messages
        traffic.seconds = time.monotonic() - began
        return traffic

    def _count(self, more: HintTraffic) -> None:
        self._traffic = HintTraffic(*map(add, astuple(self._traffic), astuple(more)))
