"""One open file of lines. Positions count its bytes."""

import codecs
import errno
import hashlib
import os
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from connectors.files import archive
from discovery import Partition, PlainRecord, SourceError, TransientError

_HEAD = 1024
_MARKED = 4096
_CHUNK = 2**18
_WIDE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)

# Most descriptors are left to the application. Windows cannot rename a file that is open.
_MOST_OPEN = os.sysconf("SC_OPEN_MAX") // 4 if os.name == "posix" else 0
_open_files = weakref.WeakSet["LogFile"]()


class Line(PlainRecord):
    """A line without its ending. Its offset is the position of its first byte."""

    __slots__ = ("next_offset",)

    def __init__(self, partition: Partition, offset: int, raw: bytes) -> None:
        super().__init__(partition, offset, raw.removesuffix(b"\r"))
        self.next_offset = offset + len(raw) + 1


@dataclass(frozen=True, slots=True)
class Mark:
    """What a file held just before `position`. Appending never changes that."""

    position: int = 0
    digest: str = ""
    """Without one, it is only known that a line starts there."""


def spare_descriptors() -> int:
    """How many more files this process may keep open between reads."""
    return _MOST_OPEN - len(_open_files)


class LogFile:
    def __init__(self, path: Path, max_line_bytes: int, *, is_archive: bool = False) -> None:
        self._archive: os.stat_result | None = None
        if is_archive:
            self._descriptor, self._archive = archive.unpack(path)
        else:
            self._descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._longest = max_line_bytes
        self.name = repr(str(path))
        _open_files.add(self)

    def close(self) -> None:
        _open_files.discard(self)
        self._close()

    def stat(self) -> os.stat_result:
        return self._archive or os.fstat(self._descriptor)

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def head(self) -> str | None:
        """A digest of the first line, or None until there is one.

        An inode alone is no identity: it outlives a truncation, and is reused after a deletion.
        """
        head = self._read(0, _HEAD)
        if head.startswith(_WIDE_BOMS):
            raise TransientError(f"{self.name} is in UTF-16 or UTF-32: save it as UTF-8")
        return _first_line_digest(head)

    @cached_property
    def hole(self) -> int:
        """How many NUL bytes come first, as left by a writer whose file was truncated under it."""
        position = 0
        while (data := self._read(position, _CHUNK if position else 1)) and not data.strip(b"\0"):
            position = self._next_data(position + len(data))
        return position + len(data) - len(data.lstrip(b"\0"))

    def mark(self, position: int) -> Mark:
        start = max(0, position - _MARKED)
        return Mark(position, _digest(self._read(start, position - start)))

    def bears(self, mark: Mark) -> bool:
        return self.mark(mark.position) == mark if mark.digest else self.starts_line(mark.position)

    def starts_line(self, position: int) -> bool:
        return position in (0, self.hole) or self._read(position - 1, 1) == b"\n"

    def last_line_end(self, start: int, stop: int) -> int | None:
        """The position after the last line ending between `start` and `stop`."""
        step = _MARKED
        while stop > start:
            begin = max(start, stop - step)
            if (found := self._read(begin, stop - begin).rfind(b"\n")) >= 0:
                return begin + found + 1
            stop, step = begin, _CHUNK
        return None

    def lines(self, start: int, stop: int, limit: int) -> list[bytes]:
        """Up to `limit` lines between two positions. One that has no ending comes alone."""
        # Never more than the longest line, so that only the first can be too long.
        data = self._read(start, min(_CHUNK, self._longest + 1, stop - start))
        return data.split(b"\n", limit)[:-1] or [self._long_line(start, stop)]

    def _long_line(self, start: int, stop: int) -> bytes:
        line = bytearray()
        while data := self._read(start + len(line), min(_CHUNK, stop - start - len(line))):
            piece, newline, _ = data.partition(b"\n")
            line += piece
            if len(line) > self._longest:
                raise too_long(self.name, f"the line at byte {start}", self._longest)
            if newline:
                break
        return bytes(line)

    def _next_data(self, position: int) -> int:
        """Jump over a sparse stretch, where the file system can."""
        if not hasattr(os, "SEEK_DATA"):
            return position
        size = self.size()
        try:
            return os.lseek(self._descriptor, position, os.SEEK_DATA)
        except OSError as error:
            return max(position, size) if error.errno == errno.ENXIO else position

    def _read(self, position: int, count: int) -> bytes:
        os.lseek(self._descriptor, position, os.SEEK_SET)
        return os.read(self._descriptor, count)


def too_long(name: str, what: str, longest: int) -> SourceError:
    return SourceError(
        f"{name}: {what} is longer than {longest} bytes: "
        "end lines with LF or CRLF, or raise max_line_bytes (-X max.line.bytes)"
    )


def head_of_archive(path: Path) -> str | None:
    """What `LogFile.head` would give, without unpacking the rest."""
    return _first_line_digest(archive.first_bytes(path, _HEAD))


def _first_line_digest(head: bytes) -> str | None:
    first, newline, _ = head.partition(b"\n")
    return _digest(first) if newline or len(head) == _HEAD else None


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
