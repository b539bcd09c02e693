"""What an offset out of range means: a recreated topic, or lost records."""

from typing import Generic, Literal

from discovery.channel import Channel, Notice, PartitionQueue
from discovery.model.errors import DataLossError
from discovery.model.events import DataLost
from discovery.model.record import R
from discovery.model.status import Counters
from discovery.source import Offsets
from discovery.worker.control.assignment import Assignment
from discovery.worker.control.discovery_task import DiscoveryTask

OnDataLoss = Literal["fail", "continue"]

_DOUBT = 0.5  # A leader can know of a recreation before the broker that describes the topic.


class OutOfRangeHandler(Generic[R]):
    def __init__(
        self,
        policy: OnDataLoss,
        assignment: Assignment[R],
        channel: Channel[R],
        scout: DiscoveryTask[R],
        offsets: Offsets,
        counters: Counters,
    ) -> None:
        self._policy = policy
        self._assignment = assignment
        self._channel = channel
        self._scout = scout
        self._offsets = offsets
        self._counters = counters
        self._stuck_since: dict[PartitionQueue[R], float] = {}
        self._failed: set[PartitionQueue[R]] = set()

    def examine(self, now: float) -> bool:
        """Look into the stuck lanes, and say whether any is still undecided."""
        held = self._assignment.held
        self._stuck_since = {
            holding.lane: self._stuck_since.get(holding.lane, now)
            for holding in held.values()
            if holding.lane.stuck and holding.lane not in self._failed
        }
        if not self._stuck_since:
            return False
        partitions = [lane.partition for lane in self._stuck_since]
        earliest, latest = self._offsets.earliest(partitions), self._offsets.latest(partitions)
        # Described last, so that an unchanged id vouches for the offsets too.
        changes = self._scout.look({partition.topic for partition in partitions})
        unsure = {*changes.missing, *(unavailable.topic for unavailable in changes.unavailable)}
        for lane, since in self._stuck_since.items():
            partition = lane.partition
            awaits_check = any(parcel.unchecked for parcel in lane.waiting.copy())
            described = not (lane.retired or awaits_check) and partition.topic not in unsure
            if (
                described
                and lane.stuck
                and now - since >= _DOUBT
                and partition in earliest.keys() & latest
            ):
                self._declare_lost(lane, earliest[partition], latest[partition])
        return any(not lane.retired and lane not in self._failed for lane in self._stuck_since)

    def _declare_lost(self, lane: PartitionQueue[R], earliest: int, latest: int) -> None:
        self._counters.data_losses += 1
        facts = (lane.partition, lane.next_offset, earliest, latest)
        if self._policy == "continue":
            holding = self._assignment.held[lane.partition]
            self._assignment.seek(holding, earliest, DataLost(*facts), drain=True)
        else:
            # What was fetched before the gap exists nowhere else, so it is handed out first.
            self._failed.add(lane)
            self._channel.post(Notice(DataLossError(*facts), lane.partition.topic, after=[lane]))
