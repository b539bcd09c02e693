"""The hinted topics that still need a look, and when. Time is passed in."""

import math
import threading
from collections.abc import Iterable
from typing import NamedTuple

from discovery.hints.allowance import Allowance

MOST_PENDING = 1000
LOOKS_PER_SECOND = 20
TOPICS_PER_LOOK = 100
RETRY_DELAYS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28)
"""Between looks that show no change: the broker that answers may not have heard of it yet."""


class _Turn(NamedTuple):
    looks: int
    due: float


class Pending:
    """Any thread may call any method."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turns: dict[str, _Turn] = {}  # The oldest hint first.
        self._allowance = Allowance(LOOKS_PER_SECOND)

    def add(self, topics: Iterable[str], now: float) -> int:
        """Make `topics` due, and say how many older hints had to make room."""
        dropped = 0
        with self._lock:
            for topic in topics:
                if not self._turns.pop(topic, None) and len(self._turns) >= MOST_PENDING:
                    del self._turns[next(iter(self._turns))]
                    dropped += 1
                self._turns[topic] = _Turn(0, now)
        return dropped

    def take(self, now: float) -> list[str]:
        """The topics to look at now, new hints first. Each is due again later unless settled."""
        with self._lock:
            if self._allowance.wait(now):
                return []
            turns = self._turns
            due = sorted((t for t in turns if turns[t].due <= now), key=turns.__getitem__)
            del due[TOPICS_PER_LOOK:]
            for topic in due:
                if (looks := turns[topic].looks) < len(RETRY_DELAYS):
                    turns[topic] = _Turn(looks + 1, now + RETRY_DELAYS[looks])
                else:
                    del turns[topic]
            self._allowance.spend(bool(due), now)
            return due

    def settle(self, topics: Iterable[str]) -> None:
        """A round has shown these to have changed."""
        with self._lock:
            for topic in topics:
                # A hint that came during that round may be about a later change.
                if (turn := self._turns.get(topic)) and turn.looks:
                    del self._turns[topic]

    def wait(self, now: float) -> float:
        """The seconds until the next look; infinite if none is needed."""
        with self._lock:
            due = min((turn.due for turn in self._turns.values()), default=math.inf)
            return max(due - now, self._allowance.wait(now))
