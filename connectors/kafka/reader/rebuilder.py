"""When the reader's Consumers are replaced, and the making of the next ones."""

import logging
import math
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from connectors.kafka.reader.catch_up import CatchUpFetcher
from discovery import TransientError
from discovery.source import in_background

log = logging.getLogger("discovery")

_FORGET_AFTER = 30.0
_MOST_ABANDONED = 200


class ConsumerRebuilder:
    """Owns the fetcher that is being made. The fetch thread calls it.

    A Consumer can neither forget a topic nor change a setting. It goes silent on a recreated
    topic, and asks for a deleted one every second.
    """

    def __init__(self, make: Callable[[dict[str, int]], CatchUpFetcher]) -> None:
        self.overrides: dict[str, int] = {}
        """The special settings of the latest fetcher, or of the one being made."""
        self.pending: Future[CatchUpFetcher] | None = None
        self.failure: TransientError | None = None
        """Why the last attempt made none."""
        self._make = make
        self._due = 0.0

    def demand(self) -> None:
        self._due = 0.0

    def note_abandoned(self, topics: int, now: float) -> None:
        """The fetcher still remembers this many topics that are no longer read."""
        if topics:
            self._due = min(self._due, now + (_FORGET_AFTER if topics < _MOST_ABANDONED else 1))
        elif self._due:
            self._due = math.inf

    def poll(self, overrides: dict[str, int], now: float, timeout: float) -> CatchUpFetcher | None:
        """A new fetcher, if one was needed and is ready within `timeout` seconds."""
        if self.pending is None:
            if now < self._due and overrides == self.overrides:
                return None
            # In the background, since with `oauth_cb` making a client takes a second.
            self.overrides, self.pending = overrides, in_background(lambda: self._make(overrides))
        if not wait([self.pending], timeout).done:
            return None
        made, self.pending = self.pending, None
        if isinstance(failure := made.exception(), TransientError):
            if not self.failure:
                log.warning("cannot make a new Consumer yet, and keeps trying: %s", failure)
            self.failure = failure
            self.demand()  # The token service may be down for a while.
            return None
        self._due, self.failure = math.inf, None
        return made.result()

    def close(self) -> None:
        if self.pending:
            with suppress(Exception):
                self.pending.result().close()
