"""One open file of lines, plain or compressed. Positions count the bytes of its content."""

import bz2
import codecs
import errno
import gzip
import hashlib
import lzma
import os
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO, NamedTuple

from discovery import Partition, PlainRecord, SourceError, TransientError

_OPENERS: dict[str, Callable[[BinaryIO], BufferedIOBase]] = {
    ".gz": lambda file: gzip.GzipFile(fileobj=file),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
ARCHIVE_ENDINGS = (*_OPENERS, ".zst", ".lz4", ".lzo", ".zip", ".Z")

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


class Mark(NamedTuple):
    """What a file held just before `position`. Appending never changes that."""

    position: int = 0
    digest: str = ""
    """Without one, it is only known that a line starts there."""


def spare_descriptors() -> int:
    """How many more files this process may keep open between reads."""
    return _MOST_OPEN - len(_open_files)


class LogFile:
    """Owns a descriptor. It is used only under the lock of its partition's log."""

    def __init__(self, path: Path, max_line_bytes: int) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._path, self._longest = path, max_line_bytes
        _open_files.add(self)

    def close(self) -> None:
        _open_files.discard(self)
        self._close()

    def stat(self) -> os.stat_result:
        return os.fstat(self._descriptor)

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def head(self) -> str | None:
        """A digest of the first line, or None until there is one.

        An inode alone is no identity: it outlives a truncation, and is reused after a deletion.
        """
        first, newline, _ = self._read(0, _HEAD).partition(b"\n")
        return _digest(first) if newline or len(first) == _HEAD else None

    def require_utf8(self) -> None:
        if self._read(0, 4).startswith(_WIDE_BOMS):
            raise TransientError(f"{str(self._path)!r} is in UTF-16 or UTF-32: save it as UTF-8")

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

    def has_mark(self, mark: Mark) -> bool:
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
                raise too_long(self._path, f"the line at byte {start}", self._longest)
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


class ArchiveError(Exception):
    """It is damaged, still being written, or in a format that cannot be read."""


class Archive(LogFile):
    """A compressed file. It is unpacked into a temporary one once its size or lines are needed.

    Until then, the few reads that recognise it decompress as they go.
    """

    def __init__(self, path: Path, max_line_bytes: int) -> None:
        super().__init__(path, max_line_bytes)
        self._stat, self._is_unpacked = super().stat(), False

    def stat(self) -> os.stat_result:
        return self._stat

    def size(self) -> int:
        self._unpack()
        return super().size()

    def lines(self, start: int, stop: int, limit: int) -> list[bytes]:
        self._unpack()
        return super().lines(start, stop, limit)

    def _read(self, position: int, count: int) -> bytes:
        if self._is_unpacked:
            return super()._read(position, count)
        with self._content() as content:
            content.seek(position)
            return content.read(count)

    def _unpack(self) -> None:
        if not self._is_unpacked:
            with tempfile.TemporaryFile() as copy:
                with self._content() as content:
                    shutil.copyfileobj(content, copy)
                copy.flush()  # A full disk must show before the archive's descriptor is replaced.
                os.dup2(copy.fileno(), self._descriptor, inheritable=False)
            self._is_unpacked = True

    @contextmanager
    def _content(self) -> Iterator[BufferedIOBase]:
        if not (opener := _OPENERS.get(self._path.suffix)):
            raise ArchiveError(f"{self._path.name!r} is not compressed with gzip, bzip2 or xz")
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        try:
            with open(self._descriptor, "rb", closefd=False) as file, opener(file) as content:
                yield content
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            if isinstance(error, OSError) and error.errno:  # Such as a full disk.
                raise
            raise ArchiveError(f"{self._path.name!r} is damaged ({error})") from None


def too_long(path: Path, what: str, longest: int) -> SourceError:
    return SourceError(
        f"{str(path)!r}: {what} is longer than {longest} bytes: "
        "end lines with LF or CRLF, or raise max_line_bytes (-X max.line.bytes)"
    )


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
