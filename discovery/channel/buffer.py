"""The prefetched records of one partition, as a value that never changes."""

import sys
from bisect import bisect_left
from collections.abc import Iterable
from typing import Generic, NamedTuple

from discovery.model.record import R

NO_END = sys.maxsize

_SMALL_CHUNK = 256  # Smaller ones are joined, or a trickle would make the list of chunks long.


class Size(NamedTuple):
    records: int
    bytes: int


NOTHING, ONE_RECORD = Size(0, 0), Size(1, 0)


def total(sizes: Iterable[Size]) -> Size:
    return Size(*map(sum, zip(NOTHING, *sizes, strict=True)))


class Chunk(NamedTuple, Generic[R]):
    """Consecutive records; never none."""

    records: list[R]
    next_offset: int
    bytes: int

    @property
    def size(self) -> Size:
        return Size(len(self.records), self.bytes)

    def index_of(self, offset: int) -> int:
        """Of the first record at or after `offset`."""
        records = self.records
        guess = offset - records[0].offset()
        if guess <= 0 or offset >= self.next_offset:
            return 0 if guess <= 0 else len(records)
        if guess < len(records) and records[guess].offset() == offset:
            return int(guess)
        return bisect_left(records, offset, key=lambda record: record.offset())

    def part(self, start: int, stop: int) -> "Chunk[R]":
        """The records between two indexes, with their share of the bytes."""
        records, next_offset, size = self
        count = len(records)
        if stop < count:
            next_offset = records[stop].offset()
        return Chunk(records[start:stop], next_offset, size * stop // count - size * start // count)

    def joined(self, later: "Chunk[R]") -> "Chunk[R]":
        return Chunk(self.records + later.records, later.next_offset, self.bytes + later.bytes)


class Buffer(NamedTuple, Generic[R]):
    """Every record that the log has from offset `start` up to `end`.

    It is a cache of the log: which offsets are handed out next does not depend on it. So the fetch
    thread can drop records, to fetch them again, while another thread reads an older buffer.
    """

    start: int
    end: int
    chunks: tuple[Chunk[R], ...] = ()
    fetches: int = 0
    """How many fetches have moved its end."""

    @property
    def size(self) -> Size:
        chunks = self.chunks
        return Size(sum([len(c.records) for c in chunks]), sum([c.bytes for c in chunks]))

    def extended(self, records: list[R], next_offset: int, size: int) -> "Buffer[R]":
        chunks = self.chunks
        if records:
            chunk = Chunk(records, next_offset, size)
            if chunks and len(chunks[-1].records) + len(records) <= _SMALL_CHUNK:
                chunks, chunk = chunks[:-1], chunks[-1].joined(chunk)
            chunks += (chunk,)
        return Buffer(self.start, next_offset, chunks, self.fetches + 1)

    def starting_at(self, start: int) -> "Buffer[R]":
        """Without the earlier records. It is empty if it does not reach back, or on, to `start`."""
        if not self.start <= start <= self.end:
            return Buffer(start, start, (), self.fetches)
        return self if start == self.start else self.between(start, self.end)

    def emptied(self) -> "Buffer[R]":
        return Buffer(self.start, self.skip_gap(self.start), (), self.fetches)

    def between(self, start: int, end: int) -> "Buffer[R]":
        """Without the records outside these offsets, which must lie within its own."""
        chunks = []
        for chunk in self.chunks:
            first, last = chunk.index_of(start), chunk.index_of(end)
            if first < last:
                chunks.append(
                    chunk if last - first == len(chunk.records) else chunk.part(first, last)
                )
        return Buffer(start, end, tuple(chunks), self.fetches)

    def read(self, start: int, stop: int, limit: Size) -> Chunk[R] | None:
        """The first records from `start` and before `stop`: within `limit`, but one at least."""
        if start < self.start:
            return None
        found: Chunk[R] | None = None
        records, size = limit
        for chunk in self.chunks:
            if chunk.next_offset <= start:
                continue
            count = len(chunk.records)
            room = min(records, size * count // (chunk.bytes or 1)) or not found
            first = chunk.index_of(start)
            last = min(first + room, count if stop == NO_END else chunk.index_of(stop))
            if first < last:
                part = chunk.part(first, last)
                found = found.joined(part) if found else part
                records, size = records - (last - first), max(0, size - part.bytes)
            if last < count:
                break
        return found

    def skip_gap(self, offset: int) -> int:
        """The first offset from `offset` on that may have a record."""
        if not self.start <= offset < self.end:
            return offset
        first = self.read(offset, NO_END, ONE_RECORD)
        return first.records[0].offset() if first else self.end
