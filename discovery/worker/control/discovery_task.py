"""Runs rounds of discovery, and turns what they find into changes of the assignment."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Generic

from discovery import ownership
from discovery.model.changes import Changes
from discovery.model.errors import SourceError, TransientError
from discovery.model.events import (
    Event,
    NoTopicsMatch,
    PartitionsRemoved,
    TopicDeleted,
    TopicMissing,
    TopicRecreated,
    TopicUnreadable,
)
from discovery.model.partition import Partition, Unavailable
from discovery.model.record import R
from discovery.model.status import Counters
from discovery.runtime.waiting import Clock
from discovery.source import Connection
from discovery.worker.control.assignment import Assignment
from discovery.worker.control.start_offsets import StartOffsets

log = logging.getLogger("discovery")


class DiscoveryTask(Generic[R]):
    def __init__(
        self,
        connection: Connection[R],
        assignment: Assignment[R],
        starts: StartOffsets,
        counters: Counters,
        clock: Clock,
        *,
        bounded: bool,
    ) -> None:
        self.observers: list[Callable[[Changes], object]] = []
        """Told of every round."""
        self._discoverer = connection.discoverer
        self._offsets = connection.offsets
        self._unreadable: dict[str, Unavailable] = {}
        self._assignment = assignment
        self._starts = starts
        self._counters = counters
        self._clock = clock
        self._bounded = bounded
        self._undescribed: dict[str, Unavailable] = {}
        self._first_round = True
        self._warned_of_skew = False

    @property
    def unreadable(self) -> tuple[Unavailable, ...]:
        return tuple(self._unreadable.values())

    def why_unreadable(self, topic: str) -> str | None:
        unavailable = self._unreadable.get(topic)
        return unavailable.error if unavailable else None

    def look(self, only: Collection[str] | None = None, *, counted: bool = True) -> Changes:
        """Run one round, over everything or `only` some topics."""
        began = self._clock()
        try:
            changes = self._discoverer.try_round(only)
        except TransientError:
            self._counters.round_failures += 1
            raise
        if counted:
            self._counters.rounds += 1
            self._counters.round_seconds += self._clock() - began

        self._note_absences(changes, only)
        self._let_go(changes)
        if changes.added and (self._first_round or not self._bounded):
            self._assignment.wanted.update(changes.added)
            self._warn_if_lopsided()
        has_topics = changes.missing or changes.unavailable
        if self._first_round and not (has_topics or self._discoverer.seen_partitions()):
            self._assignment.report(NoTopicsMatch(self._discoverer.topics))
        self._first_round = False
        for observer in self.observers:
            observer(changes)
        return changes

    def report_unreadable(self) -> None:
        """Tell of each topic once, when it turns unreadable to discovery or to the reader."""
        refused = self._assignment.unreadable(self._offsets.why_unanswered)
        now = {topic: Unavailable(topic, why) for topic, why in refused.items()} | self._undescribed
        for topic in sorted(now.keys() - self._unreadable.keys()):
            event = TopicUnreadable(topic, now[topic].error)
            self._spoil_bounded_read(topic, event)
            self._assignment.report(event, topic)
        self._unreadable = dict(sorted(now.items()))

    def _note_absences(self, changes: Changes, only: Collection[str] | None) -> None:
        assignment, named = self._assignment, self._discoverer.topics.names

        def is_real(topic: str) -> bool:  # A hint may name anything that the pattern matches.
            return topic in named or self._discoverer.highest_partition_id(topic) is not None

        missing = set(filter(is_real, changes.missing)) | (named & set(changes.deleted))
        for topic in sorted(missing - assignment.missing):
            if self._first_round and self._bounded:
                raise SourceError(f"topic {topic!r} does not exist, and a bounded read cannot wait")
            if topic in named:
                assignment.report(TopicMissing(topic), topic)
        assignment.missing = missing if only is None else assignment.missing - set(only) | missing
        self._undescribed = {
            topic: unavailable
            for topic, unavailable in self._undescribed.items()
            if only is not None and topic not in only
        } | {u.topic: u for u in changes.unavailable if only is None or is_real(u.topic)}
        self.report_unreadable()

    def _let_go(self, changes: Changes) -> None:
        removed = defaultdict[str, list[Partition]](list)
        for partition in changes.removed:
            removed[partition.topic].append(partition)
        recreated, deleted = set(changes.recreated), set(changes.deleted)
        for topic, partitions in removed.items():
            self._spoil_bounded_read(topic, f"topic {topic!r} was deleted or recreated")
            dropped = self._assignment.drop(partitions)
            lanes = {partition: holding.lane for partition, holding in dropped.items()}
            unread = tuple((p, holding.unread) for p, holding in dropped.items() if holding.unread)
            if topic not in recreated:
                self._starts.note_deleted(lanes)
            event: Event = PartitionsRemoved(tuple(partitions), unread)
            if topic in recreated or topic in deleted:
                event = (TopicRecreated if topic in recreated else TopicDeleted)(topic, unread)
            self._assignment.report(event, topic, after=list(lanes.values()))
        self._starts.note_recreated([p for p in changes.added if p.topic in recreated])

    def _spoil_bounded_read(self, topic: str, cause: object) -> None:
        assignment = self._assignment
        if self._bounded and (
            self._first_round
            or any(p.topic == topic for p in (*assignment.held, *assignment.wanted))
        ):
            raise SourceError(f"the bounded read cannot be completed: {cause}")

    def _warn_if_lopsided(self) -> None:
        discoverer, assignment = self._discoverer, self._assignment
        if self._warned_of_skew or discoverer.shard.count == 1:
            return
        mine, total = (
            len(assignment.held) + len(assignment.wanted),
            len(discoverer.seen_partitions()),
        )
        if ownership.is_lopsided(mine, total, discoverer.shard.count):
            self._warned_of_skew = discoverer.rule is not ownership.spread
            if self._warned_of_skew:
                log.warning(
                    "shard %s owns %d of %d partitions under rule %r; "
                    "ownership.spread (--rule spread) shares many small topics evenly",
                    *(discoverer.shard, mine, total, ownership.name_of(discoverer.rule)),
                )
