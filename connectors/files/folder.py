"""One worker's view of the folder: what is in it, and how far each file was read."""

import logging
import os
import re
from collections import ChainMap
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from connectors.files.logfile import Line, LogFile, Mark
from connectors.files.store import FileStore
from discovery import Partition, PollingSource, SourceError, TransientError, Unavailable

log = logging.getLogger("discovery")


class Folder(PollingSource[Line]):
    """A file with another id is a recreated partition.

    One that keeps its id but no longer bears the mark of the furthest read was cut back, even if
    it has since grown past that point. Marks are stored with commits, so this holds over a restart.
    """

    def __init__(
        self,
        root: Path,
        named: Collection[str],
        suffix: str,
        max_line_bytes: int,
        commits: Path | None,
    ) -> None:
        self._root = root
        self._named = named
        self._suffix = suffix
        self._file_name = re.compile(f"(0|[1-9][0-9]{{0,8}}){re.escape(suffix)}")
        self._max_line_bytes = max_line_bytes
        self._commits = commits
        self._marks = ChainMap[Partition, Mark]({}, {})  # This reader's, then the stored ones.
        self._drained: dict[Partition, object] = {}
        self._warned: set[str] = set()
        self._was_listed = False

    def get_all_topics(self) -> list[str]:
        try:
            with os.scandir(self._root) as entries:
                topics = [e.name for e in entries if not e.name.startswith(".") and e.is_dir()]
        except OSError as error:
            # Later on it may be a mount that comes back, and is no sign of a deletion.
            kind = TransientError if self._was_listed else SourceError
            raise kind(f"cannot list {str(self._root)!r}: {error.strerror}") from None
        self._was_listed = True
        return topics

    def get_all_partitions_for_topics(
        self, topics: Collection[str]
    ) -> list[Partition | Unavailable]:
        existing = set(self.get_all_topics())
        return [item for topic in topics if topic in existing for item in self._describe(topic)]

    def offset_range(self, partition: Partition) -> range:
        with self._open_same(partition) as file:
            if (end := file.end()) < file.stat.st_size:
                self._warn_of_unended_line(file)
            return range(end)

    def holds(self, partition: Partition, offset: int) -> bool:
        with self._open_same(partition) as file:
            return offset == 0 or (file.starts_line(offset) and self._is_intact(partition, file))

    def read(self, partition: Partition, offset: int, limit: int) -> list[Line]:
        with self._open_same(partition) as file:
            # A long half-written line is searched for its end only when it has changed.
            state = (partition.topic_id, offset, file.stat.st_size, file.stat.st_mtime_ns)
            if self._drained.get(partition) == state:
                return []
            if offset == 0 and not self._is_intact(partition, file):
                self._marks[partition] = file.mark(partition.topic_id, 0)
            lines = file.lines(partition, offset, limit)
            mark = file.mark(partition.topic_id, lines[-1].next_offset if lines else offset)
            # Checked last, as the file may have been rewritten during the read.
            if file.identify() != partition.topic_id or not self._is_intact(partition, file):
                return []
        if (known := self._mark_of(partition)) is None or known.offset < mark.offset:
            self._marks[partition] = mark
        if not lines:
            self._drained[partition] = state
        return lines

    def offset_after(self, record: Line) -> int:
        return record.next_offset

    def offset_store(self) -> FileStore | None:
        if self._commits is None:
            return None
        return FileStore(self._commits, self._mark_of, self._marks.maps[1].__setitem__)

    def _mark_of(self, partition: Partition) -> Mark | None:
        mark = self._marks.get(partition)
        return mark if mark and mark.file_id == partition.topic_id else None

    def _is_intact(self, partition: Partition, file: LogFile) -> bool:
        mark = self._mark_of(partition)
        return mark is None or file.bears(mark)

    def _describe(self, topic: str) -> list[Partition | Unavailable]:
        try:
            with os.scandir(self._root / topic) as entries:
                names = [e.name for e in entries if not e.name.startswith(".") and e.is_file()]
        except FileNotFoundError:
            return []
        except OSError as error:
            return [Unavailable(topic, f"cannot list its folder: {error.strerror}")]
        if names and not any(map(self._file_name.match, names)):  # Rotated files count here.
            expected = f"0{self._suffix}, 1{self._suffix} and so on"
            return [Unavailable(topic, f"name its files {expected}, not {min(names)!r}")]
        ids = [int(match[1]) for match in map(self._file_name.fullmatch, names) if match]
        found = [item for id in ids if (item := self._identify(Partition(topic, id)))]
        if ids and not found and topic in self._named:  # It would be reported as not existing.
            return [Unavailable(topic, "its files have no line that ends in LF or CRLF yet")]
        return found

    def _identify(self, partition: Partition) -> Partition | Unavailable | None:
        try:
            with self._open(partition) as file:
                if file_id := file.identify():
                    return Partition(partition.topic, partition.id, topic_id=file_id)
                if file.stat.st_size:
                    self._warn_of_unended_line(file)
        except TransientError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                return Unavailable(partition.topic, str(error))
        return None

    @contextmanager
    def _open(self, partition: Partition) -> Iterator[LogFile]:
        path = self._root / partition.topic / f"{partition.id}{self._suffix}"
        try:
            # Unbuffered, or a second look at the same bytes would not reach the file.
            with path.open("rb", buffering=0) as file:
                yield LogFile(file, self._max_line_bytes)
        except OSError as error:
            raise TransientError(f"cannot read {str(path)!r}: {error.strerror}") from error

    @contextmanager
    def _open_same(self, partition: Partition) -> Iterator[LogFile]:
        with self._open(partition) as file:
            if file.identify() != partition.topic_id:
                raise TransientError(f"{file.name} was emptied or replaced")
            yield file

    def _warn_of_unended_line(self, file: LogFile) -> None:
        if file.name not in self._warned:
            self._warned.add(file.name)
            log.warning("the last line of %s is read only once it ends in LF or CRLF", file.name)
