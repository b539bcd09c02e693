"""Where a partition starts."""

from collections import OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from discovery.channel import PartitionQueue
from discovery.model.bounds import Start, checked_offset
from discovery.model.claim import Claim, Commit
from discovery.model.errors import ConfigError, TransientError
from discovery.model.partition import Partition, name_some
from discovery.source import Offsets, OffsetStore

_REMEMBERED = 1024
_PER_WRITE = 1000


def resolve(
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


class StartOffsets:
    """Applies the start rules. `None` for an offset means the partition's earliest record."""

    def __init__(self, start: Start) -> None:
        self._start = start
        self._given = {
            partition: (partition, offset) for partition, offset in start.mapping.items()
        }
        self._recreated: set[Partition] = set()
        self._departed: OrderedDict[Partition, PartitionQueue[Any]] = OrderedDict()

    def fix_first_start(
        self,
        matching: Collection[Partition],
        mine: Collection[Partition],
        offsets: Offsets,
        store: OffsetStore | None,
    ) -> tuple[dict[Partition, int], dict[Partition, str]]:
        """Pin `latest` or a timestamp down to offsets, if this is the very first start.

        Gives this shard's offsets, and the partitions for which the store refused to record one.
        The order matters. Had the check come before resolving, a slow worker could record offsets
        later than the moment a quick one told its application that it had started.
        """
        at, refused = self._start.at, dict[Partition, str]()
        if at == "earliest":
            return {}, refused
        if store is None:
            fixed = resolve(offsets, mine, at)
        else:
            if _recorded_so_far(store, matching) is None:
                return {}, refused
            if not matching and at == "latest":
                raise ConfigError(
                    "no topic matches yet, so there is nowhere to record a start at latest: "
                    "start at earliest, which here skips just as little"
                )
            fixed = resolve(offsets, matching, at)
            if not fixed or (recorded := _recorded_so_far(store, matching)) is None:
                return {}, refused
            fixed |= {partition: commit.offset for partition, commit in recorded.items()}
            # Other shards' too, or a worker that comes up later would take this for a restart.
            refused = _record(store, fixed, recorded)
        self._given = {p: (p, fixed[p]) for p in mine if p in fixed}
        return dict(self._given.values()), refused

    def relies_on_commit(self, partition: Partition) -> bool:
        """False if the user's store decides, or the application was told of a recreation."""
        return not self._start.function and partition not in self._recreated

    def choose(
        self, partition: Partition, commit: Commit | None, cluster_id: str | None
    ) -> int | None:
        committed = commit.offset_for(partition, cluster_id) if commit else None
        if self._start.function and partition not in self._recreated:
            answer = self._start.function(partition)
            return None if answer is None else checked_offset(partition, answer)
        is_reset = commit is not None and commit.claim is None
        if (departed := self._returned(partition)) and not is_reset:
            return max(departed.position, committed or 0)
        if commit is not None or partition not in self._given:
            return committed
        given_for, offset = self._given[partition]
        return None if partition.is_other_than(given_for.topic_id) else offset

    def is_draining(self, partition: Partition) -> bool:
        """Whether it has come back while its earlier records are still being worked on."""
        departed = self._returned(partition)
        return departed is not None and not departed.drained

    def note_taken(self, partition: Partition) -> None:
        """A given offset serves once: it would be wrong for a later topic of the same name."""
        self._given.pop(partition, None)
        self._recreated.discard(partition)
        self._departed.pop(partition, None)

    def note_recreated(self, partitions: Collection[Partition]) -> None:
        for partition in partitions:
            self.note_taken(partition)
        self._recreated.update(partitions)

    def note_deleted(self, lanes: Mapping[Partition, PartitionQueue[Any]]) -> None:
        """Remember the latest few, in case a topic was only hidden and comes back with its id."""
        self._departed.update(lanes)
        while len(self._departed) > _REMEMBERED:
            self._departed.popitem(last=False)

    def _returned(self, partition: Partition) -> PartitionQueue[Any] | None:
        lane = self._departed.get(partition)
        same = lane and partition.topic_id and partition.topic_id == lane.partition.topic_id
        return lane if same else None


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
