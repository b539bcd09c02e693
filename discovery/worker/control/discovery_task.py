"""Rounds of discovery, and what their findings mean for the partitions being read."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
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
from discovery.worker.control.context import Context
from discovery.worker.control.reconciler import Reconciler
from discovery.worker.control.start_offsets import StartOffsets
from discovery.worker.control.states import CLAIMED

log = logging.getLogger("discovery")

_CPU_SHARE = 0.03  # It lists 20,000 partitions about every two seconds.
_LONGEST_ELECTION = 30.0


class DiscoveryTask(Generic[R]):
    """Owns the lists of missing and of unreadable topics. On the control thread.

    Rounds run on the lookup thread, and their findings are applied here in the same order.
    """

    def __init__(
        self, context: Context[R], reconciler: Reconciler[R], starts: StartOffsets[R]
    ) -> None:
        self.on_growth: Callable[[Collection[str], bool], object] = lambda *_: None
        """Told which topics have new partitions, and whether that is news to other workers."""
        self.unreadable: Mapping[str, Unavailable] = {}
        """Any thread may read it."""
        self._context, self._assignment = context, context.assignment
        self._reconciler, self._starts = reconciler, starts
        self._report, self._topics = context.channel.events.report, context.config.topics
        self._is_bounded = context.config.end is not None
        self._undescribed: dict[str, Unavailable] = {}
        self._is_first_round = True
        self._has_warned_of_skew = False
        self.discovering = context.scheduler.add(self._discover, _CPU_SHARE)

    def why_unreadable(self, topic: str) -> str | None:
        unavailable = self.unreadable.get(topic)
        return unavailable.error if unavailable else None

    async def look(
        self, only: Collection[str] | None = None, *, counted: bool = True, hinted: bool = False
    ) -> set[str]:
        """Run one round, over everything or `only` some topics. Gives those it could not see."""
        context = self._context
        try:
            changes, listed, seconds = await context.lookups.call(self._run_round, only)
        except TransientError:
            context.counters.round_failures += 1
            raise
        if counted:
            context.counters.rounds += 1
            context.counters.round_seconds += seconds
        self._note_absences(changes, only, listed)
        self._forget_removed(changes, listed)
        if listed and (self._is_first_round or not self._is_bounded):
            self._reconciler.set_partitions(listed)
            self._warn_if_lopsided()
        if self._is_first_round and not (listed or changes.missing or changes.unavailable):
            self._report(NoTopicsMatch(self._topics))
        # Whoever sent a hint has told the others too, and to a first round everything is new.
        self.on_growth(changes.grown, not (hinted or self._is_first_round))
        self._is_first_round = False
        return {*changes.missing, *(unavailable.topic for unavailable in changes.unavailable)}

    def report_unreadable(self) -> None:
        """Tell of each topic once, when it turns unreadable to discovery or to the reader."""
        now = {t: Unavailable(t, why) for t, why in self._refused_topics()} | self._undescribed
        for topic in sorted(now.keys() - self.unreadable.keys()):
            event = TopicUnreadable(topic, now[topic].error)
            self._fail_bounded_read(topic, event)
            self._report(event, topic)
        self.unreadable = dict(sorted(now.items()))

    async def _discover(self) -> float:
        await self.look()
        return self._context.config.discovery_interval

    def _run_round(
        self, only: Collection[str] | None
    ) -> tuple[Changes, dict[str, list[Partition]], float]:
        """On the lookup thread. Also gives all partitions of each topic that has changed."""
        discoverer, began = self._context.connection.discoverer, self._context.clock()
        changes = discoverer.try_round(only)
        topics = {*changes.grown, *changes.deleted, *(p.topic for p in changes.removed)}
        listed = {topic: discoverer.seen_partitions([topic]) for topic in sorted(topics)}
        return changes, listed, self._context.clock() - began

    def _refused_topics(self) -> Iterable[tuple[str, str]]:
        """With the reason, each topic that has long had no leader or that the reader is refused."""
        why = self._context.connection.offsets.why_unanswered
        for p, owned in self._assignment.owned.items():
            if not owned.unanswered or (self._is_bounded and owned.state in CLAIMED):
                continue  # The event would end a bounded read, which can still be completed.
            if owned.unanswered[1] - owned.unanswered[0] >= _LONGEST_ELECTION:
                yield p.topic, f"{p} has not answered for a while: {why(p)}"
        for owned in self._assignment.in_state(*CLAIMED):
            if error := owned.queue.unreadable:
                yield owned.partition.topic, error

    def _note_absences(
        self, changes: Changes, only: Collection[str] | None, listed: Mapping[str, list[Partition]]
    ) -> None:
        assignment, named = self._assignment, self._topics.names

        def is_real(topic: str) -> bool:  # A hint may name anything that the pattern matches.
            return topic in named or topic in self._reconciler.known or topic in listed

        missing = frozenset(filter(is_real, changes.missing)) | (named & set(changes.deleted))
        for topic in sorted(missing - assignment.missing):
            if self._is_first_round and self._is_bounded:
                raise SourceError(f"topic {topic!r} does not exist, and a bounded read cannot wait")
            if topic in named:
                self._report(TopicMissing(topic), topic)
        kept = frozenset() if only is None else assignment.missing.difference(only)
        self._context.channel.missing_topics = kept | missing
        before, self._undescribed = (
            self._undescribed,
            {
                topic: unavailable
                for topic, unavailable in self._undescribed.items()
                if only is not None and topic not in only
            }
            | {u.topic: u for u in changes.unavailable if only is None or is_real(u.topic)},
        )
        if only is None or self._undescribed != before:
            self.report_unreadable()

    def _forget_removed(self, changes: Changes, listed: Mapping[str, list[Partition]]) -> None:
        recreated, deleted = set(changes.recreated), set(changes.deleted)
        for topic, partitions in self._removed(changes, listed).items():
            self._fail_bounded_read(topic, f"topic {topic!r} was deleted or recreated")
            queues = self._assignment.forget(partitions)
            unread = tuple(
                (queue.partition, queue.unfetched) for queue in queues if queue.unfetched
            )
            if topic not in recreated:
                self._starts.note_deleted(queues)
            event: Event = PartitionsRemoved(tuple(partitions), unread)
            if topic in recreated or topic in deleted:
                event = (TopicRecreated if topic in recreated else TopicDeleted)(topic, unread)
            self._report(event, topic, after=[each for q in queues for each in (*q.earlier, q)])
        self._starts.note_recreated([p for p in changes.added if p.topic in recreated])

    def _removed(
        self, changes: Changes, listed: Mapping[str, list[Partition]]
    ) -> dict[str, list[Partition]]:
        """By topic. The discoverer names only those that the rule gives to the worker's index."""
        removed = defaultdict[str, set[Partition]](set)
        for partition in changes.removed:
            removed[partition.topic].add(partition)
        for topic, partitions in listed.items():
            ids = {partition.id: partition.topic_id for partition in partitions}
            for p in self._reconciler.known.get(topic, ()):
                if p in self._assignment.owned and (p.id not in ids or p.is_other_than(ids[p.id])):
                    removed[topic].add(p)
        return {topic: sorted(removed[topic]) for topic in sorted(removed)}

    def _fail_bounded_read(self, topic: str, cause: object) -> None:
        if self._is_bounded and (
            self._is_first_round or any(p.topic == topic for p in self._assignment.owned)
        ):
            raise SourceError(f"the bounded read cannot be completed: {cause}")

    def _warn_if_lopsided(self) -> None:
        shard, rule = self._context.config.shard, self._context.config.rule
        if self._has_warned_of_skew or shard.count == 1 or rule is ownership.spread:
            return
        mine, total = len(self._assignment.owned), sum(map(len, self._reconciler.known.values()))
        if ownership.is_lopsided(mine, total, shard.count):
            self._has_warned_of_skew = True
            log.warning(
                "shard %s owns %d of %d partitions under rule %r; "
                "ownership.spread (--rule spread) shares many small topics evenly",
                *(shard, mine, total, ownership.name_of(rule)),
            )
