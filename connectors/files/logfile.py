"""One open file of lines. Offsets are byte positions."""

import codecs
import hashlib
import os
from dataclasses import dataclass
from typing import BinaryIO

from discovery import Partition, PlainRecord, SourceError, TransientError

_HEAD = 1024
_MARKED = 4096
_CHUNK = 2**18
_WIDE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


class Line(PlainRecord):
    """A line without its ending. Its offset is the position of its first byte."""

    __slots__ = ("next_offset",)

    def __init__(self, partition: Partition, offset: int, raw: bytes) -> None:
        value = raw if offset else raw.removeprefix(codecs.BOM_UTF8)
        super().__init__(partition, offset, value.removesuffix(b"\r"))
        self.next_offset = offset + len(raw) + 1


@dataclass(frozen=True, slots=True)
class Mark:
    """What a file held just before `offset`. Appending never changes that."""

    file_id: str | None
    offset: int
    digest: str


class LogFile:
    def __init__(self, file: BinaryIO, max_line_bytes: int) -> None:
        self._file = file
        self._longest = max_line_bytes
        self.name = repr(str(file.name))
        self.stat = os.fstat(file.fileno())

    def identify(self) -> str | None:
        """An id that lasts while the file only grows; None until it has a first line.

        An inode alone will not do: it outlives a truncation, and is reused after a deletion.
        """
        head = self._read(0, _HEAD)
        if head.startswith(_WIDE_BOMS):
            raise TransientError(f"{self.name} is in UTF-16 or UTF-32: save it as UTF-8")
        first, newline, _ = head.partition(b"\n")
        return f"{self.stat.st_ino}-{_digest(first)}" if newline or len(head) == _HEAD else None

    def mark(self, file_id: str | None, offset: int) -> Mark:
        start = max(0, offset - _MARKED)
        return Mark(file_id, offset, _digest(self._read(start, offset - start)))

    def bears(self, mark: Mark) -> bool:
        return self.mark(mark.file_id, mark.offset) == mark

    def starts_line(self, offset: int) -> bool:
        return offset == 0 or (offset <= self.stat.st_size and self._read(offset - 1, 1) == b"\n")

    def end(self) -> int:
        """The position after the last complete line."""
        size = stop = self.stat.st_size
        while stop:
            if size - stop > self._longest:
                raise self._too_long("its last line")
            start = max(0, stop - _CHUNK)
            if (found := self._read(start, stop - start).rfind(b"\n")) >= 0:
                return start + found + 1
            stop = start
        return 0

    def lines(self, partition: Partition, offset: int, limit: int) -> list[Line]:
        """Up to `limit` complete lines from `offset` on."""
        # Never more than the longest line, so that only the first can be too long.
        data = self._read(offset, min(_CHUNK, self._longest + 1))
        if b"\n" not in data:
            data = self._read_line(offset)
        lines = []
        for raw in data.split(b"\n", limit)[:-1]:
            lines.append(line := Line(partition, offset, raw))
            offset = line.next_offset
        return lines

    def _read_line(self, offset: int) -> bytes:
        pieces: list[bytes] = []
        size = 0
        while piece := self._read(offset + size, _CHUNK):
            piece, newline, _ = piece.partition(b"\n")
            pieces += (piece, newline)
            size += len(piece)
            if size > self._longest:
                raise self._too_long(f"the line at byte {offset}")
            if newline:
                return b"".join(pieces)
        return b""

    def _read(self, offset: int, count: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(count)

    def _too_long(self, what: str) -> SourceError:
        return SourceError(
            f"{self.name}: {what} is longer than {self._longest} bytes: "
            "end lines with LF or CRLF, or raise max_line_bytes (-X max.line.bytes)"
        )


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
