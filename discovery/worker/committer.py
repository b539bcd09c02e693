"""The one commit path: read the claims, judge them, then write."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import Generic

from discovery.channel import Channel
from discovery.model.claim import Claim, Commit, Owner
from discovery.model.errors import ConfigError, FencedError, TransientError
from discovery.model.events import OffsetsReset
from discovery.model.partition import Partition
from discovery.model.record import R
from discovery.model.status import Counters
from discovery.source import OffsetStore
from discovery.waiting import JITTER, Clock
from discovery.worker.assignment import Assignment, Holding
from discovery.worker.claims import Verdict, judge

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
        self._store = store
        self._assignment = assignment
        self._channel = channel
        self._counters = counters
        self._clock = clock
        self._wall_clock = wall_clock
        self.next_heartbeat = 0.0

    def renew_claims_next(self) -> None:
        self.next_heartbeat = 0.0

    def read_claims(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        """Read commits, and act on those of held partitions: stop if fenced, seek if reset."""
        if self.fenced:
            raise self.fenced
        if self._store is None or not partitions:
            return dict.fromkeys(partitions)
        found = self._store.read(partitions)
        for partition, commit in found.items():
            if holding := self._assignment.held.get(partition):
                self._heed(holding, commit)
        return found

    def commit(self, *, release: bool = False) -> dict[Partition, str]:
        """Store what has moved, or everything at a heartbeat or with `release`.

        Gives the partitions that were refused, each with the reason.
        """
        if self._channel.outbox() and not (self._store and self._store.accepts_outputs):
            raise ConfigError(
                "records were sent from a batch, but they go out with commits: "
                "use a source that can write, and give it a group"
            )
        if self._store is None:
            return {}
        now = self._clock()
        # A little early rather than in a second commit right after this one.
        heartbeat = now >= self.next_heartbeat - self.me.heartbeat / 10
        due = self._present() if heartbeat or release else self._moved()
        try:
            refused = self._read_then_write(self._store, due, release)
        except TransientError:
            self._counters.commit_failures += 1
            raise
        if heartbeat:
            self.next_heartbeat = now + self.me.heartbeat * JITTER.uniform(0.8, 0.9)
        return refused

    def unsaved(self) -> set[Partition]:
        """The partitions with finished records that a restart would read again."""
        return {holding.lane.partition for holding in self._moved()} if self._store else set()

    def _present(self) -> list[Holding[R]]:
        missing = self._assignment.missing
        return [h for p, h in self._assignment.held.items() if p.topic not in missing]

    def _moved(self) -> list[Holding[R]]:
        present = self._present()
        positions = self._channel.progress(holding.lane for holding in present)
        return [holding for holding in present if positions[holding.lane] != holding.saved]

    def _read_then_write(
        self, store: OffsetStore, due: Iterable[Holding[R]], release: bool
    ) -> dict[Partition, str]:
        # With the read on a timer of its own, two workers can overwrite each other for ever.
        asked = {holding.lane.partition: holding for holding in due}
        known = [asked[partition] for partition in self.read_claims(asked)]
        positions = self._channel.progress(holding.lane for holding in known)
        sent = [
            parcel
            for parcel in self._channel.outbox()
            if parcel.lane.retired or parcel.first_offset < positions.get(parcel.lane, 0)
        ]
        commits = self._claim({holding: positions[holding.lane] for holding in known}, release)
        refused = {}
        if commits or sent:
            outputs = [out for parcel in sent for out in parcel.outputs if not out.delivered]
            refused = store.write(commits, outputs)
            self._channel.release(sent)
            self._counters.commits += len(refused) < len(commits)
            self._counters.commit_failures += bool(refused)
        for partition in commits.keys() - refused.keys():
            asked[partition].stored = commits[partition]
            asked[partition].saved = commits[partition].offset
        return dict.fromkeys(asked.keys() - commits.keys(), _UNREADABLE) | refused

    def _claim(self, positions: dict[Holding[R], int], release: bool) -> dict[Partition, Commit]:
        now = self._wall_clock()

        @cache  # A topic's partitions share their claim.
        def text(topic_id: str | None, generation: int) -> str:
            return Claim(topic_id, self.me, generation, now, release).encode()

        return {
            h.lane.partition: Commit(position, text(h.lane.partition.topic_id, h.generation))
            for h, position in positions.items()
        }

    def _heed(self, holding: Holding[R], found: Commit | None) -> None:
        partition = holding.lane.partition
        verdict = judge(partition, self.me, holding.generation, holding.stored, found)
        holding.stored = found
        if found is None or verdict is Verdict.KEEP:
            return
        if verdict is Verdict.RESET:
            event = OffsetsReset(partition, holding.saved, found.offset)
            self._assignment.seek(holding, found.offset, event, drain=False)
            holding.saved = found.offset
            self.renew_claims_next()
            return
        self._counters.fencings += 1
        self.fenced = FencedError(
            f"{found.claim and found.claim.owner} has claimed {partition} from this worker, "
            f"{self.me}: give every worker of a group its own index, and all the same count"
        )
        raise self.fenced
