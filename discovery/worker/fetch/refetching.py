"""How often buffered records may be dropped, to be fetched again. No IO, and time is passed in."""

import math

from discovery.channel.buffer import NOTHING, Size

_CHANNELS_FOR_EACH_DROP = 10
_MOST_DROPS_SAVED = 2
_STUCK_AFTER = 0.25


class RefetchAllowance:
    """Keeps what is fetched twice to a small share of what is handled. On the fetch thread."""

    def __init__(self, capacity: Size) -> None:
        self._capacity = capacity
        self._drops = 1.0
        self._finished, self._finished_at = NOTHING, -math.inf

    def spend(self, finished: Size, now: float) -> bool:
        """Whether to drop now, given all that has been `finished`. If nothing moves, it must."""
        if finished != self._finished:
            gains = zip(finished, self._finished, self._capacity, strict=True)
            channels = max((after - before) / room for after, before, room in gains)
            self._drops = min(self._drops + channels / _CHANNELS_FOR_EACH_DROP, _MOST_DROPS_SAVED)
            self._finished, self._finished_at = finished, now
        if self._drops >= 1:
            self._drops -= 1
            return True
        return now - self._finished_at >= _STUCK_AFTER
