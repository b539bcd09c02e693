"""This worker's claims: what they say, and what it means to find another commit in their place."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Generic

from discovery.group.claims import Verdict, judge
from discovery.model.claim import Claim, Commit, Owner
from discovery.model.errors import CommitError, FencedError
from discovery.model.events import OffsetsReset
from discovery.model.partition import Partition, list_some
from discovery.model.record import R
from discovery.runtime.waiting import JITTER
from discovery.source import OffsetStore
from discovery.worker.control.assignment import OwnedPartition
from discovery.worker.control.context import Context
from discovery.worker.control.states import ACTIVE


class ClaimKeeper(Generic[R]):
    """Owns the heartbeat's timing and the verdicts on the group. On the control thread."""

    def __init__(self, context: Context[R], me: Owner) -> None:
        self.me = me
        self.fenced: FencedError | None = None
        self.intrusion: CommitError | None = None
        """Set once another consumer has been found in the group. The worker must then stop."""
        self.unreadable: set[Partition] = set()
        """The partitions whose commit could not be read the last time."""
        self.next_heartbeat = 0.0
        self.stalls: Mapping[Partition, str] = {}
        """Set by the watchdog thread, for the `status` command."""
        self.error: str | None = None
        """Set by whichever thread the worker fails on, for the `status` command."""
        self._told: object = None
        self._context, self._assignment = context, context.assignment
        self._store = context.connection.store

    def renew_next(self) -> None:
        self.next_heartbeat = 0.0

    def begin_heartbeat(self, now: float) -> bool:
        """Say whether the next commit is to renew every claim."""
        if (news := (set(self.stalls), self.error)) != self._told:
            self._told, self.next_heartbeat = news, 0.0
        # A little early rather than in a second commit right after this one.
        return now >= self.next_heartbeat - self.me.heartbeat / 10

    def end_heartbeat(self, began: float) -> None:
        self.next_heartbeat = began + self.me.heartbeat * JITTER.uniform(0.8, 0.9)

    def read(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        """Read commits, and act on those of claimed partitions: stop, give up, or seek."""
        if self.fenced:
            raise self.fenced
        if self._store is None or not partitions:
            return dict.fromkeys(partitions)
        store, found = self._store, self._store.read(partitions)
        self.unreadable = self.unreadable.union(partitions) - found.keys()
        claimed = filter(None, map(self._assignment.claimed, found))
        verdicts = {owned: self._judge(store, owned, found[owned.partition]) for owned in claimed}
        if unclaimed := [owned for owned, verdict in verdicts.items() if verdict is Verdict.RESET]:
            self.look_for_intruder(store, unclaimed)
        lost = [o for o, v in verdicts.items() if not self._follow(store, o, found[o.partition], v)]
        self._assignment.revoke(lost, lost=True)
        return found

    def commits_at(
        self, positions: Mapping[OwnedPartition[R], int], released: Collection[OwnedPartition[R]]
    ) -> dict[Partition, Commit]:
        now, error = self._context.wall_clock(), self.error
        cluster_id = self._context.connection.cluster_id

        @cache  # Most of a topic's partitions share their claim.
        def text(
            topic_id: str | None,
            generation: int,
            is_released: bool,
            epoch: int | None,
            gap: int,
            stall: str | None,
        ) -> str:
            claim = Claim(
                *(topic_id, self.me, generation, now, is_released, cluster_id),
                leader_epoch=epoch,
                gap=gap,
                stall=stall,
                error=error,
            )
            return claim.encode()

        commits = {}
        for owned, position in positions.items():
            partition, last = owned.partition, owned.queue.epoch_at(position)
            epoch, gap = (last.epoch, position - last.offset) if last else (None, 0)
            stall = None if owned in released else self.stalls.get(partition)
            metadata = text(
                partition.topic_id, owned.generation, owned in released, epoch, gap, stall
            )
            commits[partition] = Commit(position, metadata)
        return commits

    def look_for_intruder(
        self, store: OffsetStore, unclaimed: Sequence[OwnedPartition[R]] = ()
    ) -> None:
        """A consumer's commit is no reset: following it would skip what that consumer has read."""
        saved = {owned.partition: owned.saved for owned in unclaimed}
        if self.intrusion or not (intruder := store.other_consumer(list(saved))):
            return
        places = list_some([f"{partition} at {saved[partition]}" for partition in sorted(saved)])
        advice = f". It has moved the offsets: before a restart, see that they are back ({places})"
        self.intrusion = CommitError(intruder + (advice if saved else ""))
        self.renew_next()

    def _judge(self, store: OffsetStore, owned: OwnedPartition[R], found: Commit | None) -> Verdict:
        # Nobody else may write here once the transactional id is taken, whatever their rank.
        rank = 0 if store.is_transactional else owned.generation
        return judge(owned.partition, store.cluster_id, self.me, rank, owned.stored, found)

    def _follow(
        self, store: OffsetStore, owned: OwnedPartition[R], found: Commit | None, verdict: Verdict
    ) -> bool:
        """Act on the verdict, and say whether the partition is still this worker's."""
        if found is None and owned.stored:  # Expired or deleted, and likely the others too.
            self.renew_next()
        owned.stored = found
        if found is None or verdict is Verdict.KEEP:
            return True
        if verdict is Verdict.FENCED:
            self._stop_unless_for_another_job(
                store, owned, found.claim.owner if found.claim else None
            )
            return False
        if self.intrusion:
            return True
        if owned.state not in ACTIVE:  # Its last commit would undo the reset.
            return False
        event = OffsetsReset(owned.partition, owned.saved, found.offset)
        self._assignment.seek(owned, found.offset, event, drain=False)
        owned.saved = found.offset
        self.renew_next()
        return True

    def _stop_unless_for_another_job(
        self, store: OffsetStore, owned: OwnedPartition[R], rival: Owner | None
    ) -> None:
        """Subscriptions may overlap by design, but two workers for one partition of one may not."""
        self._context.counters.fencings += 1
        # Under transactions neither rival outranks the other, so both would give way for ever.
        if store.is_transactional or not rival or rival.subscription == self.me.subscription:
            self.fenced = FencedError(
                f"{rival} has claimed {owned.partition} from this worker, {self.me}: "
                "give every worker of a group its own index, and all the same count"
            )
            raise self.fenced
