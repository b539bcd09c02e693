"""The hinted topics that still need a look, and when. Time is passed in."""

import math
import threading
from collections.abc import Iterable
from typing import NamedTuple

MOST_PENDING = 1000
LOOKS_PER_SECOND = 20
TOPICS_PER_LOOK = 100
RETRY_DELAYS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28)
"""Between looks that show no change: the broker that answers may not have heard of it yet."""


class RateLimit:
    """A token bucket that holds one second's worth, and may be overdrawn. It has no lock."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._full_at = -math.inf

    def spend(self, amount: float, now: float) -> None:
        self._full_at = max(self._full_at, now) + amount / self._per_second

    def wait(self, now: float) -> float:
        """The seconds until there is something to spend."""
        return max(0.0, self._full_at - 1 - now)


class _NextLook(NamedTuple):
    looks: int
    due: float


class PendingHints:
    """Owns the hinted topics. The receiver's thread adds them; background threads take them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._hints: dict[str, _NextLook] = {}  # The oldest hint first.
        self._rate_limit = RateLimit(LOOKS_PER_SECOND)

    def add(self, topics: Iterable[str], now: float) -> int:
        """Make `topics` due, and say how many older hints had to make room."""
        dropped = 0
        with self._lock:
            for topic in topics:
                if not self._hints.pop(topic, None) and len(self._hints) >= MOST_PENDING:
                    del self._hints[next(iter(self._hints))]
                    dropped += 1
                self._hints[topic] = _NextLook(0, now)
        return dropped

    def take(self, now: float) -> list[str]:
        """The topics to look at now, new hints first. Each is due again later unless settled."""
        with self._lock:
            if self._rate_limit.wait(now):
                return []
            hints = self._hints
            due = sorted((t for t in hints if hints[t].due <= now), key=hints.__getitem__)
            del due[TOPICS_PER_LOOK:]
            for topic in due:
                if (looks := hints[topic].looks) < len(RETRY_DELAYS):
                    hints[topic] = _NextLook(looks + 1, now + RETRY_DELAYS[looks])
                else:
                    del hints[topic]
            self._rate_limit.spend(bool(due), now)
            return due

    def settle(self, topics: Iterable[str]) -> None:
        """A round has shown these to have changed."""
        with self._lock:
            for topic in topics:
                # A hint that came during that round may be about a later change.
                if (hint := self._hints.get(topic)) and hint.looks:
                    del self._hints[topic]

    def wait(self, now: float) -> float:
        """The seconds until the next look; infinite if none is needed."""
        with self._lock:
            due = min((hint.due for hint in self._hints.values()), default=math.inf)
            return max(due - now, self._rate_limit.wait(now))
