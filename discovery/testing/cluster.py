"""Topics in memory, which a test can grow, delete and break."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from discovery.model.claim import Commit
from discovery.model.errors import ConfigError
from discovery.model.partition import Partition
from discovery.model.record import Headers, PlainRecord, header_pairs

LOCK = threading.RLock()  # Shared by all clusters, so that each can be pickled.


@dataclass
class Log:
    partition: Partition
    start: int = 0
    records: list[PlainRecord] = field(default_factory=list)
    """From offset 0: those before `start` have expired."""


class MemoryCluster:
    """Stands in for a broker, faults included. Any thread may use it."""

    def __init__(self) -> None:
        self.topics: dict[str, list[Log]] = {}
        self.commits: defaultdict[str, dict[Partition, Commit]] = defaultdict(dict)
        """By group. Store a bare `Commit(offset)` here to play an operator's reset."""
        self.down = False
        """While true, every call fails with a transient error."""
        self.hidden: set[str | Partition] = set()
        """Left out of listings, as by a broker that lags behind."""
        self.forbidden: set[str] = set()
        """Topics that are reported as unavailable."""
        self._created = 0

    def create_topic(self, name: str, partitions: int = 1) -> None:
        with LOCK:
            if name in self.topics:
                raise ConfigError(f"topic {name!r} exists already")
            self._created += 1
            topic_id = f"id-{self._created}"
            self.topics[name] = [
                Log(Partition(name, id, topic_id=topic_id)) for id in range(partitions)
            ]

    def grow_topic(self, name: str, total: int) -> None:
        with LOCK:
            topic_id, logs = self._log(name, 0).partition.topic_id, self.topics[name]
            logs += (Log(Partition(name, id, topic_id=topic_id)) for id in range(len(logs), total))

    def delete_topic(self, name: str) -> None:
        """As in Kafka, the topic's commits go with it."""
        with LOCK:
            self._log(name, 0)
            for log in self.topics.pop(name):
                for commits in self.commits.values():
                    commits.pop(log.partition, None)

    def recreate_topic(self, name: str, partitions: int = 1) -> None:
        with LOCK:
            self.delete_topic(name)
            self.create_topic(name, partitions)

    def produce(
        self,
        topic: str,
        values: Iterable[bytes | str | None],
        partition: int = 0,
        *,
        key: bytes | str | None = None,
        headers: Headers | None = None,
        timestamp_ms: int | None = None,
    ) -> None:
        if isinstance(values, bytes | str):
            raise ConfigError(f"values is a list of records' values: write [{values!r}]")
        stamp = round(time.time() * 1000) if timestamp_ms is None else timestamp_ms
        # As a Kafka client reads them back, whichever way they were given.
        headers = [(name, _bytes(value)) for name, value in header_pairs(headers)] or None
        with LOCK:
            log = self._log(topic, partition)
            log.records += [
                PlainRecord(log.partition, offset, _bytes(value), _bytes(key), headers, stamp)
                for offset, value in enumerate(values, len(log.records))
            ]

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        """Let the records below offset `before` expire."""
        with LOCK:
            log = self._log(topic, partition)
            log.start = max(log.start, min(before, len(log.records)))

    def truncate(self, topic: str, partition: int, end: int) -> None:
        """Cut the log back, as an unclean leader election does."""
        with LOCK:
            log = self._log(topic, partition)
            del log.records[max(end, log.start) :]

    def records(self, topic: str) -> list[PlainRecord]:
        """What the topic holds, partition by partition."""
        with LOCK:
            self._log(topic, 0)
            return [record for log in self.topics[topic] for record in log.records[log.start :]]

    def committed(self, group: str) -> dict[tuple[str, int], int]:
        with LOCK:
            return {(p.topic, p.id): commit.offset for p, commit in self.commits[group].items()}

    @contextmanager
    def outage(self) -> Iterator[None]:
        self.down = True
        try:
            yield
        finally:
            self.down = False

    def find(self, topic: str, partition: int) -> Log | None:
        logs = self.topics.get(topic, ())
        return logs[partition] if 0 <= partition < len(logs) else None

    def _log(self, topic: str, partition: int) -> Log:
        if log := self.find(topic, partition):
            return log
        raise ConfigError(f"there is no {Partition(topic, partition)}: call create_topic first")


def _bytes(value: bytes | str | None) -> bytes | None:
    return value.encode() if isinstance(value, str) else value
