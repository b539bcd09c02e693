"""A worker's partitions, and how each change reaches the channel and the application."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import attrgetter
from typing import Generic

from discovery.channel import Channel, PartitionQueue, QueuedEvent, QueueState
from discovery.model.claim import Commit, Owner
from discovery.model.events import Event, PartitionsAdded, PartitionsRevoked
from discovery.model.partition import Partition
from discovery.model.record import R
from discovery.runtime.waiting import Clock
from discovery.worker.control.states import CLAIMED, TRANSITIONS, PartitionState


@dataclass(slots=True, eq=False)
class OwnedPartition(Generic[R]):
    """What the control thread knows of one partition. Other threads only read it."""

    partition: Partition
    state: PartitionState = PartitionState.PENDING
    since: float = 0.0
    """When it entered that state."""
    rival: Owner | None = None
    """The worker that it waits for."""
    unanswered: tuple[float, float] | None = None
    """The first and the last time in a row that its offsets could not be looked up."""
    queue: PartitionQueue[R] = field(init=False)
    """This and the following are set once it is claimed."""
    generation: int = 0
    stored: Commit | None = None
    """What the store holds, as far as this worker knows."""
    saved: int = 0
    """The position that a restart would resume from."""
    revocation: QueuedEvent | None = None

    def note_lookup(self, is_answered: bool, now: float) -> None:
        self.unanswered = None if is_answered else ((self.unanswered or (now,))[0], now)


class Assignment(Generic[R]):
    """Owns each partition's state. Only the control thread changes it; any may call `in_state`."""

    def __init__(self, channel: Channel[R], clock: Clock) -> None:
        self.owned: dict[Partition, OwnedPartition[R]] = {}
        self._by_state = {state: dict[OwnedPartition[R], None]() for state in PartitionState}
        self._draining: list[PartitionQueue[R]] = []
        self._channel, self._clock = channel, clock

    @property
    def missing(self) -> frozenset[str]:
        return self._channel.missing_topics

    def in_state(self, *states: PartitionState) -> list[OwnedPartition[R]]:
        return list(chain.from_iterable(self._by_state[state].copy() for state in states))

    def snapshot(self) -> tuple[list[OwnedPartition[R]], list[OwnedPartition[R]]]:
        """The claimed partitions, and those that wait to be, both sorted. From any thread."""
        claimed, unclaimed = list[OwnedPartition[R]](), list[OwnedPartition[R]]()
        for owned in sorted(self.owned.copy().values(), key=attrgetter("partition")):
            if (state := owned.state) is not PartitionState.REVOKED:
                (claimed if state in CLAIMED else unclaimed).append(owned)
        return claimed, unclaimed

    def claimed(self, partition: Partition) -> OwnedPartition[R] | None:
        owned = self.owned.get(partition)
        return owned if owned and owned.state in CLAIMED else None

    def is_current(self, owned: OwnedPartition[R]) -> bool:
        """False if it was forgotten while a task waited for a call."""
        return self.owned.get(owned.partition) is owned

    def draining(self) -> list[PartitionQueue[R]]:
        """The closed queues whose batches are not all finished, oldest first. From any thread."""
        return [queue for queue in self._draining.copy() if not queue.is_drained]

    def forget_drained(self) -> None:
        self._draining = self.draining()

    def add(self, partition: Partition) -> None:
        owned = self.owned[partition] = OwnedPartition[R](partition, since=self._clock())
        self._by_state[owned.state][owned] = None

    def move(self, owned: OwnedPartition[R], state: PartitionState) -> None:
        if state is not owned.state:
            assert state in TRANSITIONS[owned.state], f"{owned.partition}: {owned.state} to {state}"
            del self._by_state[owned.state][owned]
            owned.state, owned.since, owned.rival = state, self._clock(), None
            self._by_state[state][owned] = None

    def forget(self, partitions: Iterable[Partition]) -> list[PartitionQueue[R]]:
        """Give the queues of those that were claimed. What is buffered is still handed out."""
        queues = []
        for owned in filter(None, [self.owned.pop(partition, None) for partition in partitions]):
            del self._by_state[owned.state][owned]
            if owned.state in CLAIMED:
                queues.append(owned.queue)
                if owned.queue.state is QueueState.REVOKED:  # No other worker will read it now.
                    owned.queue.state = QueueState.DISCARDED
        for queue in queues:  # The event would wait for a paused partition's records for ever.
            queue.close(QueueState.DRAINING, keep_buffer=not queue.is_paused)
        self._draining += queues
        return queues

    def start_reading(self, partitions: Collection[OwnedPartition[R]]) -> None:
        """Their queues open once the application has had the event."""
        for topic, group in _by_topic(partitions):
            for owned in group:
                self.move(owned, PartitionState.READING)
            event = PartitionsAdded(_partitions_of(group), tuple(owned.saved for owned in group))
            self._channel.events.report(event, topic, opens=[owned.queue for owned in group])

    def seek(self, owned: OwnedPartition[R], offset: int, event: Event, *, drain: bool) -> None:
        """Go on from `offset` once the application has had `event`.

        With `drain`, what was fetched comes first, and the commit stays put until then.
        """
        old = owned.queue
        queue = PartitionQueue(self._channel, owned.partition, offset, old.end)
        queue.log_end = old.log_end
        if drain:
            self._close([old], QueueState.DRAINING)
            earlier = old.earlier
            old.earlier = [each for each in earlier if not each.is_drained]
            for drained in set(earlier).difference(old.earlier):
                drained.earlier = ()
            queue.earlier = [*old.earlier, old]
        else:  # A reset also gives up the batches from before a gap or a recreation.
            self._close([*self._earlier_queues([owned]), old], QueueState.DISCARDED)
        owned.queue = queue
        self.move(owned, PartitionState.READING)
        self._channel.events.report(
            event, owned.partition.topic, queue.earlier or [old], opens=[queue]
        )

    def begin_release(self, partitions: Collection[OwnedPartition[R]]) -> None:
        self._close([owned.queue for owned in partitions], QueueState.REVOKED)
        for owned in partitions:
            self.move(owned, PartitionState.FINISHING)

    def revoke(self, partitions: Collection[OwnedPartition[R]], *, lost: bool) -> None:
        self._close([owned.queue for owned in partitions], QueueState.REVOKED)
        for topic, group in _by_topic(partitions):
            event = PartitionsRevoked(_partitions_of(group), lost)
            revocation = self._channel.events.report(event, topic, self._earlier_queues(group))
            for owned in group:
                owned.revocation = revocation
                self.move(owned, PartitionState.REVOKED)

    def _earlier_queues(self, partitions: Collection[OwnedPartition[R]]) -> list[PartitionQueue[R]]:
        wanted = set(_partitions_of(partitions))
        return [queue for queue in self._draining if queue.partition in wanted]

    def _close(self, queues: Collection[PartitionQueue[R]], state: QueueState) -> None:
        for queue in queues:
            queue.close(state)
        self._draining += queues


def _partitions_of(partitions: Iterable[OwnedPartition[R]]) -> tuple[Partition, ...]:
    return tuple(owned.partition for owned in partitions)


def _by_topic(
    partitions: Iterable[OwnedPartition[R]],
) -> Iterator[tuple[str, list[OwnedPartition[R]]]]:
    ordered = sorted(partitions, key=attrgetter("partition"))
    return (
        (topic, list(group)) for topic, group in groupby(ordered, attrgetter("partition.topic"))
    )
