"""The one commit path: read the claims, judge them, then write outputs and offsets."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Generic

from discovery.channel import PartitionQueue, PendingOutputs, QueueState
from discovery.model.claim import Commit
from discovery.model.errors import CommitError, ConfigError, TransientError
from discovery.model.partition import Partition
from discovery.model.record import Output, R
from discovery.source import OffsetStore
from discovery.worker.control.assignment import OwnedPartition
from discovery.worker.control.claim_keeper import ClaimKeeper
from discovery.worker.control.context import Context
from discovery.worker.control.states import CLAIMED, PartitionState
from discovery.worker.control.write_size import CLAIM_BYTES, WriteSize

_UNREADABLE = "not authorized, or otherwise unable, to read the stored commit"

Positions = Mapping[PartitionQueue[R], int]


class Committer(Generic[R]):
    """Makes every write to the store but a first start's. On the control thread."""

    def __init__(self, context: Context[R], claims: ClaimKeeper[R]) -> None:
        self.backlog: Sequence[PendingOutputs[R]] = ()
        """The outputs that did not fit into the last commit."""
        self.refusals: Mapping[Partition, str] = {}
        """The partitions whose last commit was refused, each with the reason."""
        self.ahead: deque[Output] = deque()
        """Outputs to deliver before their batch is finished. Any thread may append."""
        self._context, self._claims = context, claims
        self._assignment, self._channel = context.assignment, context.channel
        self._store = context.connection.store
        self._size = WriteSize()
        self._gone: set[OwnedPartition[R]] = set()
        self._has_failed = False  # The last write.

    def commit(self, *, closing: bool = False) -> None:
        """Store what has moved, and at a heartbeat what is due. When `closing`, release the claims.

        What is left in `backlog` takes another call, and no claim is released before that.
        """
        if self._channel.pending_outputs() and not (self._store and self._store.accepts_outputs):
            raise ConfigError(
                "records were sent from a batch, but they go out with commits: "
                "use a source that can write, and give it a group"
            )
        if self._store is None:
            self._assignment.revoke(self._assignment.in_state(PartitionState.RELEASING), lost=False)
            return
        try:
            self._commit(self._store, closing)
        except TransientError:
            self._context.counters.commit_failures += 1
            raise
        except CommitError as error:
            # The former also says where the worker was.
            raise self._claims.intrusion or error from None

    def unsaved(self) -> set[Partition]:
        """The partitions with finished records that would be read again. From any thread."""
        if self._store is None:
            return set()
        return {
            owned.partition
            for owned in self._assignment.in_state(*CLAIMED, PartitionState.REVOKED)
            if owned.queue.position != owned.saved
            and owned.partition.topic not in self._assignment.missing
        }

    def _commit(self, store: OffsetStore, closing: bool) -> None:
        now, claimed = self._context.clock(), self._assignment.in_state(*CLAIMED)
        heartbeat = self._claims.begin_heartbeat(now)
        if heartbeat and claimed and store.is_transactional:
            self._claims.look_for_intruder(store)  # A transaction would go through beside one.
        renewals = self._claims.choose_renewals(self.refusals, now) if heartbeat else []
        gone = self._find_gone(store, claimed)
        claimed = [owned for owned in claimed if owned.state in CLAIMED]
        # In this order, so that the outputs of every batch before a position are among them.
        positions = {o.queue: o.queue.position for o in claimed if o not in gone}
        pending = self._channel.pending_outputs()
        ready = self._ready(store, pending, positions)
        sent = self._as_many_as_fit(ready)
        self.backlog, carried = ready[len(sent) :], set(sent)
        unsent = [outputs for outputs in pending if outputs not in carried]
        offsets = _held_back(positions, unsent)
        leaving = claimed if closing else self._assignment.in_state(PartitionState.RELEASING)
        released = {o for o in leaving if offsets.get(o.queue) == positions.get(o.queue)}
        if closing and self.backlog:
            released.clear()

        present = [owned for owned in claimed if owned not in gone]
        renewed = [*filter(None, map(self._assignment.claimed, renewals))]
        renewed += [owned for owned in leaving if owned in released]
        due = self._due(store, present, positions, sent, renewed)
        refused: dict[Partition, str] = {}
        start = 0
        while start < len(due) or (start == 0 and (sent or self.ahead)):
            stop = start + max(len(sent), self._size.limit // CLAIM_BYTES)
            refused |= self._read_then_write(store, due[start:stop], offsets, sent, released)
            start, sent = stop, []
        self.backlog = self._ready(store, unsent, positions)  # The reads may have let more go.
        idle = {o.partition for o in set(claimed).difference(due)} if self.refusals else ()
        self.refusals = {p: why for p, why in self.refusals.items() if p in idle} | refused
        if heartbeat:
            self._claims.end_heartbeat(now, refused)

    def _find_gone(
        self, store: OffsetStore, claimed: list[OwnedPartition[R]]
    ) -> set[OwnedPartition[R]]:
        """The partitions whose offset would fail a whole transaction.

        A missing topic may be only unlisted. One that is deleted soon loses its commits, and
        until then shows by the failure.
        """
        missing = self._assignment.missing if store.is_transactional else ()
        unlisted = [owned for owned in claimed if owned.partition.topic in missing]
        gone = {o for o in unlisted if self._has_failed or o in self._gone or not o.stored}
        found = self._claims.read([owned.partition for owned in unlisted if owned not in gone])
        self._gone = {owned for owned in unlisted if not found.get(owned.partition)}
        return self._gone

    def _ready(
        self, store: OffsetStore, pending: list[PendingOutputs[R]], positions: Positions[R]
    ) -> list[PendingOutputs[R]]:
        """The outputs that may be written, in the order to write them."""
        if not store.is_transactional:
            return pending
        # Their records go to the partition's next owner, which makes them again.
        stale = {
            outputs
            for outputs in pending
            if outputs.queue.state is QueueState.REVOKED and not self._is_claimed(outputs.queue)
        }
        self._channel.release_outputs(stale)
        ready = [o for o in pending if o not in stale and self._may_be_in_transaction(o, positions)]
        by_queue = defaultdict[PartitionQueue[R], deque[PendingOutputs[R]]](deque)
        for outputs in sorted(ready, key=attrgetter("first_offset")):
            by_queue[outputs.queue].append(outputs)
        return [by_queue[outputs.queue].popleft() for outputs in ready]

    def _is_claimed(self, queue: PartitionQueue[R]) -> bool:
        owned = self._assignment.claimed(queue.partition)
        return owned is not None and owned.queue is queue

    def _may_be_in_transaction(self, outputs: PendingOutputs[R], positions: Positions[R]) -> bool:
        """Only together with their offset, unless their records can never be read again."""
        queue = outputs.queue
        if queue not in positions:
            return True
        is_committable = queue.partition not in self._claims.unreadable
        return is_committable and outputs.first_offset < positions[queue]

    def _as_many_as_fit(self, ready: list[PendingOutputs[R]]) -> list[PendingOutputs[R]]:
        room = self._size.limit
        for count, outputs in enumerate(ready):
            room -= CLAIM_BYTES + outputs.size.bytes
            if room < 0 and count:
                return ready[:count]
        return ready

    def _due(
        self,
        store: OffsetStore,
        claimed: list[OwnedPartition[R]],
        positions: Positions[R],
        sent: list[PendingOutputs[R]],
        renewed: list[OwnedPartition[R]],
    ) -> list[OwnedPartition[R]]:
        """The partitions to commit, those that go with the outputs first."""
        missing, senders = self._assignment.missing, {outputs.queue for outputs in sent}
        renewed = [owned for owned in renewed if owned.partition.topic not in missing]
        moved = [owned for owned in claimed if positions[owned.queue] != owned.saved]
        # The first renewal may show for all claims that the worker is alive, so it must not wait.
        due = list(dict.fromkeys([*renewed[:1], *moved, *renewed]))
        if sent and not due and store.is_transactional:
            # If the answer is lost, only a claim shows whether it went through.
            due = [owned for owned in claimed if owned.partition.topic not in missing][:1]
        return sorted(due, key=lambda owned: owned.queue not in senders)

    def _read_then_write(
        self,
        store: OffsetStore,
        due: list[OwnedPartition[R]],
        offsets: Positions[R],
        sent: list[PendingOutputs[R]],
        released: set[OwnedPartition[R]],
    ) -> dict[Partition, str]:
        context, asked = self._context, {owned.partition: owned for owned in due}
        began, size = context.clock(), CLAIM_BYTES * len(asked) + sum(o.size.bytes for o in sent)
        try:
            # With the read on a timer of its own, two workers can overwrite each other for ever.
            found = self._claims.read(asked)
            round_trip = context.clock() - began
            kept = [asked[p] for p in found if asked[p].state in CLAIMED]
            # A queue without an offset has just been opened by a reset.
            commits = self._claims.commits_at(
                {o: offsets.get(o.queue, o.saved) for o in kept}, released
            )
            refused = self._write(store, commits, self._ready(store, sent, offsets))
        except TransientError:
            self._size.note_failure(size)
            self._has_failed = True
            raise
        self._has_failed = False
        self._size.note_success(size, context.clock() - began, round_trip)
        stored = [asked[partition] for partition in commits if partition not in refused]
        for owned in stored:
            self._claims.note_stored(owned, commits[owned.partition], began)
        done = [
            owned
            for owned in stored
            if owned.state is PartitionState.RELEASING and owned in released
        ]
        self._assignment.revoke(done, lost=False)
        refused = dict.fromkeys(asked.keys() - found.keys(), _UNREADABLE) | refused
        refused = {p: why for p, why in refused.items() if p.topic not in self._assignment.missing}
        context.counters.commits += bool(commits.keys() - refused.keys())
        context.counters.commit_failures += bool(refused)
        return refused

    def _write(
        self, store: OffsetStore, commits: dict[Partition, Commit], sent: list[PendingOutputs[R]]
    ) -> dict[Partition, str]:
        ahead = self.ahead.copy()
        outputs = [*(output for pending in sent for output in pending.outputs), *ahead]
        outputs = [output for output in outputs if not output.delivered]
        refused = store.write(commits, outputs) if commits or outputs else {}
        self._channel.release_outputs(sent)
        for _ in ahead:
            self.ahead.popleft().delivered = True
            self._channel.for_application.notify()
        return refused


def _held_back(positions: Positions[R], unsent: list[PendingOutputs[R]]) -> Positions[R]:
    """Each position, but before any outputs that are left for a later commit."""
    offsets = dict(positions)
    for pending in unsent:
        if pending.queue in offsets and not all(output.delivered for output in pending.outputs):
            offsets[pending.queue] = min(offsets[pending.queue], pending.first_offset)
    return offsets
