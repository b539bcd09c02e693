"""When buffered records may be dropped, to be fetched again. No IO, and time is passed in."""

import math
from typing import Generic

from discovery.channel import BufferedBatch, Channel, PartitionQueue
from discovery.channel.buffer import NOTHING, Size
from discovery.model.record import R

_CHANNELS_FOR_EACH_DROP = 10
_MOST_DROPS_SAVED = 2
_STUCK_AFTER = 0.25
_TIMES_THE_LAST_BATCH = 4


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


class StuckQueues(Generic[R]):
    """Owns the time at which each batch was first seen in hand. On the fetch thread."""

    def __init__(self) -> None:
        self._seen: dict[BufferedBatch[R], tuple[float, int]] = {}

    def find(self, channel: Channel[R], now: float) -> list[PartitionQueue[R]]:
        """Those whose batch takes far longer than the last, while other handlers could go on."""
        finished = int(channel.counters.acknowledged)
        in_hand = [batch for queue in channel.occupied for batch in queue.offsets.snapshot()[1]]
        self._seen = {batch: self._seen.get(batch, (now, finished)) for batch in in_hand}
        return [
            batch.queue
            for batch, (since, finished_then) in self._seen.items()
            if now - since >= _patience_for(batch.queue)
            and (channel.has_idle_handler or finished != finished_then)
        ]


def _patience_for(queue: PartitionQueue[R]) -> float:
    usual = queue.last_batch.seconds if queue.last_batch else 0
    return max(2 * _STUCK_AFTER, _TIMES_THE_LAST_BATCH * usual)
