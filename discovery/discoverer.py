"""The abstract discoverer: list, compare with the ledger, keep this shard's part."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Self

import tenacity

from discovery import ownership
from discovery.ledger import Ledger
from discovery.model.changes import Changes
from discovery.model.errors import ClosedError, ConfigError, WakeupError
from discovery.model.partition import Partition, Unavailable
from discovery.model.shard import Shard
from discovery.model.topics import Topics
from discovery.model.tuning import DELETION_GRACE
from discovery.runtime.forks import ForkGuard
from discovery.runtime.waiting import RETRY, Clock, Wakeup

log = logging.getLogger("discovery")


class PartitionDiscoverer(ABC):
    """Finds the partitions of `topics` that `rule` gives to `shard`.

    Use it from one thread; only `wakeup` may be called from others, or from a signal handler.
    A subclass raises `TransientError` to have a round tried again under `retry`, and makes its
    blocking calls through `self.wakeup_event.call(function, ...)`.
    """

    def __init__(
        self,
        topics: Topics,
        shard: Shard,
        rule: ownership.Rule = ownership.modulo,
        *,
        deletion_grace: float = DELETION_GRACE,
        retry: tenacity.Retrying = RETRY,
        clock: Clock = time.monotonic,
    ) -> None:
        check_share(topics, shard, rule)
        self.topics, self.shard, self.rule = topics, shard, rule
        self.wakeup_event = Wakeup()
        self._ledger = Ledger(deletion_grace)
        self._retry = retry.copy(
            sleep=self.wakeup_event.sleep, before_sleep=retry.before_sleep or _log_first_failure
        )
        self._clock = clock
        self._opened: ForkGuard | None = None

    @abstractmethod
    def get_all_topics(self) -> Iterable[str]:
        """The name of every topic. Called only for a pattern."""

    @abstractmethod
    def get_all_partitions_for_topics(
        self, topics: Collection[str]
    ) -> Iterable[Partition | Unavailable]:
        """The partitions of `topics`, in any order. A topic that does not exist has none."""

    def initialize_connections(self) -> None:  # noqa: B027
        """Connect. Called by `open`."""

    def wakeup_connections(self) -> None:  # noqa: B027
        """Interrupt a blocked call. May run in a signal handler, so it must take no lock."""

    def close_connections(self) -> None:  # noqa: B027
        """Disconnect. Called by `close`."""

    def open(self) -> None:
        """Connect. A discoverer that is opened again remembers what it has seen."""
        if self._opened is None:
            self.initialize_connections()
            self._opened = ForkGuard()

    def close(self) -> None:
        opened, self._opened = self._opened, None
        if opened and not opened.forked:
            self.close_connections()

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wakeup(self) -> None:
        """End the round in progress, or else the next one, with `WakeupError`."""
        self.wakeup_event.set()
        self.wakeup_connections()

    def discover_changes(self) -> Changes:
        """Run one round, trying until it succeeds. A round that raises has changed nothing."""
        return self._retry(self.try_round)

    def discover_partitions(self) -> list[Partition]:
        """Run one round, and give this shard's new partitions. Recreated ones are new again."""
        return list(self.discover_changes().added)

    def try_round(self, only: Iterable[str] | None = None) -> Changes:
        """Try one round once, over the whole subscription or `only` some topics in it."""
        if self._opened is None:
            raise ClosedError("the discoverer is not open: call open(), or use it in a with block")
        self._opened.check()
        self.wakeup_event.check()
        try:
            asked = self._topics_to_ask(only)
            listing = list(self.get_all_partitions_for_topics(asked)) if asked else []
        except WakeupError:
            self.wakeup_event.is_set = False
            raise
        self.wakeup_event.check()
        return self._ledger.update(asked, listing, self._clock(), self.owns)

    def set_and_check_discovered_partition(self, partition: Partition) -> bool:
        """Mark `partition` as seen, and say whether it is both new and this shard's."""
        return self._ledger.add(partition) and self.owns(partition)

    def highest_partition_id(self, topic: str) -> int | None:
        """The highest id seen in `topic`, whoever owns it; None for a topic not seen."""
        return self._ledger.highest_id(topic)

    def seen_partitions(self, topics: Iterable[str] | None = None) -> list[Partition]:
        """Every partition seen, of all topics or of some, other shards' included."""
        ledger = self._ledger
        topics = ledger.topics() if topics is None else topics
        return [partition for topic in topics for partition in ledger.partitions(topic)]

    def owns(self, partition: Partition) -> bool:
        return ownership.owner_of(partition, self.shard.count, self.rule) == self.shard.index

    def _topics_to_ask(self, only: Iterable[str] | None) -> list[str]:
        if only is not None:
            return sorted({topic for topic in only if topic in self.topics})
        if self.topics.names:
            return sorted(self.topics.names)
        # A known topic is asked for even when unlisted: a lost right looks just like a deletion.
        known = self._ledger.topics()
        new = {name for name in self.get_all_topics() if name not in known and name in self.topics}
        return [*known, *sorted(new)]


def check_share(topics: Topics, shard: Shard, rule: ownership.Rule) -> None:
    """Refuse the arguments that users most often get wrong."""
    if not isinstance(topics, Topics):
        raise ConfigError(f"topics must be Topics.named(...) or .matching(...), not {topics!r}")
    if not isinstance(shard, Shard):
        raise ConfigError(f"shard must be Shard(index, count), not {shard!r}")
    if not callable(rule):
        raise ConfigError(f"rule must be a function such as ownership.spread, not {rule!r}")


def _log_first_failure(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 1 and state.outcome:
        log.warning("discovery failed, and keeps trying: %s", state.outcome.exception())
