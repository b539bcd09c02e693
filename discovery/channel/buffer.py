"""The prefetched records of one partition, as a value that never changes."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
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


@dataclass(slots=True)
class Chunk(Generic[R]):
    """Consecutive records, one at least. It is never changed."""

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
        records, next_offset, size = self.records, self.next_offset, self.bytes
        if stop - start == (count := len(records)):
            return self
        if stop < count:
            next_offset = records[stop].offset()
        return Chunk(records[start:stop], next_offset, size * stop // count - size * start // count)

    def joined(self, later: "Chunk[R]") -> "Chunk[R]":
        return Chunk(self.records + later.records, later.next_offset, self.bytes + later.bytes)


@dataclass(slots=True)
class Buffer(Generic[R]):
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
        if not (chunks := self.chunks):
            return NOTHING
        first, passed = chunks[0], chunks[0].index_of(self.start)
        return Size(
            sum([len(chunk.records) for chunk in chunks]) - passed,
            sum([chunk.bytes for chunk in chunks]) - first.bytes * passed // len(first.records),
        )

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
        if start == self.start:
            return self
        chunks = self.chunks[bisect_right(self.chunks, start, key=attrgetter("next_offset")) :]
        # Copying a list touches every record, so a chunk is cut only once most of it has passed.
        if chunks and 2 * (passed := chunks[0].index_of(start)) > (count := len(chunks[0].records)):
            chunks = (chunks[0].part(passed, count), *chunks[1:]) if passed < count else chunks[1:]
        return Buffer(start, self.end, chunks, self.fetches)

    def emptied(self) -> "Buffer[R]":
        return Buffer(self.start, self.skip_gap(self.start), (), self.fetches)

    def ending_at(self, end: int) -> "Buffer[R]":
        """Without the later records."""
        stops = ((chunk, chunk.index_of(end)) for chunk in self.chunks)
        chunks = tuple(chunk.part(0, stop) for chunk, stop in stops if stop)
        return Buffer(self.start, end, chunks, self.fetches)

    def read(self, start: int, stop: int, limit: Size) -> Chunk[R] | None:
        """The first records from `start` and before `stop`: within `limit`, but one at least."""
        if start < self.start:
            return None
        records, size = limit
        if start == self.start and stop == NO_END and len(self.chunks) == 1:  # The usual case.
            whole = self.chunks[0]
            if len(whole.records) <= records and whole.bytes <= size and not whole.index_of(start):
                return whole
        found: Chunk[R] | None = None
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
