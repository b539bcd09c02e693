"""Timeouts and request sizes. Those that adapt belong to one thread, which passes the time in."""

import math
from dataclasses import dataclass, field

TIMEOUT = 5.0
"""For one request, in seconds."""

LONG_SOCKET_TIMEOUT = {"socket.timeout.ms": 60_000}
"""For a client whose requests the connector times out, and which it then replaces."""

_TRY_LARGER_AFTER = 600.0


@dataclass(slots=True)
class AdaptiveTimeout:
    """Short, so as to get away from a frozen broker, and longer while a slow link needs it."""

    least: float
    most: float
    seconds: float = field(init=False)

    def __post_init__(self) -> None:
        self.seconds = self.least

    def note_answer(self, took: float) -> None:
        self.seconds = min(self.most, max(self.least, 3 * took))

    def note_timeout(self) -> None:
        self.seconds = min(self.most, 2 * self.seconds)


class RequestSize:
    """How many partitions' offsets go into one request."""

    MOST = 1000  # The client matches answers to questions in quadratic time.

    def __init__(self) -> None:
        self._count = self.MOST
        self._until = math.inf

    def at(self, now: float) -> int:
        return self._count if now < self._until else self.MOST

    def note_too_many(self, count: int, now: float) -> None:
        self._count, self._until = max(1, count // 2), now + _TRY_LARGER_AFTER
