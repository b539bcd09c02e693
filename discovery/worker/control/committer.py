"""The one commit path: read the claims, judge them, then write."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Generic

from discovery.channel import BufferedBatch, Channel, PartitionQueue
from discovery.group.claims import Verdict, judge
from discovery.model.claim import Claim, Commit, Owner
from discovery.model.errors import CommitError, ConfigError, FencedError, TransientError
from discovery.model.events import OffsetsReset
from discovery.model.partition import Partition, list_some
from discovery.model.record import Output, R
from discovery.model.status import Counters
from discovery.runtime.waiting import JITTER, Clock
from discovery.source import OffsetStore
from discovery.worker.control.assignment import Assignment, OwnedPartition
from discovery.worker.control.write_size import CLAIM_BYTES, WriteSize

_UNREADABLE = "not authorized, or otherwise unable, to read the stored commit"


class Committer(Generic[R]):
    def __init__(
        self,
        store: OffsetStore | None,
        me: Owner,
        assignment: Assignment[R],
        channel: Channel[R],
        counters: Counters,
        clock: Clock,
        wall_clock: Clock,
    ) -> None:
        self.me = me
        self.fenced: FencedError | None = None
        self.intrusion: CommitError | None = None
        """Set once another consumer has been found in the group. The worker must then stop."""
        self.stalls: Mapping[Partition, str] = {}
        self.error: str | None = None
        """These two go into the claims, for the `status` command."""
        self.backlog: Sequence[BufferedBatch[R]] = ()
        """The finished batches whose outputs did not fit into the last commit."""
        self.refusals: Mapping[Partition, str] = {}
        """The partitions whose last commit was refused, each with the reason."""
        self.ahead: deque[Output] = deque()
        """Outputs to deliver before their batch is finished. Any thread may append."""
        self.next_heartbeat = 0.0
        self._store = store
        self._assignment = assignment
        self._channel = channel
        self._counters = counters
        self._clock = clock
        self._wall_clock = wall_clock
        self._size = WriteSize()
        self._unreadable: set[Partition] = set()

    def renew_claims_next(self) -> None:
        self.next_heartbeat = 0.0

    def read_claims(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        """Read commits, and act on those of held partitions: stop if fenced, seek if reset."""
        if self.fenced:
            raise self.fenced
        if self._store is None or not partitions:
            return dict.fromkeys(partitions)
        found = self._store.read(partitions)
        self._unreadable = self._unreadable.union(partitions) - found.keys()
        held = self._assignment.held
        verdicts = {p: self._judge(self._store, held[p], found[p]) for p in found if p in held}
        if unclaimed := [p for p, verdict in verdicts.items() if verdict is Verdict.RESET]:
            self._look_for_intruder(self._store, unclaimed)
        for partition, verdict in verdicts.items():
            self._heed(held[partition], found[partition], verdict)
        return found

    def commit(self, *, release: bool = False) -> dict[Partition, str]:
        """Store what has moved, or everything at a heartbeat or with `release`.

        Gives the partitions that were refused, each with the reason. What is left in `backlog`
        takes another call, and no claim is released before that.
        """
        if self._channel.outbox() and not (self._store and self._store.accepts_outputs):
            raise ConfigError(
                "records were sent from a batch, but they go out with commits: "
                "use a source that can write, and give it a group"
            )
        if self._store is None:
            return {}
        try:
            return self._commit(self._store, release)
        except TransientError:
            self._counters.commit_failures += 1
            raise
        except CommitError as error:
            raise self.intrusion or error from None  # The former also says where the worker was.

    def unsaved(self) -> set[Partition]:
        """The partitions with finished records that a restart would read again."""
        if self._store is None:
            return set()
        holdings, _, missing = self._assignment.snapshot()
        positions, gone = self._channel.progress(h.lane for h in holdings), set(missing)
        moved = (h.lane.partition for h in holdings if positions.get(h.lane, h.saved) != h.saved)
        return {partition for partition in moved if partition.topic not in gone}

    def _commit(self, store: OffsetStore, release: bool) -> dict[Partition, str]:
        now, holdings = self._clock(), list(self._assignment.held.values())
        # A little early rather than in a second commit right after this one.
        heartbeat = now >= self.next_heartbeat - self.me.heartbeat / 10
        if heartbeat and holdings and store.is_transactional:
            self._look_for_intruder(store)  # A transaction would go through beside one.
        # In this order, so that every batch before a position is among those that are finished.
        positions = self._channel.progress(holding.lane for holding in holdings)
        ready = self._ready(store, self._channel.outbox(), positions)
        sent = self._as_many_as_fit(ready)
        self.backlog = ready[len(sent) :]
        release = release and not self.backlog

        due = self._due(store, holdings, positions, sent, everything=heartbeat or release)
        refused: dict[Partition, str] = {}
        start = 0
        while start < len(due) or (start == 0 and (sent or self.ahead)):
            stop = start + max(len(sent), self._size.limit // CLAIM_BYTES)
            refused |= self._read_then_write(store, due[start:stop], positions, sent, release)
            start, sent = stop, []
        idle = (
            self._assignment.held.keys() - {h.lane.partition for h in due} if self.refusals else ()
        )
        self.refusals = {p: why for p, why in self.refusals.items() if p in idle} | refused
        if heartbeat:
            self.next_heartbeat = now + self.me.heartbeat * JITTER.uniform(0.8, 0.9)
        return refused

    def _ready(
        self,
        store: OffsetStore,
        outbox: list[BufferedBatch[R]],
        positions: Mapping[PartitionQueue[R], int],
    ) -> list[BufferedBatch[R]]:
        """The finished batches whose outputs may be written, in the order to write them."""
        if not store.is_transactional:
            return outbox
        by_lane = defaultdict[PartitionQueue[R], deque[BufferedBatch[R]]](deque)
        outbox = [parcel for parcel in outbox if self._may_be_in_transaction(parcel, positions)]
        for parcel in sorted(outbox, key=attrgetter("first_offset")):
            by_lane[parcel.lane].append(parcel)
        return [by_lane[parcel.lane].popleft() for parcel in outbox]

    def _may_be_in_transaction(
        self, parcel: BufferedBatch[R], positions: Mapping[PartitionQueue[R], int]
    ) -> bool:
        """Only together with its offset, unless its records can never be read again."""
        lane = parcel.lane
        if lane.retired or lane.partition.topic in self._assignment.missing:
            return True
        is_committable = lane.partition not in self._unreadable
        return is_committable and parcel.first_offset < positions.get(lane, 0)

    def _as_many_as_fit(self, ready: list[BufferedBatch[R]]) -> list[BufferedBatch[R]]:
        room = self._size.limit
        for count, parcel in enumerate(ready):
            room -= CLAIM_BYTES + _size_of([parcel])
            if room < 0 and count:
                return ready[:count]
        return ready

    def _due(
        self,
        store: OffsetStore,
        holdings: list[OwnedPartition[R]],
        positions: Mapping[PartitionQueue[R], int],
        sent: list[BufferedBatch[R]],
        *,
        everything: bool,
    ) -> list[OwnedPartition[R]]:
        """The partitions to commit, those that go with the outputs first."""
        missing, senders = self._assignment.missing, {parcel.lane for parcel in sent}
        present = [h for h in holdings if h.lane.partition.topic not in missing]
        # A missing topic may be only unlisted, but its offset would fail a whole transaction.
        candidates = present if store.is_transactional else holdings
        due = [h for h in candidates if positions[h.lane] != h.saved]
        if everything:
            due = list(dict.fromkeys([*due, *present]))
        if sent and not due and store.is_transactional:
            due = present[:1]  # If the answer is lost, only a claim shows whether it went through.
        return sorted(due, key=lambda holding: holding.lane not in senders)

    def _read_then_write(
        self,
        store: OffsetStore,
        due: list[OwnedPartition[R]],
        positions: Mapping[PartitionQueue[R], int],
        sent: list[BufferedBatch[R]],
        release: bool,
    ) -> dict[Partition, str]:
        asked = {holding.lane.partition: holding for holding in due}
        began, size = self._clock(), CLAIM_BYTES * len(asked) + _size_of(sent)
        try:
            # With the read on a timer of its own, two workers can overwrite each other for ever.
            found = self.read_claims(asked)
            commits = self._claim(self._safe([asked[p] for p in found], positions), release)
            sent = self._ready(store, sent, positions)
            refused = self._write(store, commits, sent)
        except TransientError:
            self._size.note_failure(size)
            raise
        self._size.note_success(size, self._clock() - began)
        for partition in commits.keys() - refused.keys():
            asked[partition].stored = commits[partition]
            asked[partition].saved = commits[partition].offset
        refused = dict.fromkeys(asked.keys() - found.keys(), _UNREADABLE) | refused
        refused = {p: why for p, why in refused.items() if p.topic not in self._assignment.missing}
        self._counters.commits += bool(commits.keys() - refused.keys())
        self._counters.commit_failures += bool(refused)
        return refused

    def _safe(
        self, holdings: list[OwnedPartition[R]], positions: Mapping[PartitionQueue[R], int]
    ) -> dict[OwnedPartition[R], int]:
        """Each position, held back before outputs that are left for later."""
        left: dict[PartitionQueue[R], int] = {}
        for parcel in self.backlog:
            if not all(output.delivered for output in parcel.outputs):
                left[parcel.lane] = min(parcel.first_offset, left.get(parcel.lane, 2**63))
        # A lane without a position has just been opened by a reset.
        return {h: min(positions.get(h.lane, h.saved), left.get(h.lane, 2**63)) for h in holdings}

    def _write(
        self, store: OffsetStore, commits: dict[Partition, Commit], sent: list[BufferedBatch[R]]
    ) -> dict[Partition, str]:
        ahead = self.ahead.copy()
        outputs = [*_undelivered(sent), *(output for output in ahead if not output.delivered)]
        refused = store.write(commits, outputs) if commits or outputs else {}
        self._channel.release(sent)
        for _ in ahead:
            self.ahead.popleft().delivered = True
            self._channel.notifier.notify()
        return refused

    def _claim(
        self, positions: dict[OwnedPartition[R], int], release: bool
    ) -> dict[Partition, Commit]:
        now, error = self._wall_clock(), self.error
        cluster_id = self._store.cluster_id if self._store else None

        @cache  # Most of a topic's partitions share their claim.
        def text(
            topic_id: str | None, generation: int, epoch: int | None, gap: int, stall: str | None
        ) -> str:
            return Claim(
                topic_id,
                self.me,
                generation,
                now,
                released=release,
                cluster_id=cluster_id,
                leader_epoch=epoch,
                gap=gap,
                stall=stall,
                error=error,
            ).encode()

        commits = {}
        for holding, position in positions.items():
            partition, last = holding.lane.partition, holding.lane.epoch_at(position)
            epoch, gap = (last.epoch, position - last.offset) if last else (None, 0)
            stall = None if release else self.stalls.get(partition)
            metadata = text(partition.topic_id, holding.generation, epoch, gap, stall)
            commits[partition] = Commit(position, metadata)
        return commits

    def _judge(
        self, store: OffsetStore, holding: OwnedPartition[R], found: Commit | None
    ) -> Verdict:
        partition, generation = holding.lane.partition, holding.generation
        # Nobody else may write here once the transactional id is taken, whatever their rank.
        rank = 0 if store.is_transactional else generation
        return judge(partition, store.cluster_id, self.me, rank, holding.stored, found)

    def _look_for_intruder(self, store: OffsetStore, unclaimed: Sequence[Partition] = ()) -> None:
        """A consumer's commit is no reset: following it would skip what that consumer has read."""
        if self.intrusion or not (intruder := store.other_consumer(unclaimed)):
            return
        held = self._assignment.held
        places = list_some([f"{p} at {held[p].saved}" for p in sorted(unclaimed)])
        advice = f". It has moved the offsets: before a restart, see that they are back ({places})"
        self.intrusion = CommitError(intruder + (advice if unclaimed else ""))
        self.renew_claims_next()

    def _heed(self, holding: OwnedPartition[R], found: Commit | None, verdict: Verdict) -> None:
        partition = holding.lane.partition
        if found is None and holding.stored:  # Expired or deleted, and likely the others too.
            self.renew_claims_next()
        holding.stored = found
        if found is None or verdict is Verdict.KEEP:
            return
        if verdict is Verdict.FENCED:
            self._counters.fencings += 1
            self.fenced = FencedError(
                f"{found.claim and found.claim.owner} has claimed {partition} from this worker, "
                f"{self.me}: give every worker of a group its own index, and all the same count"
            )
            raise self.fenced
        if not self.intrusion:
            event = OffsetsReset(partition, holding.saved, found.offset)
            self._assignment.seek(holding, found.offset, event, drain=False)
            holding.saved = found.offset
            self.renew_claims_next()


def _size_of(parcels: Collection[BufferedBatch[R]]) -> int:
    return sum([output.size for output in _undelivered(parcels)])


def _undelivered(parcels: Collection[BufferedBatch[R]]) -> list[Output]:
    return [output for parcel in parcels for output in parcel.outputs if not output.delivered]
