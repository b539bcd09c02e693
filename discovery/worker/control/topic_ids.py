"""Making sure that fetched records are from the topic meant, and not from a later namesake."""

from typing import Generic

from discovery.channel import PartitionQueue, PauseReason
from discovery.model.record import R
from discovery.runtime.atomic import pop_all
from discovery.worker.control.context import Context
from discovery.worker.control.discovery_task import DiscoveryTask

CHECK_INTERVAL = 1.0


class TopicIdCheck(Generic[R]):
    """Records carry no topic id, so this describes the topics from which any have come.

    It owns each open queue's `approved` and `checked_fetches`. On the control thread.
    """

    def __init__(self, context: Context[R], discovery: DiscoveryTask[R]) -> None:
        self._context, self._channel, self._discovery = context, context.channel, discovery
        self._queues: set[PartitionQueue[R]] = set()

    async def check(self) -> float:
        channel = self._channel
        self._queues = {q for q in self._queues.union(pop_all(channel.unchecked)) if q.is_open}
        buffers = {queue: queue.buffer for queue in self._queues}
        topics = {q.partition.topic for q in buffers if q.partition.topic_id and q.is_unchecked}
        unseen = await self._discovery.look(topics, counted=False) if topics else set()
        for queue, buffer in buffers.items():  # A recreation has closed its queues by now.
            is_in_doubt = channel.checks_topic_ids and queue.partition.topic in unseen
            queue.set_paused(PauseReason.UNKNOWN_TOPIC_ID, is_in_doubt and queue.is_open)
            if queue.is_open and not is_in_doubt:
                self._queues.remove(queue)
                if channel.checks_topic_ids:
                    queue.approved = buffer
                queue.checked_fetches = buffer.fetches
                if queue.offsets.due()[1:]:  # What was fetched again may have been compacted away.
                    channel.note_change(queue)
        channel.for_application.notify()
        return CHECK_INTERVAL
