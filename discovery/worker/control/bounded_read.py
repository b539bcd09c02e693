"""The end of a bounded read."""

from collections.abc import Mapping
from typing import Any, Generic

from discovery.channel import PartitionQueue, QueuedEvent
from discovery.model.record import R
from discovery.worker.control.context import Context
from discovery.worker.control.discovery_task import DiscoveryTask
from discovery.worker.control.states import PartitionState


class EndOfRead:
    """Tells the application's thread that these queues were fetched to their ends."""

    def __init__(self, queues: list[PartitionQueue[Any]]) -> None:
        self._fetches: Mapping[PartitionQueue[Any], int] = {q: q.buffer.fetches for q in queues}
        self.is_taken_back = False

    def confirm(self) -> bool:
        """False if a pause, backpressure or a reset has moved a queue back since."""
        self.is_taken_back = not all(
            queue.is_open and queue.buffer.fetches == fetches and queue.is_handed_out_to_end
            for queue, fetches in self._fetches.items()
        )
        return not self.is_taken_back


class BoundedRead(Generic[R]):
    """Posts `EndOfRead` once everything is fetched. On the control thread."""

    def __init__(self, context: Context[R], discovery: DiscoveryTask[R]) -> None:
        self._context, self._discovery = context, discovery
        self._end: EndOfRead | None = None

    async def end_if_fetched(self) -> None:
        assignment, channel = self._context.assignment, self._context.channel
        if self._end and not self._end.is_taken_back:
            return
        queues = [owned.queue for owned in assignment.in_state(PartitionState.READING)]
        end, earlier = EndOfRead(queues), [each for queue in queues for each in queue.earlier]
        if len(queues) < len(assignment.owned) or not all(map(_is_fetched, queues)):
            return
        # The reader may have run into a recreated topic, which only a fresh look can tell.
        if not await self._discovery.look({queue.partition.topic for queue in queues}):
            self._end = end
            channel.events.post(QueuedEvent(end, after=earlier + queues))


def _is_fetched(queue: PartitionQueue[R]) -> bool:
    return queue.is_fetched_to_end and not (queue.is_out_of_range or queue.awaits_approval)
