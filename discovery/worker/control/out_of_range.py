"""What an offset out of range means: a recreated topic, or lost records."""

from typing import Generic

from discovery.channel import QueuedEvent
from discovery.model.errors import DataLossError
from discovery.model.events import DataLost
from discovery.model.record import R
from discovery.worker.control.assignment import OwnedPartition
from discovery.worker.control.context import Context
from discovery.worker.control.discovery_task import DiscoveryTask
from discovery.worker.control.states import PartitionState

_DOUBT = 0.5  # A leader can know of a recreation before the broker that describes the topic.


class OutOfRangeHandler(Generic[R]):
    """Moves partitions into the state `OUT_OF_RANGE` and out of it. On the control thread."""

    def __init__(self, context: Context[R], discovery: DiscoveryTask[R]) -> None:
        self._context, self._assignment, self._discovery = context, context.assignment, discovery

    async def examine(self) -> bool:
        """Look into the partitions that are out of range, and say whether any is undecided."""
        context, assignment, now = self._context, self._assignment, self._context.clock()
        for owned in assignment.in_state(PartitionState.READING, PartitionState.OUT_OF_RANGE):
            assignment.move(
                owned,
                PartitionState.OUT_OF_RANGE
                if owned.queue.is_out_of_range
                else PartitionState.READING,
            )
        if not (examined := {o: o.queue for o in assignment.in_state(PartitionState.OUT_OF_RANGE)}):
            return False
        partitions, offsets = [owned.partition for owned in examined], context.connection.offsets
        earliest = await context.lookups.call(offsets.earliest, partitions)
        latest = await context.lookups.call(offsets.latest, partitions)
        # Described last, so that an unchanged id vouches for the offsets too.
        unseen = await self._discovery.look({partition.topic for partition in partitions})
        for owned, queue in examined.items():
            partition = owned.partition
            is_described = (
                queue.is_open and not queue.awaits_approval and partition.topic not in unseen
            )
            is_answered = partition in earliest and partition in latest
            if (
                is_described
                and is_answered
                and queue.is_out_of_range
                and now - owned.since >= _DOUBT
            ):
                self._declare_lost(owned, earliest[partition], latest[partition])
        return bool(assignment.in_state(PartitionState.OUT_OF_RANGE))

    def _declare_lost(self, owned: OwnedPartition[R], earliest: int, latest: int) -> None:
        self._context.counters.data_losses += 1
        partition, queue = owned.partition, owned.queue
        facts = (partition, queue.buffer.end, earliest, latest)
        if self._context.config.on_data_loss == "continue":
            self._assignment.seek(owned, earliest, DataLost(*facts), drain=True)
        else:
            # What was fetched before the gap exists nowhere else, so it is handed out first.
            self._assignment.move(owned, PartitionState.FAILED)
            error = QueuedEvent(DataLossError(*facts), partition.topic, after=[queue])
            self._context.channel.events.post(error)
