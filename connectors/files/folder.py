"""One worker's view of the folder: its topics, and the log of each partition."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from connectors.files.directory import TICK, Directory
from connectors.files.logfile import Line
from connectors.files.partition_log import PartitionLog
from connectors.files.store import FileStore
from discovery import (
    CommitError,
    Partition,
    PollingSource,
    Shard,
    SourceError,
    Topics,
    TransientError,
    Unavailable,
)
from discovery.source import Connection, Fetched, OutOfRange, Reader, Rule

log = logging.getLogger("discovery")


class Folder(PollingSource[Line]):
    """Owns the directories and the partitions' logs, which the worker's threads share.

    Each is added in one atomic step and never removed. `named` are the topics asked for by name.
    """

    def __init__(
        self,
        root: Path,
        named: Collection[str],
        make_directory: Callable[[Path], Directory],
        commits: Path,
        group: str | None,
    ) -> None:
        self.group, self._root, self._named = group, root, named
        self.keeps_files_open = self._is_closed = self._has_failed_to_save = False
        self._make_directory = make_directory
        self._store = FileStore(root, commits, group, self._log_of)
        self._directories: dict[str, Directory] = {}
        self._logs: dict[Partition, PartitionLog] = {}
        self._saved: dict[Partition, int] = {}  # Each log's revision, for the fetch thread alone.
        self._owns: Callable[[Partition], bool] = lambda _: True
        self._listing = threading.Lock()  # Or an older listing could overtake a newer one.
        self._topics: set[str] | None = None
        self._since = 0
        self._as_at_start: set[str] = set()  # The topics whose rotated files are all too old.

    def connection(
        self, topics: Topics, shard: Shard, rule: Rule, **options: Any
    ) -> Connection[Line]:
        connection = super().connection(topics, shard, rule, **options)
        self._owns = connection.discoverer.owns
        return replace(connection, reader=_Reader(connection.reader, self))

    def get_all_topics(self) -> list[str]:
        with self._listing:
            return self._list_topics()

    def get_all_partitions_for_topics(
        self, topics: Collection[str]
    ) -> list[Partition | Unavailable]:
        existing = set(self.get_all_topics())
        return [item for topic in topics if topic in existing for item in self._describe(topic)]

    def offset_range(self, partition: Partition) -> range:
        return self._log_of(partition).offset_range(partition)

    def holds(self, partition: Partition, offset: int) -> bool:
        return self._log_of(partition).holds(partition, offset)

    def read(self, partition: Partition, offset: int, limit: int) -> list[Line]:
        partition_log = self._log_of(partition)
        lines = partition_log.read(partition, offset, limit)
        # The application may store these offsets itself, and come back with them after a kill.
        if lines and (revision := partition_log.revision) != self._saved.get(partition, 0):
            self._save(partition)
            self._saved[partition] = revision
        return lines

    def offset_after(self, record: Line) -> int:
        return record.next_offset

    def offset_store(self) -> FileStore | None:
        return self._store if self.group else None

    def close_files(self) -> None:
        self._is_closed = True
        for partition_log in self._logs.copy().values():
            partition_log.close()

    def _list_topics(self) -> list[str]:
        began = time.time_ns()
        try:
            with os.scandir(self._root) as entries:
                topics = [e.name for e in entries if not e.name.startswith(".") and e.is_dir()]
        except OSError as error:
            # Later on it may be a mount that comes back, and is no sign of a deletion.
            kind = SourceError if self._topics is None else TransientError
            raise kind(f"cannot list {str(self._root)!r}: {error.strerror}") from None
        if self._topics is None:
            self._start(topics, began)
        elif deleted := self._topics.difference(topics):
            for partition, partition_log in self._logs.copy().items():
                if partition.topic in deleted:
                    partition_log.note_deleted()
        self._topics = set(topics)
        return topics

    def _start(self, topics: list[str], now: int) -> None:
        self._store.read_all()
        if self._store.since is None:
            self._since, self._as_at_start = now - int(TICK * 1e9), set(topics)
        else:
            self._since = self._store.since

    def _save(self, partition: Partition) -> None:
        try:
            self._store.write_log(partition)
        except CommitError as error:
            if self.group:
                raise
            if not self._has_failed_to_save:
                self._has_failed_to_save = True
                log.warning("offsets after a rotation will not outlast this run: %s", error)

    def _directory_of(self, topic: str) -> Directory:
        return self._directories.get(topic) or self._directories.setdefault(
            topic, self._make_directory(self._root / topic)
        )

    def _log_of(self, partition: Partition) -> PartitionLog:
        if known := self._logs.get(partition):
            return known
        is_first = self._topics is None or partition.topic in self._as_at_start
        since = None if is_first else self._since
        new = PartitionLog(self._directory_of(partition.topic), partition.id, since)
        partition_log = self._logs.setdefault(partition, new)
        if self._is_closed:  # A look-up can outlast the reader.
            partition_log.close()
        return partition_log

    def _describe(self, topic: str) -> list[Partition | Unavailable]:
        directory = self._directory_of(topic)
        try:
            listing = directory.listing()
        except FileNotFoundError:
            return []
        except OSError as error:
            return [Unavailable(topic, f"cannot list its folder: {error.strerror}")]
        partitions = [Partition(topic, id) for id in listing.partitions]
        found = [item for partition in partitions if (item := self._identify(partition))]
        self._as_at_start.discard(topic)
        if listing.others and not partitions:
            expected = f"0{directory.suffix}, 1{directory.suffix} and so on"
            example = min(name.text for name in listing.others.values())
            return [Unavailable(topic, f"name its files {expected}, not {example!r}")]
        has_live = any(name.is_live for names in listing.partitions.values() for name in names)
        if has_live and not found and topic in self._named:  # It would be reported as not existing.
            return [Unavailable(topic, "its files have no line that ends in LF or CRLF yet")]
        return found

    def _identify(self, partition: Partition) -> Partition | Unavailable | None:
        partition_log = self._log_of(partition)
        if partition_log.topic_id and not self._owns(partition):  # Its owner follows its files.
            return replace(partition, topic_id=partition_log.topic_id)
        keep_open = self.keeps_files_open and self._owns(partition)
        try:
            if topic_id := partition_log.describe(keep_open=keep_open):
                return replace(partition, topic_id=topic_id)
        except TransientError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                return Unavailable(partition.topic, str(error))
        return None


class _Reader(Reader[Line]):
    """Has the folder keep files open while a worker runs. A mere listing keeps none."""

    def __init__(self, reader: Reader[Line], folder: Folder) -> None:
        self._reader, self._folder = reader, folder

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._reader.assign(offsets)

    def unassign(self, partitions: Collection[Partition]) -> None:
        self._reader.unassign(partitions)

    def read(
        self, limit: int, timeout: float
    ) -> Iterable[Fetched[Line] | OutOfRange | Unavailable]:
        self._folder.keeps_files_open = True
        return self._reader.read(limit, timeout)

    def close(self) -> None:
        self._reader.close()
        self._folder.close_files()
