"""Where each partition starts and, in a bounded read, where it ends."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Generic, Literal

from discovery.channel import PartitionQueue
from discovery.model.bounds import OffsetFunction, checked_offset
from discovery.model.claim import Claim, Commit
from discovery.model.errors import ConfigError, TransientError
from discovery.model.events import CommitFailed, RecordsSkipped
from discovery.model.partition import Partition, name_some
from discovery.model.record import R
from discovery.source import Offsets, OffsetStore
from discovery.worker.control.context import Context

_REMEMBERED = 1024
_PER_WRITE = 1000


class StartOffsets(Generic[R]):
    """Applies the start rules, and owns what they need to remember. On the control thread."""

    def __init__(self, context: Context[R]) -> None:
        self.ends: dict[Partition, int] = {}
        self._context, self._start = context, context.config.start
        self._offsets, self._call = context.connection.offsets, context.lookups.call
        self._given = {p: (p, offset) for p, offset in self._start.mapping.items()}
        self._recreated: set[Partition] = set()
        self._deleted: OrderedDict[Partition, PartitionQueue[R]] = OrderedDict()

    async def fix_bounds(self, matching: Collection[Partition]) -> None:
        """Turn the start and the end into offsets, where they are points in time."""
        context, at, mine = self._context, self._start.at, list(self._context.assignment.owned)
        if at != "earliest" and (fixed := await self._fix_first_start(matching, mine, at)):
            self._given = {p: (p, fixed[p]) for p in mine if p in fixed}
            if skipped := tuple((p, range(n)) for p, n in sorted(self._given.values()) if n):
                context.channel.events.report(RecordsSkipped(skipped, f"starting at {at}"))
        if end := context.config.end:
            self.ends = await self._call(_resolve, self._offsets, mine, end.at)

    async def find(
        self, commits: Mapping[Partition, Commit | None]
    ) -> tuple[dict[Partition, int], dict[Partition, int]]:
        """The start offsets that can be found now, and those that follow expired records."""
        function, chosen = self._start.function, {p: self._choose(p, c) for p, c in commits.items()}
        if function and (asked := [p for p in commits if p not in self._recreated]):
            chosen |= await self._context.callbacks.call(_ask, function, asked)
        fresh = [partition for partition, offset in chosen.items() if offset is None]
        earliest = await self._call(self._offsets.earliest, fresh) if fresh else {}
        starts = {p: offset for p, offset in chosen.items() if offset is not None} | earliest
        return starts, {partition: offset for partition, offset in earliest.items() if offset}

    async def find_cut_back(self, starts: Mapping[Partition, int]) -> set[Partition]:
        """Those that start at their end, and past the end of their log."""
        ended = {
            p: offset for p, offset in starts.items() if offset >= self.ends.get(p, offset + 1)
        }
        return await self._call(self._offsets.cut_back, ended) if ended else set()

    def relies_on_commit(self, partition: Partition) -> bool:
        """False if the user's store decides, or the application was told of a recreation."""
        return not self._start.function and partition not in self._recreated

    def is_draining(self, partition: Partition) -> bool:
        """Whether it has come back while its earlier records are still being worked on."""
        former = self._former_queue(partition)
        return former is not None and not all(q.is_drained for q in (*former.earlier, former))

    def note_acquired(self, partition: Partition) -> None:
        """A given offset serves once: it would be wrong for a later topic of the same name."""
        self._given.pop(partition, None)
        self._recreated.discard(partition)
        self._deleted.pop(partition, None)

    def note_recreated(self, partitions: Collection[Partition]) -> None:
        for partition in partitions:
            self.note_acquired(partition)
        self._recreated.update(partitions)

    def note_deleted(self, queues: Iterable[PartitionQueue[R]]) -> None:
        """Remember the latest few, in case a topic was only hidden and comes back with its id."""
        self._deleted.update((queue.partition, queue) for queue in queues)
        while len(self._deleted) > _REMEMBERED:
            self._deleted.popitem(last=False)

    def _choose(self, partition: Partition, commit: Commit | None) -> int | None:
        """None stands for the partition's earliest record."""
        cluster_id = self._context.connection.cluster_id
        committed = commit.offset_for(partition, cluster_id) if commit else None
        is_reset = commit is not None and commit.claim is None
        if (former := self._former_queue(partition)) and not is_reset:
            return max(former.position, committed or 0)
        if commit is not None or partition not in self._given:
            return committed
        given_for, offset = self._given[partition]
        return None if partition.is_other_than(given_for.topic_id) else offset

    def _former_queue(self, partition: Partition) -> PartitionQueue[R] | None:
        queue = self._deleted.get(partition)
        is_same = queue and partition.topic_id and partition.topic_id == queue.partition.topic_id
        return queue if is_same else None

    async def _fix_first_start(
        self,
        matching: Collection[Partition],
        mine: Collection[Partition],
        at: Literal["latest"] | datetime,
    ) -> dict[Partition, int]:
        """The offsets at that time, if this is the group's very first start.

        The order matters. Had the check come before resolving, a slow worker could record offsets
        later than the moment a quick one told its application that it had started.
        """
        if (store := self._context.connection.store) is None:
            return await self._call(_resolve, self._offsets, mine, at)
        if _recorded_so_far(store, matching) is None:
            return {}
        if not matching and at == "latest":
            raise ConfigError(
                "no topic matches yet, so there is nowhere to record a start at latest: "
                "start at earliest, which here skips just as little"
            )
        fixed = await self._call(_resolve, self._offsets, matching, at)
        if not fixed or (recorded := _recorded_so_far(store, matching)) is None:
            return {}
        fixed |= {partition: commit.offset for partition, commit in recorded.items()}
        # Other shards' too, or a worker that comes up later would take this for a restart.
        if refused := _record(store, fixed, recorded):
            why = f"{min(refused.values())}; without that, a later start is at the earliest record"
            self._context.channel.events.report(CommitFailed(tuple(sorted(refused)), why))
        return fixed


