"""A topic's folder, whose files may be renamed while it is being listed."""

import os
import re
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from connectors.files.logfile import ARCHIVE_ENDINGS, Archive, LogFile

TICK = 0.05
"""File times are coarse: two changes within this many seconds may get the same one."""

_TRIES = 20
_ID = "(?P<id>0|[1-9][0-9]{0,8})"
_LABEL = "[._-](?P<label>[0-9][0-9._:TZ-]*?)"
_COMPRESSED = f"(?P<packed>{'|'.join(map(re.escape, ARCHIVE_ENDINGS))})?"
_LONGEST_NUMBER = 5  # A longer one is a date.

Version = tuple[int, int, int]


def version_of(stat: os.stat_result) -> Version:
    """Changes with a file's content, but not with its name."""
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def lasting_version_of(stat: os.stat_result) -> Version | None:
    """None while a further change could go unnoticed."""
    return None if abs(time.time() - stat.st_mtime) < TICK else version_of(stat)


class FolderChangingError(Exception):
    """Files are renamed faster than they can be looked at."""


class Name(NamedTuple):
    """A file's name, taken apart. A rotated file has a label: the 1 of `0.log.1`, or a date."""

    text: str = ""
    is_live: bool = False
    label: str = ""
    is_compressed: bool = False

    @property
    def number(self) -> int | None:
        is_number = self.label.isdecimal() and len(self.label) <= _LONGEST_NUMBER
        return int(self.label) if is_number else None


class Entry(NamedTuple):
    name: Name
    stat: os.stat_result


@dataclass(frozen=True, eq=False)
class Listing:
    version: Version | None = None
    partitions: dict[int, dict[Name, int]] = field(default_factory=dict)
    """The names of each partition's files, with their inodes."""
    others: dict[int, Name] = field(default_factory=dict)
    """The remaining files, by inode."""


class Directory:
    """Owns the last listing. Any thread may use it, since a listing is only replaced whole."""

    def __init__(self, path: Path, suffix: str, max_line_bytes: int) -> None:
        self.path, self.suffix, self.max_line_bytes = path, suffix, max_line_bytes
        ending = re.escape(suffix)
        self._rotated = (
            re.compile(f"{_ID}{ending}{_LABEL}{_COMPRESSED}"),
            re.compile(f"{_ID}{_LABEL}{ending}{_COMPRESSED}"),
        )
        self._live_or_copy = re.compile(f"{_ID}{ending}(?P<rest>[._~-].*)?")
        self._listing = Listing()
        self._names: dict[str, tuple[int | None, Name]] = {}

    def live_path(self, id: int) -> Path:
        return self.path / f"{id}{self.suffix}"

    def listing(self) -> Listing:
        """The same object for as long as no file comes, goes or is renamed."""
        version = lasting_version_of(self.path.stat())
        if version and (listing := self._listing).version == version:
            return listing
        with os.scandir(self.path) as entries:
            inodes = {e.name: e.inode() for e in entries if e.name[0] != "." and e.is_file()}
        self._names = names = {text: self._names.get(text) or self._parse(text) for text in inodes}
        listing = Listing(version)
        for text, (id, name) in names.items():
            if id is None:
                listing.others[inodes[text]] = name
            else:
                listing.partitions.setdefault(id, {})[name] = inodes[text]
        self._listing = listing
        return listing

    def entries(self, id: int, known: Collection[int]) -> dict[int, Entry]:
        """A partition's files by inode, with any of the `known` that now has a foreign name.

        One listing can miss a file that is being renamed, so there are at least two.
        """
        found: dict[int, Entry] = {}
        before = None
        for _ in range(_TRIES):
            names = self._names_of(id, known)
            if names == before:
                return found
            is_complete = before is not None and found.keys() >= set(names.values())
            # The live name comes last, so that it stands for a file that has links.
            for name, inode in sorted(names.items(), key=lambda item: item[0].is_live):
                if inode in found:
                    found[inode] = Entry(name, found[inode].stat)
                else:
                    with suppress(FileNotFoundError):
                        stat = (self.path / name.text).stat()
                        found[stat.st_ino] = Entry(name, stat)
            if is_complete:
                return found
            before = names
        raise FolderChangingError

    def open(self, id: int, inode: int, name: Name) -> LogFile:
        """Open the file that was last seen as `name`."""
        for _ in range(_TRIES):
            with suppress(FileNotFoundError):
                kind = Archive if name.is_compressed else LogFile
                file = kind(self.path / name.text, self.max_line_bytes)
                if file.stat().st_ino == inode:
                    return file
                file.close()
            names = [each for each, its in self._names_of(id, [inode]).items() if its == inode]
            if not names:
                break
            name = names[0]
        raise FolderChangingError

    def _names_of(self, id: int, known: Collection[int]) -> dict[Name, int]:
        listing = self.listing()
        foreign = {listing.others[inode]: inode for inode in known if inode in listing.others}
        return listing.partitions.get(id, {}) | foreign

    def _parse(self, text: str) -> tuple[int | None, Name]:
        for pattern in self._rotated:
            if match := pattern.fullmatch(text):
                return int(match["id"]), Name(text, False, match["label"], bool(match["packed"]))
        if match := self._live_or_copy.fullmatch(text):
            return int(match["id"]), Name(text, is_live=not match["rest"])
        return None, Name(text)
