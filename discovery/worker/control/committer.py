"""The one commit path: read the claims, judge them, then write outputs and offsets."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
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
from discovery.worker.control.states import CLAIMED, State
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

    def commit(self, *, closing: bool = False) -> None:
        """Store what has moved, or everything at a heartbeat. When `closing`, release the claims.

        What is left in `backlog` takes another call, and no claim is released before that.
        """
        if self._channel.pending_outputs() and not (self._store and self._store.accepts_outputs):
            raise ConfigError(
                "records were sent from a batch, but they go out with commits: "
                "use a source that can write, and give it a group"
            )
        if self._store is None:
            self._assignment.revoke(self._assignment.in_state(State.RELEASING), lost=False)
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
            for owned in self._assignment.in_state(*CLAIMED, State.REVOKED)
            if owned.queue.position != owned.saved
            and owned.partition.topic not in self._assignment.missing
        }

    def _commit(self, store: OffsetStore, closing: bool) -> None:
        now, claimed = self._context.clock(), self._assignment.in_state(*CLAIMED)
        heartbeat = self._claims.begin_heartbeat(now)
        if heartbeat and claimed and store.is_transactional:
            self._claims.look_for_intruder(store)  # A transaction would go through beside one.
        # In this order, so that the outputs of every batch before a position are among them.
        positions = {owned.queue: owned.queue.position for owned in claimed}
        ready = self._ready(store, self._channel.pending_outputs(), positions)
        sent = self._as_many_as_fit(ready)
        self.backlog = ready[len(sent) :]
        leaving = claimed if closing else self._assignment.in_state(State.RELEASING)
        waiting = {outputs.queue for outputs in self.backlog}
        released = {o for o in leaving if not (self.backlog if closing else o.queue in waiting)}

        due = self._due(store, claimed, positions, sent, set(claimed) if heartbeat else released)
        refused: dict[Partition, str] = {}
        start = 0
        while start < len(due) or (start == 0 and (sent or self.ahead)):
            stop = start + max(len(sent), self._size.limit // CLAIM_BYTES)
            refused |= self._read_then_write(store, due[start:stop], positions, sent, released)
            start, sent = stop, []
        idle = {o.partition for o in set(claimed).difference(due)} if self.refusals else ()
        self.refusals = {p: why for p, why in self.refusals.items() if p in idle} | refused
        if heartbeat:
            self._claims.end_heartbeat(now)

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
            if outputs.queue.state is QueueState.REVOKED and outputs.queue not in positions
        }
        self._channel.release_outputs(stale)
        ready = [o for o in pending if o not in stale and self._may_be_in_transaction(o, positions)]
        by_queue = defaultdict[PartitionQueue[R], deque[PendingOutputs[R]]](deque)
        for outputs in sorted(ready, key=attrgetter("first_offset")):
            by_queue[outputs.queue].append(outputs)
        return [by_queue[outputs.queue].popleft() for outputs in ready]

    def _may_be_in_transaction(self, outputs: PendingOutputs[R], positions: Positions[R]) -> bool:
        """Only together with their offset, unless their records can never be read again."""
        queue = outputs.queue
        if queue not in positions or queue.partition.topic in self._assignment.missing:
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
        renewed: set[OwnedPartition[R]],
    ) -> list[OwnedPartition[R]]:
        """The partitions to commit, those that go with the outputs first."""
        missing, senders = self._assignment.missing, {outputs.queue for outputs in sent}
        present = [owned for owned in claimed if owned.partition.topic not in missing]
        # A missing topic may be only unlisted, but its offset would fail a whole transaction.
        candidates = present if store.is_transactional else claimed
        moved = [owned for owned in candidates if positions[owned.queue] != owned.saved]
        due = list(dict.fromkeys([*moved, *(owned for owned in present if owned in renewed)]))
        if sent and not due and store.is_transactional:
            due = present[:1]  # If the answer is lost, only a claim shows whether it went through.
        return sorted(due, key=lambda owned: owned.queue not in senders)

    def _read_then_write(
        self,
        store: OffsetStore,
        due: list[OwnedPartition[R]],
        positions: Positions[R],
        sent: list[PendingOutputs[R]],
        released: set[OwnedPartition[R]],
    ) -> dict[Partition, str]:
        context, asked = self._context, {owned.partition: owned for owned in due}
        began, size = context.clock(), CLAIM_BYTES * len(asked) + sum(o.size.bytes for o in sent)
        try:
            # With the read on a timer of its own, two workers can overwrite each other for ever.
            found = self._claims.read(asked)
            kept = [asked[p] for p in found if asked[p].state in CLAIMED]
            commits = self._claims.commits_at(self._safe(kept, positions), released)
            refused = self._write(store, commits, self._ready(store, sent, positions))
        except TransientError:
            self._size.note_failure(size)
            raise
        self._size.note_success(size, context.clock() - began)
        stored = [asked[partition] for partition in commits if partition not in refused]
        for owned in stored:
            owned.stored, owned.saved = commits[owned.partition], commits[owned.partition].offset
        done = [owned for owned in stored if owned.state is State.RELEASING and owned in released]
        self._assignment.revoke(done, lost=False)
        refused = dict.fromkeys(asked.keys() - found.keys(), _UNREADABLE) | refused
        refused = {p: why for p, why in refused.items() if p.topic not in self._assignment.missing}
        context.counters.commits += bool(commits.keys() - refused.keys())
        context.counters.commit_failures += bool(refused)
        return refused

    def _safe(
        self, partitions: Iterable[OwnedPartition[R]], positions: Positions[R]
    ) -> dict[OwnedPartition[R], int]:
        """Each position, held back before outputs that are left for later."""
        left: dict[PartitionQueue[R], int] = {}
        for pending in self.backlog:
            if not all(output.delivered for output in pending.outputs):
                left[pending.queue] = min(pending.first_offset, left.get(pending.queue, 2**63))
        # A queue without a position has just been opened by a reset.
        return {
            o: min(positions.get(o.queue, o.saved), left.get(o.queue, 2**63)) for o in partitions
        }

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
