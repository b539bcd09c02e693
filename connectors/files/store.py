"""What is kept between runs, in JSON files that are only ever replaced whole."""

import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from connectors.files.logfile import Mark
from connectors.files.partition_log import PartitionLog
from connectors.files.segment import Segment
from discovery import Commit, CommitError, Output, Partition, SourceError, TransientError
from discovery.source import OffsetStore, checked_offset, holding

_LOCK_TIMEOUT = 2
_VERSION = 1

_Entries = dict[Partition, dict[str, Any]]


class FileStore(OffsetStore):
    """`GROUP.json` has the commits, and `GROUP@files.json` says which files their offsets are in.

    The second is written first and read last, so it always explains the first. Workers without a
    group have only the second. Besides the control thread, the first listing reads them, and the
    fetch thread calls `write_log`. Every write holds the file lock, which keeps threads apart too.
    """

    def __init__(
        self,
        root: Path,
        folder: Path,
        group: str | None,
        log_of: Callable[[Partition], PartitionLog],
    ) -> None:
        name = quote(group or "", "", errors="surrogatepass")
        self.since: int | None = None
        """When an earlier worker first started the group, in epoch nanoseconds."""
        self._was_read = False
        self._root, self._log_of = root, log_of
        self._commits = folder / f"{name}.json" if group else None
        self._files = folder / f"{name}@files.json"
        self._lock = folder / f"{name or '@files'}.lock"

    def open(self) -> None:
        """Record the first start at once: a partition may rotate before it has a commit."""
        self.read_all()
        if self._root.is_dir():  # Or this would create it, and hide a wrong path from discovery.
            with self._locked():
                _update(self._files, "partitions", {}, since=self.since or time.time_ns())

    def read(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        commits = self.read_all()
        return {partition: commits.get(partition) for partition in partitions}

    def read_all(self) -> dict[Partition, Commit]:
        """Also hands each partition's log what is stored about it."""
        commits, marked, written = {}, {}, 0
        if self._commits:
            with _reading(self._commits):
                for partition, entry in _load(self._commits, "commits")[1].items():
                    written = written or self._commits.stat().st_mtime_ns
                    offset = checked_offset(partition, entry["offset"])
                    commits[partition] = commit = Commit(offset, str(entry["metadata"]))
                    marked[partition] = entry["mark"], commit
        with _reading(self._files):
            header, logs = _load(self._files, "partitions")
            if not self._was_read:
                self.since, self._was_read = int(header.get("since", written)) or None, True
            for partition, (mark, commit) in marked.items():
                if mark or partition not in logs:
                    logs[partition] = {"log": _log_of_one_file(mark, commit, written)}
            root = self._root_inode()
            for partition, entry in logs.items():
                if entry["log"] and (partition in commits or not self._commits):
                    was_copied = root is not None and entry.get("root") not in (None, root)
                    self._log_of(partition).restore(entry["log"], was_copied=was_copied)
        for partition, commit in commits.items():
            self._log_of(partition).note_commit(commit)
        return commits

    def write(
        self, commits: Mapping[Partition, Commit], outputs: Sequence[Output] = ()
    ) -> dict[Partition, str]:
        assert self._commits
        news = {
            partition: {"offset": commit.offset, "metadata": commit.metadata, "mark": None}
            for partition, commit in commits.items()
        }
        with self._locked():
            self._save_logs(commits)
            _update(self._commits, "commits", news)
        for partition, commit in commits.items():
            self._log_of(partition).note_commit(commit)
        return {}

    def write_log(self, partition: Partition) -> None:
        with self._locked():
            self._save_logs([partition])

    def _save_logs(self, partitions: Collection[Partition]) -> None:
        root = self._root_inode()
        news = {p: {"root": root, "log": self._log_of(p).encode()} for p in partitions}
        _update(self._files, "partitions", news)

    def _root_inode(self) -> int | None:
        """Another one shows that the whole folder was copied."""
        try:
            return self._root.stat().st_ino
        except OSError:
            return None  # Discovery reports it.

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The other shards write their partitions to the same files."""
        try:
            self._lock.parent.mkdir(parents=True, exist_ok=True)
            with holding(self._lock, _LOCK_TIMEOUT, shared=True):
                yield
        except TimeoutError:
            raise TransientError(f"another worker holds {str(self._lock)!r}") from None
        except OSError as error:
            raise CommitError(
                f"cannot write {str(self._commits or self._files)!r}: {error.strerror}; "
                "commits_path (-X commits.path) can name another folder"
            ) from None


def _log_of_one_file(mark: Any, commit: Commit, written: int) -> dict[str, Any] | None:
    """A commit that stands alone is a position in the file that its `topic_id` names."""
    file_id = mark["file_id"] if mark else commit.claim and commit.claim.topic_id
    if not file_id:
        return None
    inode, head, *_ = file_id.split("-")
    is_marked = mark and mark["offset"] >= commit.offset
    known = Mark(mark["offset"], mark["digest"]) if is_marked else Mark(commit.offset)
    end = known.position
    segment = Segment(int(inode), head, mark=known, size=end, taken=end)
    return {
        "topic_id": file_id,
        "end": end,
        "extents": [[0, 0, 0, end]],
        "segments": [segment.encode()],
        "since": written,
        "passed": None,
    }


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SourceError(f"cannot read {str(path)!r}: {error.strerror}") from None
    except (ValueError, TypeError, LookupError) as error:
        raise SourceError(
            f"{str(path)!r} is damaged ({error!r}): "
            "restore it, or delete the group's files to read everything again"
        ) from None


def _load(path: Path, key: str) -> tuple[dict[str, Any], _Entries]:
    """The file's own fields, and its entry for each partition."""
    try:
        fields = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}, {}
    if fields["version"] != _VERSION:
        raise SourceError(
            f"{str(path)!r} is in format {fields['version']!r}: upgrade partition-discovery"
        )
    return fields, {Partition(e["topic"], e["partition"]): e for e in fields.pop(key)}


def _update(path: Path, key: str, news: _Entries, **defaults: object) -> None:
    with _reading(path):
        header, entries = _load(path, key)
    named = {p: {"topic": p.topic, "partition": p.id} | entry for p, entry in news.items()}
    if header and all(entries.get(partition) == entry for partition, entry in named.items()):
        return
    fields = {"version": _VERSION} | defaults | header | {key: list((entries | named).values())}
    draft = path.with_suffix(".new")
    with draft.open("w", encoding="utf-8") as file:
        file.write(json.dumps(fields))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
