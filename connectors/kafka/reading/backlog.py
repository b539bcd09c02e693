"""Whether the main fetcher has a backlog, judged by how often a read is full."""

import math

_CALM_AFTER = 0.05
_FULL_READS, _LONGEST_GAP = 10, 10.0
_MANY_PARTITIONS = 50
_HURRY_FOR = 60.0


class Backlog:
    def __init__(self) -> None:
        self._calm_at = 0.0
        self._full_reads = 0
        self._deep_at = -math.inf

    def expect(self, now: float) -> None:
        """A new fetcher has had no time to show one."""
        self._calm_at = now + _CALM_AFTER

    def note_full_read(self, now: float, partitions: int) -> None:
        self._full_reads = self._full_reads + 1 if now < self._calm_at + _LONGEST_GAP else 1
        self._calm_at = now + _CALM_AFTER
        # Partitions rest and resume all the time in a backlog, so their number only begins it.
        many = partitions >= _MANY_PARTITIONS or self.needs_short_waits(now)
        if many and self._full_reads >= _FULL_READS:
            self._deep_at = now

    def is_calm(self, now: float) -> bool:
        return now >= self._calm_at

    def needs_short_waits(self, now: float) -> bool:
        """Whether idle fetches would stall it.

        The client checks its queue once for each partition. If the queue drains meanwhile, it
        fetches only the later partitions, and if those are idle the others sit out the whole wait.
        """
        return now - self._deep_at < _HURRY_FOR
