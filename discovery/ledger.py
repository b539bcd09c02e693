"""What has been seen, and what a new listing changes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import is_

from discovery.model.changes import Changes
from discovery.model.partition import Partition, Unavailable


@dataclass(frozen=True, slots=True)
class _Entry:
    # Each id is kept, not just the highest: that would hide one that was briefly unlisted.
    partitions: dict[int, Partition] = field(default_factory=dict)
    absent_since: float | None = None
    unlisted_since: dict[int, float] = field(default_factory=dict)
    """The partitions that are absent while their topic is listed."""
    former_ids: frozenset[str | None] = frozenset()
    recreated_at: float = 0.0


class Ledger:
    """The partitions seen so far, whoever owns them. Time is passed in."""

    def __init__(self, deletion_grace: float) -> None:
        self._grace = deletion_grace
        self._entries: dict[str, _Entry] = {}
        self._settled: tuple[list[str], list[Partition | Unavailable]] = [], []

    def partitions(self, topic: str) -> Collection[Partition]:
        entry = self._entries.get(topic)
        return entry.partitions.values() if entry else ()

    def topics(self) -> Collection[str]:
        return self._entries.keys()

    def highest_id(self, topic: str) -> int | None:
        entry = self._entries.get(topic)
        return max(entry.partitions, default=None) if entry else None

    def add(self, partition: Partition) -> bool:
        """Record one partition, and say whether it was new."""
        seen = self._entries.setdefault(partition.topic, _Entry()).partitions
        if partition.id in seen:
            return False
        seen[partition.id] = partition
        return True

    def update(
        self,
        asked: Iterable[str],
        listing: Iterable[Partition | Unavailable],
        now: float,
        owns: Callable[[Partition], bool],
    ) -> Changes:
        """Take in the answer for the topics `asked`: wholly or, on an error, not at all."""
        asked, listing = list(asked), list(listing)
        if asked == self._settled[0] and _are_the_same_objects(listing, self._settled[1]):
            return Changes()
        listed: dict[str, list[Partition]] = defaultdict(list)
        unavailable: dict[str, Unavailable] = {}
        for item in listing:
            if isinstance(item, Unavailable):
                unavailable[item.topic] = item
            else:
                listed[item.topic].append(item)

        draft = _Draft(now, self._grace)
        for topic in asked:
            entry = self._entries.get(topic)
            if topic in listed or topic in unavailable:
                draft.present(topic, entry, listed.get(topic, ()))
                if topic not in unavailable:
                    draft.note_unlisted(topic, entry, listed[topic])
            else:
                draft.absent(topic, entry)

        changes = Changes(
            added=tuple(sorted(filter(owns, draft.added))),
            removed=tuple(sorted(filter(owns, draft.removed))),
            recreated=tuple(sorted(draft.recreated)),
            deleted=tuple(sorted(draft.deleted)),
            missing=tuple(sorted(draft.missing)),
            unavailable=tuple(unavailable[topic] for topic in sorted(unavailable)),
            grown=tuple(sorted({partition.topic for partition in draft.added})),
        )
        self._entries.update(draft.entries)
        for topic in draft.deleted:
            del self._entries[topic]
        # Otherwise the same answer could mean something else later.
        is_settled = not (draft.missing or draft.deleted or draft.doubts or unavailable)
        self._settled = (asked, listing) if is_settled else ([], [])
        return changes


@dataclass
class _Draft:
    """One listing's effects, gathered without touching the ledger."""

    now: float
    grace: float
    entries: dict[str, _Entry] = field(default_factory=dict)
    added: list[Partition] = field(default_factory=list)
    removed: list[Partition] = field(default_factory=list)
    recreated: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    doubts: bool = False

    def absent(self, topic: str, entry: _Entry | None) -> None:
        if entry is None:
            self.missing.append(topic)
        elif entry.absent_since is None:
            self.entries[topic] = replace(entry, absent_since=self.now)
            self.missing.append(topic)
        elif not self._is_over(entry.absent_since):
            self.missing.append(topic)
        else:
            self.deleted.append(topic)
            self.removed += entry.partitions.values()

    def present(self, topic: str, entry: _Entry | None, listed: Collection[Partition]) -> None:
        entry = entry or _Entry()
        seen = entry.partitions
        news = {
            partition.id: partition
            for partition in listed
            if partition.id not in seen or seen[partition.id].topic_id != partition.topic_id
        }
        if news and self.now - entry.recreated_at < self.grace:
            # A broker that lags behind may still describe the topic's former self.
            self.doubts = True
            news = {id: new for id, new in news.items() if new.topic_id not in entry.former_ids}
        if not news and entry.absent_since is None:
            return

        gone = _superseded(seen, news.values())
        kept = {id: partition for id, partition in seen.items() if id not in gone}
        self.added += (partition for id, partition in news.items() if id not in kept)
        known_ids = {id: new for id, new in news.items() if new.topic_id or id not in kept}
        entry = replace(entry, partitions=kept | known_ids, absent_since=None)
        if gone:
            self.recreated.append(topic)
            self.removed += gone.values()
            former_ids = frozenset(partition.topic_id for partition in gone.values())
            entry = replace(entry, former_ids=former_ids, recreated_at=self.now)
        self.entries[topic] = entry

    def note_unlisted(
        self, topic: str, entry: _Entry | None, listed: Collection[Partition]
    ) -> None:
        """Remove the partitions that a listed topic has lacked for the whole grace period."""
        entry = self.entries.get(topic, entry) or _Entry()
        unlisted = entry.partitions.keys() - {partition.id for partition in listed}
        if not unlisted and not entry.unlisted_since:
            return
        self.doubts = True
        since = {id: entry.unlisted_since.get(id, self.now) for id in unlisted}
        gone = {id for id in unlisted & entry.unlisted_since.keys() if self._is_over(since[id])}
        self.removed += (entry.partitions[id] for id in gone)
        self.entries[topic] = replace(
            entry,
            partitions={id: each for id, each in entry.partitions.items() if id not in gone},
            unlisted_since={id: time for id, time in since.items() if id not in gone},
        )

    def _is_over(self, since: float) -> bool:
        return self.now - since >= self.grace


def _are_the_same_objects(these: Sequence[object], those: Sequence[object]) -> bool:
    """Equality would overlook a topic's id, and take far longer."""
    return len(these) == len(those) and all(map(is_, these, those))


def _superseded(seen: dict[int, Partition], news: Iterable[Partition]) -> dict[int, Partition]:
    """The seen partitions whose topic id has been replaced.

    Going by id drops the partitions that a recreated topic lacks, and lets a source whose
    partitions are replaced one at a time give each an id of its own.
    """
    ended = {
        seen[new.id].topic_id
        for new in news
        if new.id in seen and seen[new.id].is_other_than(new.topic_id)
    }
    return {id: partition for id, partition in seen.items() if partition.topic_id in ended}
