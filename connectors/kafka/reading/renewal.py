"""When a pair of fetchers is replaced, and the making of its successor."""

import logging
import math
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from connectors.kafka.reading.pair import Pair, Role
from discovery import TransientError
from discovery.runtime.waiting import in_background

log = logging.getLogger("discovery")

_FORGET_AFTER = 30.0
_MOST_ABANDONED = 200


class Renewal:
    """A Consumer can neither forget a topic nor change a setting.

    It goes silent on a recreated topic, and asks for a deleted one every second.
    """

    def __init__(self, make: Callable[[Role], Pair]) -> None:
        self.role: Role = {}
        """Of the latest pair, or of the one being made."""
        self.successor: Future[Pair] | None = None
        self.failure: TransientError | None = None
        """Why the last attempt made none."""
        self._make = make
        self._due = 0.0

    def demand(self) -> None:
        self._due = 0.0

    def note_abandoned(self, topics: int, now: float) -> None:
        """The pair has met so many topics that are no longer read."""
        if topics:
            self._due = min(self._due, now + (_FORGET_AFTER if topics < _MOST_ABANDONED else 1))
        elif self._due:
            self._due = math.inf

    def poll(self, role: Role, now: float, timeout: float) -> Pair | None:
        """A new pair, if one was needed and is ready within `timeout` seconds."""
        if self.successor is None:
            if now < self._due and role == self.role:
                return None
            # In the background, since with `oauth_cb` making a client takes a second.
            self.role, self.successor = role, in_background(lambda: self._make(role))
        if not wait([self.successor], timeout).done:
            return None
        made, self.successor = self.successor, None
        if isinstance(failure := made.exception(), TransientError):
            if not self.failure:
                log.warning("cannot make a new Consumer yet, and keeps trying: %s", failure)
            self.failure = failure
            self.demand()  # The token service may be down for a while.
            return None
        self._due, self.failure = math.inf, None
        return made.result()

    def close(self) -> None:
        if self.successor:
            with suppress(Exception):
                self.successor.result().close()
