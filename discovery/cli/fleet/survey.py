"""Asking the source about a group. It only reads, so it never disturbs a worker."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from discovery import ConfigError, Partition, Shard, Source, Topics, Unavailable, ownership
from discovery.cli.fleet.claims import Claims
from discovery.cli.fleet.diagnosis import Listing, diagnose
from discovery.cli.fleet.report import Report


class Survey:
    def __init__(self, source: Source[Any], topics: Topics | None) -> None:
        self._topics = topics
        everything = topics or Topics.matching(".*")
        connection = source.connection(everything, Shard(0, 1), ownership.modulo)
        if connection.store is None:
            raise ConfigError("name the group with -G GROUP: workers without one leave no trace")
        self._discoverer, self._offsets = connection.discoverer, connection.offsets
        self._store = connection.store
        self.wakeup = self._discoverer.wakeup_event

    @contextmanager
    def connected(self) -> Iterator[None]:
        # The store is not opened: that would fence a worker's transactions.
        with self._discoverer, closing(self._store):
            yield

    def take(self) -> Report:
        """Raises `TransientError` if the source does not answer."""
        now = time.time()  # First, or a slow answer would age every heartbeat.
        claims = Claims(self._store.read_all(), now, self._topics, self._store.cluster_id)
        named = claims.topics.names if claims.topics else ()
        topics = sorted(filter(claims.covers, {*self._discoverer.get_all_topics(), *named}))
        found = list(self._discoverer.get_all_partitions_for_topics(topics)) if topics else []
        partitions = [each for each in found if isinstance(each, Partition)]
        fresh = [each for each in partitions if claims.committed_offset(each) is None]
        unavailable = [each for each in found if isinstance(each, Unavailable)]
        starts = self._offsets.earliest(fresh)
        # Up to the high watermark: records behind an open transaction are lag too.
        found_ends = self._offsets.ends(dict.fromkeys(partitions, sys.maxsize))
        ends = {partition: end.written for partition, end in found_ends.items()}
        return diagnose(claims, Listing(partitions, ends, starts, unavailable))
