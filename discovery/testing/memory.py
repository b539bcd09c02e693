"""Topics in memory, which a test can grow, delete and break, and a source that reads them."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from discovery.model.claim import Commit
from discovery.model.errors import CommitError, ConfigError, TransientError
from discovery.model.partition import Partition, Unavailable
from discovery.model.record import Headers, Output, PlainRecord, header_pairs
from discovery.source import OffsetStore
from discovery.source.polling import PollingSource

_LOCK = threading.RLock()  # Shared by all clusters, so that each can be pickled.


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
        with _LOCK:
            if name in self.topics:
                raise ConfigError(f"topic {name!r} exists already")
            self._created += 1
            topic_id = f"id-{self._created}"
            self.topics[name] = [
                Log(Partition(name, id, topic_id=topic_id)) for id in range(partitions)
            ]

    def grow_topic(self, name: str, total: int) -> None:
        with _LOCK:
            topic_id, logs = self._log(name, 0).partition.topic_id, self.topics[name]
            logs += (Log(Partition(name, id, topic_id=topic_id)) for id in range(len(logs), total))

    def delete_topic(self, name: str) -> None:
        """As in Kafka, the topic's commits go with it."""
        with _LOCK:
            self._log(name, 0)
            for log in self.topics.pop(name):
                for commits in self.commits.values():
                    commits.pop(log.partition, None)

    def recreate_topic(self, name: str, partitions: int = 1) -> None:
        with _LOCK:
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
        with _LOCK:
            log = self._log(topic, partition)
            log.records += [
                PlainRecord(log.partition, offset, _bytes(value), _bytes(key), headers, stamp)
                for offset, value in enumerate(values, len(log.records))
            ]

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        """Let the records below offset `before` expire."""
        with _LOCK:
            log = self._log(topic, partition)
            log.start = max(log.start, min(before, len(log.records)))

    def truncate(self, topic: str, partition: int, end: int) -> None:
        """Cut the log back, as an unclean leader election does."""
        with _LOCK:
            log = self._log(topic, partition)
            del log.records[max(end, log.start) :]

    def records(self, topic: str) -> list[PlainRecord]:
        """What the topic holds, partition by partition."""
        with _LOCK:
            self._log(topic, 0)
            return [record for log in self.topics[topic] for record in log.records[log.start :]]

    def committed(self, group: str) -> dict[tuple[str, int], int]:
        with _LOCK:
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


class MemorySource(PollingSource[PlainRecord]):
    """Like Kafka's reader it goes by name, so it can run into a recreated topic unawares."""

    def __init__(self, cluster: MemoryCluster, group: str | None = None) -> None:
        self.cluster = cluster
        self.group = group

    def get_all_topics(self) -> list[str]:
        with _reaching(self.cluster) as cluster:
            return [topic for topic in cluster.topics if topic not in cluster.hidden]

    def get_all_partitions_for_topics(
        self, topics: Collection[str]
    ) -> list[Partition | Unavailable]:
        with _reaching(self.cluster) as cluster:
            shown = [topic for topic in topics if topic not in cluster.hidden]
            return [
                Unavailable(topic, "forbidden") if topic in cluster.forbidden else log.partition
                for topic in shown
                for log in cluster.topics.get(topic, ())
                if log.partition not in cluster.hidden
            ]

    def offset_range(self, partition: Partition) -> range:
        with _reaching(self.cluster):
            log = self._log(partition)
            return range(log.start, len(log.records))

    def read(self, partition: Partition, offset: int, limit: int) -> list[PlainRecord]:
        with _reaching(self.cluster):
            log = self._log(partition)
            return log.records[offset : offset + limit] if offset >= log.start else []

    def offset_store(self) -> OffsetStore | None:
        return None if self.group is None else _MemoryStore(self.cluster, self.group)

    def _log(self, partition: Partition) -> Log:
        log = self.cluster.find(partition.topic, partition.id)
        if log is None or partition.topic in self.cluster.forbidden:
            raise TransientError(f"{partition} cannot be read")
        return log


class _MemoryStore(OffsetStore):
    accepts_outputs = True

    def __init__(self, cluster: MemoryCluster, group: str) -> None:
        self._cluster = cluster
        self._group = group

    def read(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        with _reaching(self._cluster) as cluster:
            return {p: cluster.commits[self._group].get(p) for p in partitions}

    def read_all(self) -> dict[Partition, Commit]:
        with _reaching(self._cluster) as cluster:
            return cluster.commits[self._group].copy()

    def write(
        self, commits: Mapping[Partition, Commit], outputs: Sequence[Output] = ()
    ) -> dict[Partition, str]:
        with _reaching(self._cluster) as cluster:
            if absent := {output.topic for output in outputs} - cluster.topics.keys():
                raise CommitError(f"cannot write to topic {min(absent)!r}: create it first")
            for out in outputs:
                cluster.produce(out.topic, [out.value], key=out.key, headers=out.headers)
                out.delivered = True
            stored = {p: commit for p, commit in commits.items() if cluster.find(p.topic, p.id)}
            cluster.commits[self._group].update(stored)
            return dict.fromkeys(commits.keys() - stored.keys(), "no such partition")


@contextmanager
def _reaching(cluster: MemoryCluster) -> Iterator[MemoryCluster]:
    with _LOCK:
        if cluster.down:
            raise TransientError("the memory cluster is down")
        yield cluster