def _ask(function: OffsetFunction, partitions: list[Partition]) -> dict[Partition, int | None]:
    answers = {partition: function(partition) for partition in partitions}
    return {p: None if at is None else checked_offset(p, at) for p, at in answers.items()}


def _resolve(
    offsets: Offsets, partitions: Collection[Partition], at: Literal["latest"] | datetime
) -> dict[Partition, int]:
    """The offset of every one of `partitions` at a point in time."""
    if not partitions:
        return {}
    found = offsets.latest(partitions) if at == "latest" else offsets.at_time(partitions, at)
    if unanswered := set(partitions) - set(found):
        why = offsets.why_unanswered(min(unanswered))
        raise TransientError(f"no offsets for {name_some(unanswered)}: {why}")
    return found


def _recorded_so_far(
    store: OffsetStore, matching: Collection[Partition]
) -> dict[Partition, Commit] | None:
    """What an unfinished first start has recorded, or None if the first start is over."""
    found = store.read(matching)
    if len(found) < len(matching):  # A commit that cannot be read just now is still a commit.
        return None
    commits = {partition: commit for partition, commit in found.items() if commit}
    if not commits:
        return None if store.read_all() else {}
    claims = [commit.claim for commit in commits.values()]
    if not all(claim and not claim.owner for claim in claims):
        return None
    if not any(claim and claim.unfinished for claim in claims):
        return None
    return {p: c for p, c in commits.items() if c.offset_for(p, store.cluster_id) is not None}


def _record(
    store: OffsetStore, fixed: Mapping[Partition, int], recorded: Mapping[Partition, Commit]
) -> dict[Partition, str]:
    """Store a first start, which may take many requests. A mark says so until all are through."""

    def write(partitions: Collection[Partition], unfinished: bool = False) -> dict[Partition, str]:
        claim = Claim(None, cluster_id=store.cluster_id, unfinished=unfinished)
        texts = {p: replace(claim, topic_id=p.topic_id).encode() for p in partitions}
        return store.write({p: Commit(fixed[p], texts[p]) for p in texts}) if texts else {}

    marked = [p for p, commit in recorded.items() if commit.claim and commit.claim.unfinished]
    rest, refused = [p for p in fixed if p not in recorded], dict[Partition, str]()
    while len(rest) > 1 and not marked:
        refused |= write(first := [rest.pop()], unfinished=True)
        marked = [p for p in first if p not in refused]
    for start in range(0, len(rest), _PER_WRITE):
        refused |= write(rest[start : start + _PER_WRITE])
    return refused | write(marked)
