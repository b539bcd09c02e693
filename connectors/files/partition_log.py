"""A partition's files as one log, whose offsets run on from each file to the next."""

import codecs
import logging
import math
import threading
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from connectors.files.directory import Directory, FolderChangingError
from connectors.files.logfile import ArchiveError, Line, spare_descriptors, too_long
from connectors.files.rotation import Rotation
from connectors.files.segment import Segment
from discovery import Commit, Partition, TransientError

log = logging.getLogger("discovery")

_QUIET = 1.0  # A rotated file that has not grown for this long gives way to the next one.
_QUIET_IN_A_LINE = 2.0
_LONGEST_WAIT = 10.0
_MOST_WAITING = 8  # With more files behind it, a rotated file has long lost its writer.
_LINGER = 30.0  # A pause fetches lines again, so the last few files that were read stay open.
_MOST_LINGERING = 4


@dataclass(slots=True)
class _Extent:
    """The bytes `start` to `stop` of a segment, which have the offsets from `offset` on."""

    offset: int
    segment: Segment
    start: int
    stop: int

    @property
    def stop_offset(self) -> int:
        return self.offset + self.stop - self.start

    @property
    def end(self) -> int:
        """The offset at which its readable lines end."""
        stop = min(self.stop, self.segment.mark.position) if self.segment.is_readable else 0
        return self.offset + max(0, stop - self.start)


