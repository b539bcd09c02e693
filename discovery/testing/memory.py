"""A source that reads a `MemoryCluster`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from discovery.model.claim import Commit
from discovery.model.errors import CommitError, TransientError
from discovery.model.partition import Partition, Unavailable
from discovery.model.record import Output, PlainRecord
from discovery.source import OffsetStore
from discovery.source.polling import PollingSource
from discovery.testing.cluster import LOCK, Log, MemoryCluster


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
    with LOCK:
        if cluster.down:
            raise TransientError("the memory cluster is down")
        yield cluster
