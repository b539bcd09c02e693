"""Which of a partition's offsets are handed out, and which are finished."""

from operator import attrgetter
from typing import Generic

from discovery.channel.batch import BufferedBatch, OffsetRange
from discovery.channel.buffer import NO_END
from discovery.model.record import R


class OffsetTracker(Generic[R]):
    """An index over the batches' and ranges' own set-once fields. Any thread may call it.

    A batch is added before it takes its offsets, and is forgotten only once it is acknowledged or
    another batch has them. So to read the ranges first and the batches second misses no offset.
    """

    def __init__(self, offset: int) -> None:
        self._rest_of_log = OffsetRange[R](offset, NO_END)
        self._unfinished: dict[BufferedBatch[R], None] = {}
        self._rolled_back: dict[BufferedBatch[R], None] = {}

    def add(self, batch: BufferedBatch[R]) -> None:
        self._unfinished[batch] = None

    def expect_rollback(self, batch: BufferedBatch[R]) -> None:
        self._rolled_back[batch] = None

    def forget_if_done(self, batch: BufferedBatch[R]) -> None:
        if batch.outcome and not (batch in self._rolled_back and _to_redeliver(batch)):
            self._rolled_back.pop(batch, None)
            self._unfinished.pop(batch, None)

    def due(self) -> list[OffsetRange[R]]:
        """What is yet to be handed out, in order. The last is the rest of the log."""
        return self._due()[0]

    def is_idle_at(self, offset: int) -> bool:
        """Whether everything before `offset` is finished, and nothing after it is handed out."""
        return self._rest_of_log.remaining().start == offset and not self._unfinished

    def snapshot(self) -> tuple[list[OffsetRange[R]], list[BufferedBatch[R]]]:
        """`due`, and the batches in hand. Every unfinished offset is in one of the two."""
        due, rolled_back = self._due()
        in_hand = []
        for batch in self._unfinished.copy():
            if not isinstance(batch.outcome.value, OffsetRange | None):
                self.forget_if_done(batch)
            elif batch not in rolled_back:
                in_hand.append(batch)
        return due, in_hand

    def _due(self) -> tuple[list[OffsetRange[R]], dict[BufferedBatch[R], OffsetRange[R]]]:
        self._rest_of_log = rest_of_log = self._rest_of_log.remaining()
        if not self._rolled_back:
            return [rest_of_log], {}
        ranges = {}
        for batch in self._rolled_back.copy():
            if offsets := _to_redeliver(batch):
                ranges[batch] = offsets
            else:
                self.forget_if_done(batch)
        return [*sorted(ranges.values(), key=attrgetter("start")), rest_of_log], ranges


def _to_redeliver(batch: BufferedBatch[R]) -> OffsetRange[R] | None:
    outcome = batch.outcome.value
    if not isinstance(outcome, OffsetRange):
        return None
    remaining = outcome.remaining()
    return remaining if remaining.start < remaining.stop else None
