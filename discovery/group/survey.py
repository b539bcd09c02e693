"""Asks the source about a group. It only reads, so it never disturbs a worker."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from discovery import ownership
from discovery.group.claims import liveness_partitions
from discovery.group.diagnosis import Listing, diagnose
from discovery.group.members import Members
from discovery.group.report import Finding, Rates, Report, ShardRates
from discovery.model.errors import ConfigError, TransientError
from discovery.model.partition import Partition, Unavailable
from discovery.model.shard import Shard
from discovery.model.topics import Topics
from discovery.runtime.waiting import retry_for
from discovery.source import Source

_RETRY = retry_for(8)
_TIME_TO_DISCOVER = 2.0


class Survey:
    """Owns a connection of its own, which one thread uses inside `connected`."""

    def __init__(self, source: Source[Any], topics: Topics | None) -> None:
        self._topics = topics
        everything = topics or Topics.matching(".*")
        connection = source.connection(everything, Shard(0, 1), ownership.modulo)
        if connection.store is None:
            raise ConfigError("workers are found through their group: set group.id (-G GROUP)")
        self._discoverer, self._offsets = connection.discoverer, connection.offsets
        self.store = connection.store
        self.wakeup = self._discoverer.wakeup_event

    @contextmanager
    def connected(self) -> Iterator[None]:
        # The store is not opened: that prepares it for writing, which could fence a worker.
        with self._discoverer, closing(self.store):
            yield

    def take(self) -> Report:
        """Raises `TransientError` if the source does not answer."""
        now = time.time()  # Taken first, or a slow answer would age every heartbeat.
        commits = self.store.read_all()
        absent = liveness_partitions(commits.values()) - commits.keys()
        unreadable = absent - self.store.read(absent).keys() if absent else ()
        members = Members(commits, now, self._topics, self.store.cluster_id, unreadable)
        named = members.topics.names if members.topics else ()
        topics = sorted(filter(members.covers, {*self._discoverer.get_all_topics(), *named}))
        found = list(self._discoverer.get_all_partitions_for_topics(topics)) if topics else []
        partitions = [each for each in found if isinstance(each, Partition)]
        fresh = [each for each in partitions if members.committed_offset(each) is None]
        unavailable = [each for each in found if isinstance(each, Unavailable)]
        starts = self._offsets.earliest(fresh)
        # Lag runs to the high watermark, so it includes records behind an open transaction.
        found_ends = self._offsets.ends(dict.fromkeys(partitions, sys.maxsize))
        ends = {partition: end.written for partition, end in found_ends.items()}
        return diagnose(members, Listing(partitions, ends, starts, unavailable))

    def take_settled(self) -> Report:
        """Like `take`, with retries. A topic made a moment ago is given time to be found."""
        if (report := _RETRY(self.take)).is_settling:
            time.sleep(_TIME_TO_DISCOVER)
            return _RETRY(self.take)
        return report

    def watch(self, interval: float) -> Iterator[tuple[Report, ShardRates]]:
        """Take a report now, then one every `interval` seconds until `wakeup` is set."""
        return self._updates(_RETRY(self.take), interval)

    def _updates(self, report: Report, interval: float) -> Iterator[tuple[Report, ShardRates]]:
        rates = Rates()
        yield report, rates.update(report, time.monotonic())
        while True:
            self.wakeup.sleep(interval)
            try:
                report = self.take()
            except TransientError as error:
                stale = Finding("no-answer", f"this view is out of date: {error}")
                yield replace(report, problems=[stale, *report.problems]), {}
            else:
                yield report, rates.update(report, time.monotonic())
