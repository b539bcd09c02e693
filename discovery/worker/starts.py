"""Where a partition starts."""

from collections import OrderedDict
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, Literal

from discovery.channel import Lane
from discovery.model.bounds import Start, checked_offset
from discovery.model.claim import Claim, Commit
from discovery.model.errors import ConfigError, TransientError
from discovery.model.partition import Partition, name_some
from discovery.source import Offsets, OffsetStore

_REMEMBERED = 1024


def committed_offset(partition: Partition, commit: Commit | None) -> int | None:
    """The commit's offset, unless it was made for an earlier topic of the same name."""
    if commit is None or ((claim := commit.claim) and partition.is_other_than(claim.topic_id)):
        return None
    return commit.offset


def resolve(
    offsets: Offsets, partitions: Collection[Partition], at: Literal["latest"] | datetime
) -> dict[Partition, int]:
    """The offset of every one of `partitions` at a point in time."""
    if not partitions:
        return {}
    found = offsets.latest(partitions) if at == "latest" else offsets.at_time(partitions, at)
    if unanswered := set(partitions) - set(found):
        raise TransientError(f"no offsets for {name_some(unanswered)}: is the leader down?")
    return found


class Starts:
    """Applies the start rules. `None` for an offset means the partition's earliest record."""

    def __init__(self, start: Start) -> None:
        self._start = start
        self._given = {
            partition: (partition, offset) for partition, offset in start.mapping.items()
        }
        self._recreated: set[Partition] = set()
        self._departed: OrderedDict[Partition, Lane[Any]] = OrderedDict()

    def fix_first_start(
        self,
        matching: Collection[Partition],
        mine: Collection[Partition],
        offsets: Offsets,
        store: OffsetStore | None,
    ) -> dict[Partition, int]:
        """Pin `latest` or a timestamp down to offsets, if this is the very first start.

        The order matters. Had the check come before resolving, a slow worker could record offsets
        later than the moment a quick one told its application that it had started.
        """
        at = self._start.at
        if at == "earliest":
            return {}
        if store is None:
            fixed = resolve(offsets, mine, at)
        else:
            if self._has_commits(store, matching):
                return {}
            if not matching and at == "latest":
                raise ConfigError(
                    "no topic matches yet, so there is nowhere to record a start at latest: "
                    "start at earliest, which here skips just as little"
                )
            fixed = resolve(offsets, matching, at)
            if not fixed or self._has_commits(store, matching):
                return {}
            # Other shards' too, or a worker that comes up later would take this for a restart.
            store.write({p: Commit(fixed[p], Claim(p.topic_id).encode()) for p in fixed})
        self._given = {p: (p, fixed[p]) for p in mine if p in fixed}
        return dict(self._given.values())

    def choose(self, partition: Partition, commit: Commit | None) -> int | None:
        committed = committed_offset(partition, commit)
        if self._start.function and partition not in self._recreated:
            answer = self._start.function(partition)
            return None if answer is None else checked_offset(partition, answer)
        if departed := self._returned(partition):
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

    def note_deleted(self, lanes: Mapping[Partition, Lane[Any]]) -> None:
        """Remember the latest few, in case a topic was only hidden and comes back with its id."""
        self._departed.update(lanes)
        while len(self._departed) > _REMEMBERED:
            self._departed.popitem(last=False)

    def _returned(self, partition: Partition) -> Lane[Any] | None:
        lane = self._departed.get(partition)
        same = lane and partition.topic_id and partition.topic_id == lane.partition.topic_id
        return lane if same else None

    @staticmethod
    def _has_commits(store: OffsetStore, matching: Collection[Partition]) -> bool:
        found = store.read(matching)
        # A commit that cannot be read just now is still a commit.
        return len(found) < len(matching) or any(found.values()) or bool(store.read_all())
