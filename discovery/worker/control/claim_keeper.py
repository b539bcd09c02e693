"""This worker's claims: what they say, and what it means to find another commit in their place."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Generic

from discovery.group.claims import Verdict, judge
from discovery.model.claim import Claim, Commit, Liveness, Owner
from discovery.model.errors import CommitError, FencedError
from discovery.model.events import OffsetsReset
from discovery.model.partition import Partition, list_some
from discovery.model.record import R
from discovery.runtime.waiting import JITTER
from discovery.source import OffsetStore
from discovery.worker.control.assignment import OwnedPartition
from discovery.worker.control.context import Context
from discovery.worker.control.renewals import RenewalSchedule
from discovery.worker.control.states import ACTIVE, CLAIMED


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
        self.schedule = RenewalSchedule(me.heartbeat)
        self._stalls: Mapping[Partition, str] = {}  # These two as of the commit in progress.
        self._error: str | None = None
        self._overwritten: set[Partition] = set()  # By others, since the last heartbeat.
        self._context, self._assignment = context, context.assignment
        self._store = context.connection.store

    def renew_next(self) -> None:
        self.next_heartbeat = 0.0

    def begin_heartbeat(self, now: float) -> bool:
        """Say whether the next commit is a heartbeat."""
        stalls, error = self.stalls, self.error
        if (stalls.keys(), error) != (self._stalls.keys(), self._error):
            self.renew_next()
        self._stalls, self._error = stalls, error
        # A little early rather than in a second commit right after this one.
        return now >= self.next_heartbeat - self.me.heartbeat / 10

    def choose_renewals(self, refused: Collection[Partition], now: float) -> list[Partition]:
        """Check the claims whose turn it is, and give those that this heartbeat renews."""
        claimed = self._claimed()
        missing = {p for p in claimed if p.topic in self._assignment.missing}
        if in_turn := self.schedule.to_read(claimed, now):
            found = self.read({*in_turn, *missing})  # A deleted topic has no claims left to end.
            if self._overwritten:  # A reset or an expiry seldom hits only one partition.
                self.read([p for p in claimed if p not in found])
        notes = {p: (self._stalls.get(p), self._error) for p in self._claimed()}
        failing = missing.union(refused, self.unreadable)
        if liveness := self.schedule.liveness:  # Whoever has overwritten it may do so again.
            failing |= self._overwritten & {liveness.partition}
        self._overwritten.clear()
        return self.schedule.to_renew(notes, failing, now, self._context.wall_clock())

    def note_stored(self, owned: OwnedPartition[R], commit: Commit, began: float) -> None:
        owned.stored, owned.saved = commit, commit.offset
        note = self._stalls.get(owned.partition), self._error
        self.schedule.note_stored(owned.partition, note, began)

    def end_heartbeat(self, began: float, refused: Collection[Partition]) -> None:
        self.next_heartbeat = began + self.me.heartbeat * JITTER.uniform(0.8, 0.9)
        fixed = self.schedule.liveness.partition if self.schedule.liveness else None
        if fixed and (fixed in refused or not self._assignment.claimed(fixed)):
            self.renew_next()  # Nobody has seen this heartbeat.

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
        now, error = self._context.wall_clock(), self._error
        cluster_id = self._context.connection.cluster_id

        @cache  # Most of a topic's partitions share their claim.
        def text(
            topic_id: str | None,
            generation: int,
            is_released: bool,
            epoch: int | None,
            gap: int,
            stall: str | None,
            heartbeat: float,
            liveness: Liveness | None,
        ) -> str:
            claim = Claim(
                *(
                    topic_id,
                    replace(self.me, heartbeat=heartbeat),
                    generation,
                    now,
                    is_released,
                    cluster_id,
                ),
                leader_epoch=epoch,
                gap=gap,
                stall=stall,
                error=error,
                liveness=liveness,
            )
            return claim.encode()

        commits = {}
        for owned, position in positions.items():
            partition, last = owned.partition, owned.queue.epoch_at(position)
            epoch, gap = (last.epoch, position - last.offset) if last else (None, 0)
            stall = None if owned in released else self._stalls.get(partition)
            terms = self.schedule.terms(partition)
            metadata = text(
                partition.topic_id, owned.generation, owned in released, epoch, gap, stall, *terms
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

    def _claimed(self) -> list[Partition]:
        return [owned.partition for owned in self._assignment.in_state(*CLAIMED)]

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
        if found != owned.stored:
            self._note_change(owned, found)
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

    def _note_change(self, owned: OwnedPartition[R], found: Commit | None) -> None:
        """Tell the schedule that the store does not hold what this worker last knew of."""
        written = owned.stored and owned.stored.claim
        if written and found == Commit(owned.saved, written.shortened().encode()):
            self.schedule.can_store_liveness = False
            return
        if found is None:
            self.schedule.note_vanished(owned.partition, self._context.clock())
        else:
            self.schedule.forget(owned.partition)
        claim = found.claim if found else None
        if not (claim and claim.owner and claim.owner.instance == self.me.instance):
            self._overwritten.add(owned.partition)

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
