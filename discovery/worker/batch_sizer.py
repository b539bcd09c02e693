"""Sizing batches by the time that the application takes over them. No IO, and time is passed in."""

from collections import deque
from statistics import median

from discovery.channel.queue import LastBatch

_FIRST_BATCH = 100
_APART = 1.5  # Two batches must differ this much in size to show what a batch costs by itself.
_TRY_ANOTHER_SIZE_AFTER = 16
_WORK_PER_FIXED_COST = 4
_DECAY = 0.9


class BatchSizer:
    """Owns what is known of the handler's speed. Any handler's thread may call it.

    A batch takes a fixed time, as for a database's round trip, and some more for each record.
    Smaller batches only save the latter, so a handler with a high fixed cost keeps large ones.
    The time for each record may differ between tenants, so each partition has its own limit.
    """

    def __init__(self, most: int, seconds: float, output_bytes: int) -> None:
        self.limit = most
        """For a partition's first batch."""
        self.slots = 1
        """How many batches are handled side by side."""
        self._most, self._target, self._most_output = most, seconds, output_bytes
        self._fixed_costs: deque[float] = deque(maxlen=7)
        self._batches_since_estimate = _TRY_ANOTHER_SIZE_AFTER
        self._records = self._seconds = 0.0

    @property
    def demand(self) -> float:
        """The records that the application could handle in a second, or 0 if that is unknown."""
        return self.slots * self._records / (self._seconds or 1e-9)

    def begin(self) -> None:
        """Start small, unless the application's speed is known."""
        self.slots = 1
        if not self._records:
            self.limit = min(self._most, _FIRST_BATCH)

    def note(
        self, last: LastBatch | None, records: int, seconds: float, output_bytes: int = 0
    ) -> LastBatch:
        """Learn from a batch that followed `last` in its partition."""
        self._records = _DECAY * self._records + records
        self._seconds = _DECAY * self._seconds + seconds
        limit: float = self._most
        if seconds * limit > self._target * records:
            limit = self._limit_by_time(last or LastBatch(records, 0, self.limit), records, seconds)
        if output_bytes:
            limit = min(limit, self._most_output * records / output_bytes)
        self.limit = whole = max(1, int(limit))
        return LastBatch(records, seconds, whole)

    def _limit_by_time(self, last: LastBatch, records: int, seconds: float) -> float:
        if records < last.next_limit and seconds < self._target:
            return last.next_limit  # A quick, small batch says little about full ones.
        self._batches_since_estimate += 1
        (few, quick), (many, slow) = sorted([last[:2], (records, seconds)])
        if many >= _APART * few:
            self._fixed_costs.append(max(0.0, (quick * many - slow * few) / (many - few)))
            self._batches_since_estimate = 0
        fixed = median(self._fixed_costs.copy() or [0])  # So a retry or a pause counts for nothing.
        work = max(self._target - fixed, _WORK_PER_FIXED_COST * fixed)
        limit = max(1.0, records * work / max(seconds - fixed, 1e-9))
        is_steady = records / _APART < limit < records * _APART
        if is_steady and self._batches_since_estimate >= _TRY_ANOTHER_SIZE_AFTER:
            limit = 2 * records
        # The fixed cost may be misjudged, so it grows little faster than is known to be harmless.
        return min(limit, self._most, max(2 * last.next_limit, records * self._target / seconds))
