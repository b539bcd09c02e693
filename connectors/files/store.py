"""A group's commits in one JSON file, which is only ever replaced whole."""

import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import filelock

from connectors.files.logfile import Mark
from discovery import Commit, CommitError, Output, Partition, SourceError, TransientError
from discovery.model.bounds import checked_offset
from discovery.source import OffsetStore

_LOCK_TIMEOUT = 2

_Entries = dict[Partition, tuple[Commit, Mark | None]]


class FileStore(OffsetStore):
    """Each commit is stored with `mark_of` its partition, which `restore` is given on a read."""

    def __init__(
        self,
        path: Path,
        mark_of: Callable[[Partition], Mark | None],
        restore: Callable[[Partition, Mark], None],
    ) -> None:
        self._path = path
        self._mark_of, self._restore = mark_of, restore

    def read(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        commits = self.read_all()
        return {partition: commits.get(partition) for partition in partitions}

    def read_all(self) -> dict[Partition, Commit]:
        entries = self._load()
        for partition, (_, mark) in entries.items():
            if mark:
                self._restore(partition, mark)
        return {partition: commit for partition, (commit, _) in entries.items()}

    def write(
        self, commits: Mapping[Partition, Commit], outputs: Sequence[Output] = ()
    ) -> dict[Partition, str]:
        news = {p: (commit, self._mark_of(p)) for p, commit in commits.items()}
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # The other shards write their partitions to the same file.
            with filelock.FileLock(self._path.with_suffix(".lock"), timeout=_LOCK_TIMEOUT):
                self._save(self._load() | news)
        except filelock.Timeout as error:
            raise TransientError(f"another worker holds {error.lock_file!r}") from None
        except OSError as error:
            raise CommitError(
                f"cannot write {str(self._path)!r}: {error.strerror}; "
                "commits_path (-X commits.path) can name another folder"
            ) from None
        return {}

    def _load(self) -> _Entries:
        try:
            return {
                (partition := Partition(entry["topic"], entry["partition"])): (
                    Commit(checked_offset(partition, entry["offset"]), str(entry["metadata"])),
                    entry["mark"] and Mark(**entry["mark"]),
                )
                for entry in json.loads(self._path.read_bytes())["commits"]
            }
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise SourceError(f"cannot read {str(self._path)!r}: {error.strerror}") from None
        except (ValueError, TypeError, KeyError) as error:
            raise SourceError(
                f"{str(self._path)!r} is damaged ({error!r}): "
                "restore it, or delete it to read everything again"
            ) from None

    def _save(self, entries: _Entries) -> None:
        commits = [
            {"topic": p.topic, "partition": p.id, **asdict(commit), "mark": mark and asdict(mark)}
            for p, (commit, mark) in entries.items()
        ]
        draft = self._path.with_suffix(".new")
        with draft.open("w", encoding="utf-8") as file:
            file.write(json.dumps({"version": 1, "commits": commits}))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