class PartitionLog:
    """Gives offsets to lines in the order of their files.

    A commit is thus one number, however many files are unfinished. An offset that no extent holds
    belongs to a lost line. Lines that reach a rotated file late get an extent of their own.

    The fetch and lookup threads take turns under its lock, which is held for as long as unpacking
    an archive takes. So the control thread commits from a snapshot, without the lock.
    """

    def __init__(self, directory: Directory, id: int, since: int | None) -> None:
        self.topic_id: str | None = None
        self.revision = 0
        """Rises whenever offsets are given out that the live file alone would not explain."""
        self._rotation = Rotation(directory, id, since, self._unread)
        self._topic, self._id, self._longest = directory.path.name, id, directory.max_line_bytes
        self._name = repr(str(self._rotation.live_path))
        self._lock = threading.Lock()
        self._extents: list[_Extent] = []
        self._end = 0
        self._commit: Commit | None = None
        self._position: int | None = None  # What the reader last asked for.
        self._line_start: int | None = None  # The offset after the last line read.
        self._lost_at = 0
        self._is_used = False  # Whether this worker does more than list the partition.
        self._is_deleted = self._keeps_open = self._is_closed = self._has_warned = False
        self._awaited: list[Segment] | None = None
        self._restored: object = None
        self._encoded: object = None
        self._snapshot = self._encode()

    def describe(self, *, keep_open: bool) -> str | None:
        """The partition's `topic_id`, or None if it has no lines or no files."""
        with self._refreshed(thorough=True):
            self._keeps_open |= keep_open
            if not self.topic_id:
                self._check_unended_line()
            return self.topic_id if self._rotation.has_files else None

    def offset_range(self, partition: Partition) -> range:
        with self._refreshed(partition):
            if rewritten := self._rewritten():
                return range(rewritten.size)
            if self._position is None and not self._has_taken_first_files():
                raise TransientError(f"{self._name} is being rotated")
            self._check_unended_line()
            ahead = (e.offset for e in self._extents if e.end > max(e.offset, self._lost_at))
            return range(next(ahead, self._end), self._end)

    def holds(self, partition: Partition, offset: int) -> bool:
        with self._refreshed(partition):
            self._position = offset
            if rewritten := self._rewritten():
                if offset:
                    return False
                self._start_over(rewritten)
                self._position = 0
                self._extend()
            if extent := self._extent_at(offset):
                if offset in (extent.offset, self._line_start):
                    return True
                with self._rotation.opened(extent.segment) as file:
                    return file.starts_line(extent.start + offset - extent.offset)
            if offset < self._end:
                self._lost_at = offset
            elif offset > self._end and (self._rotation.is_under_way or self._waiting()):
                raise TransientError(f"{self._name} is being rotated")
            return offset == self._end

    def read(self, partition: Partition, offset: int, limit: int) -> list[Line]:
        with self._refreshed(partition):
            if extent := self._extent_at(offset):
                if lines := self._lines(partition, extent, offset, limit):
                    self._line_start = lines[-1].next_offset
                return lines
            if not self._rotation.has_live_file and not self._waiting():
                raise TransientError(f"cannot read {self._name}: there is no such file")
            self._check_unended_line()
            return []

    def encode(self) -> dict[str, Any]:
        """What explains every offset that has been given out."""
        self._encoded = fields = self._snapshot
        return fields

    def restore(self, fields: dict[str, Any], *, was_copied: bool) -> None:
        """Take over another worker's offsets, unless this one is reading already."""
        is_news, self._restored = fields not in (self._restored, self._encoded), fields
        if not is_news or self._position is not None:
            return
        with self._lock:
            if self._position is None:  # The reader may have begun meanwhile.
                self._rotation.restore(fields, was_copied=was_copied)
                segments = self._rotation.segments
                self.topic_id, self._end = fields["topic_id"], int(fields["end"])
                self._extents = [_Extent(o, segments[i], a, b) for o, i, a, b in fields["extents"]]
                self._awaited, self._snapshot = None, self._encode()

    def note_commit(self, commit: Commit) -> None:
        self._commit = commit

    def note_deleted(self) -> None:
        """The topic's folder is gone, so unless its files come back, the next ones are new."""
        with self._lock:
            self._is_deleted = True
            self._rotation.close()

    def close(self) -> None:
        """From now on, no file is kept open."""
        with self._lock:
            self._is_closed = True
            self._rotation.close()

    @contextmanager
    def _refreshed(
        self, wanted: Partition | None = None, *, thorough: bool = False
    ) -> Iterator[None]:
        with self._lock:
            if wanted:
                self._is_used = self._keeps_open = True
            try:
                self._rotation.look(thorough=thorough)
                with suppress(FolderChangingError):  # The next look goes on from there.
                    self._extend()
                if wanted and wanted.topic_id != self.topic_id:
                    raise TransientError(f"{self._name} was emptied or replaced")
                yield
                self._keep_needed_files_open()
            except (FolderChangingError, ArchiveError):
                self._rotation.look_again()
                raise TransientError(f"{self._name} is being rotated") from None
            except OSError as error:
                name = repr(str(error.filename)) if error.filename else self._name
                raise TransientError(f"cannot read {name}: {error.strerror}") from error
            finally:
                self._snapshot = self._encode()
                if self._is_closed:
                    self._rotation.close()

    def _encode(self) -> dict[str, Any]:
        index = {segment: i for i, segment in enumerate(self._rotation.segments)}
        extents = [[e.offset, index[e.segment], e.start, e.stop] for e in self._extents]
        fields = {"topic_id": self.topic_id, "end": self._end, "extents": extents}
        return fields | self._rotation.encode()

    def _committed(self) -> int | None:
        partition = Partition(self._topic, self._id, topic_id=self.topic_id)
        return commit.offset_for(partition, None) if (commit := self._commit) else None

    def _extend(self) -> None:
        """Give offsets to the lines that have none, as far as their order is settled."""
        segments = list(self._rotation.segments)
        for index, segment in enumerate(segments):
            if not segment.taken and not self._begin(segment):
                return
            is_done = segment is segments[-1] or self._finish(segment, segments[index + 1 :])
            if segment.taken < segment.size:
                self._take(segment)
            if not is_done:
                return
        if segments and segments[-1].place != "gone":
            self._is_deleted = False

    def _begin(self, segment: Segment) -> bool:
        """Whether the segment's turn has come. One that replaced a file starts a new log."""
        if self.topic_id is None or (self._is_deleted and segment.origin != "rotation"):
            self._start_over(segment, renamed=True)
        elif segment.origin == "rewrite":
            if self._rewritten():
                return False
            self._end += 1  # Nothing tells what it held when it was cut back.
        elif segment.origin == "replacement":
            if self._is_used and self._position != self._end:
                return False
            # A new log's commits would hide that lines of this one are unfinished.
            if (committed := self._committed()) is None or committed >= self._end:
                self._start_over(segment, renamed=True)
            elif self._is_used and time.monotonic() - segment.appeared < _LONGEST_WAIT:
                return False
        segment.origin = "rotation"
        return True

    def _finish(self, segment: Segment, later: list[Segment]) -> bool:
        """Whether reading may go on to the `later` segments."""
        if not segment.is_readable or (later[0].taken and not segment.unended):
            return True
        now = time.monotonic()
        quiet = math.inf if segment.was_truncated else now - max(segment.changed, later[0].appeared)
        if not segment.unended:
            if quiet >= _QUIET or len(later) > _MOST_WAITING:
                return True
        elif quiet >= _QUIET_IN_A_LINE:
            with self._rotation.opened(segment) as file:
                segment.end_last_line(file)
            return True
        return bool(later[0].taken) or now - later[0].appeared >= _LONGEST_WAIT

    def _take(self, segment: Segment) -> None:
        last = self._extents[-1] if self._extents else None
        if last and last.segment is segment and last.stop_offset == self._end:
            last.stop = segment.size
        else:
            self._extents.append(_Extent(self._end, segment, segment.taken, segment.size))
            self.revision += self._end > 0
        self._end += segment.size - segment.taken
        segment.taken, segment.last_needed = segment.size, time.monotonic()

    def _start_over(self, first: Segment, *, renamed: bool = False) -> None:
        segments = self._rotation.segments
        while segments[0] is not first:
            segments.pop(0).close()
        if renamed:
            former, self.topic_id = self.topic_id, f"{first.inode}-{first.head}"
            # Every hole looks the same, and so does a first line that comes again.
            if not first.head or (former and (first.hole or former.startswith(self.topic_id))):
                self.topic_id += f"-{time.time_ns()}"
                self.revision += 1
        first.origin = "rotation"
        self._extents, self._end, self._lost_at = [], 0, 0
        self._position = self._line_start = self._commit = self._awaited = None
        self._is_deleted = False

    def _waiting(self) -> list[Segment]:
        """The segments that have lines, and wait for their turn to be given offsets."""
        segments = self._rotation.segments
        untaken = (s for s in segments if not s.taken and s.origin == "rotation")
        return [s for s in untaken if s.size or (s.unended and s is not segments[-1])]

    def _unread(self) -> set[Segment]:
        """The segments with lines that are still to be read, or that a restart would read again."""
        position = min((o for o in (self._position, self._committed()) if o is not None), default=0)
        untaken = {segment for segment in self._rotation.segments if segment.taken < segment.size}
        return untaken | {e.segment for e in self._extents if e.stop_offset > position}

    def _has_taken_first_files(self) -> bool:
        """A bounded read must reach every line that was there when it first asked for the end."""
        if self._awaited is None:
            if self._rotation.is_under_way:
                return False
            self._awaited = self._waiting()
        self._awaited = [segment for segment in self._awaited if not segment.taken]
        return not self._awaited

    def _rewritten(self) -> Segment | None:
        """The file that was cut back, if nothing else is left of the log."""
        first = next((s for s in self._rotation.segments if s.is_readable or not s.taken), None)
        return first if first and first.origin == "rewrite" else None

    def _extent_at(self, offset: int) -> _Extent | None:
        index = bisect_right(self._extents, offset, key=attrgetter("offset"))
        return extent if index and offset < (extent := self._extents[index - 1]).end else None

    def _lines(self, partition: Partition, extent: _Extent, offset: int, limit: int) -> list[Line]:
        segment, shift = extent.segment, extent.offset - extent.start
        start = max(offset - shift, segment.hole)
        raws = self._raw_lines(segment, start, extent.end - shift, limit)
        lines, offset = [], start + shift
        for raw in raws:
            lines.append(line := Line(partition, offset, raw))
            offset = line.next_offset
        first, next_offset = raws[0], min(lines[0].next_offset, extent.end)
        if offset > extent.end and (rest := self._rest_of_last_line(extent)):
            following, piece = rest
            first += piece
            line_end = following.offset + following.segment.hole + len(piece) + 1
            next_offset = min(line_end, following.end)
        if start == segment.hole:
            first = first.removeprefix(codecs.BOM_UTF8)
        lines[0] = Line(partition, start + shift, first)
        lines[0].next_offset = next_offset
        return lines

    def _rest_of_last_line(self, extent: _Extent) -> tuple[_Extent, bytes] | None:
        """A truncation can come in the middle of a line, which its writer then finishes."""
        if (following := self._extent_at(extent.end)) is None or following.start:
            return None
        hole = following.segment.hole
        if not (hole == extent.stop if hole else extent.segment.was_truncated):
            return None
        [piece] = self._raw_lines(following.segment, hole, following.end - following.offset, 1)
        return following, piece

    def _raw_lines(self, segment: Segment, start: int, stop: int, limit: int) -> list[bytes]:
        with self._rotation.opened(segment) as file:
            raws = file.lines(start, stop, limit)
            if not segment.is_in(file):  # It was truncated, perhaps during the read.
                raise FolderChangingError
        return raws

    def _check_unended_line(self) -> None:
        if (length := self._rotation.unended) > self._longest and self._is_used:
            raise too_long(self._rotation.live_path, "its last line", self._longest)
        if length and not self._has_warned:
            self._has_warned = True
            log.warning("the last line of %s is read only once it ends in LF or CRLF", self._name)

    def _keep_needed_files_open(self) -> None:
        """An open file outlasts its deletion. Forget those that are deleted and closed."""
        segments, now = self._rotation.segments, time.monotonic()
        unread, lingering = self._unread(), 0
        for segment in reversed(segments):
            is_current = segment is segments[-1] and segment.place != "gone"
            if is_needed := is_current or segment in unread:
                segment.last_needed = now
            else:
                lingering += 1
            has_expired = lingering > _MOST_LINGERING or now - segment.last_needed > _LINGER
            if has_expired and not is_needed:
                segment.close()
            elif segment.name.is_compressed or segment.place == "gone":
                continue
            elif not self._keeps_open or spare_descriptors() < 0:
                segment.close()
            elif is_needed and not segment.file and spare_descriptors():
                with suppress(FolderChangingError):  # The next look finds out what became of it.
                    segment.file = self._rotation.open(segment)
        if spent := {s for s in segments[:-1] if not s.is_readable and s.taken >= s.size}:
            segments[:] = [segment for segment in segments if segment not in spent]
            self._extents = [extent for extent in self._extents if extent.segment not in spent]
