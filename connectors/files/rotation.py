"""Following a partition's files through renames, copies and deletions."""

import logging
import os
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from connectors.files.directory import (
    Directory,
    Entry,
    FolderChangingError,
    Version,
    lasting_version_of,
    version_of,
)
from connectors.files.logfile import ArchiveError, LogFile, spare_descriptors
from connectors.files.segment import Segment

log = logging.getLogger("discovery")

_ROTATION_SECONDS = 1.0  # What looks wrong for less than this may be a rotation that is half done.
_COPY_NANOSECONDS = 5 * 10**9  # A writer may go on for this long between a copy and the truncation.
_DATE = re.compile(r"20\d\d-?[01]\d-?[0-3]\d")


class Rotation:
    """Owns `segments`, in the order in which they were written, under the partition log's lock.

    A rotated file is new if it was written after `since`, and has not been passed over.
    """

    def __init__(
        self, directory: Directory, id: int, since: int | None, unread: Callable[[], set[Segment]]
    ) -> None:
        self.segments: list[Segment] = []
        self.is_under_way = False
        """Whether the last look came in the middle of a rotation, and so settled nothing."""
        self.has_files = self.has_live_file = False
        self._unended = 0  # In a live file that is no segment yet.
        self.live_path = directory.live_path(id)
        self._directory, self._id = directory, id
        self._unread = unread
        self._since = since or 0
        self._passed: set[Version] | None = None if since is None else set()
        self._was_copied = False
        self._scanned: object = None

    @property
    def unended(self) -> int:
        """The length of the newest line, if it is still waiting for its ending."""
        return self._unended or sum(s.unended for s in self.segments[-1:] if s.is_readable)

    def encode(self) -> dict[str, Any]:
        return {
            "segments": [segment.encode() for segment in self.segments],
            "since": self._since,
            "passed": None if self._passed is None else sorted(map(list, self._passed)),
        }

    def restore(self, fields: dict[str, Any], *, was_copied: bool) -> None:
        """With `was_copied`, the stored inodes and times are those of another folder."""
        self.close()
        self.segments = [Segment.decode(each) for each in fields["segments"]]
        self._since, passed = int(fields["since"]), fields["passed"]
        self._passed = None if passed is None or was_copied else set(map(tuple, passed))
        self._was_copied, self._scanned = was_copied, None

    def close(self) -> None:
        for segment in self.segments:
            segment.close()

    def look(self, *, thorough: bool) -> None:
        """Only a `thorough` look notices changes to rotated files that are not open."""
        try:
            live = self.live_path.stat()
        except FileNotFoundError:
            live = None
        self.has_live_file = live is not None
        try:
            is_intact = all(s.catch_up(s.file) for s in self.segments if s.file)
            if is_intact and not thorough and self._scanned and live and self.segments:
                last = self.segments[-1]
                if (last.place, last.inode) == ("live", live.st_ino) and self._catch_up(last, live):
                    self._since = live.st_mtime_ns
                    return
            version = lasting_version_of(live) if live else ()
            state = (self._directory.listing(), version)
            if thorough or not is_intact or version is None or state != self._scanned:
                self._scanned, self.is_under_way = None, False
                self._scan()
                self._scanned = state
        except FolderChangingError:
            self._scanned, self.is_under_way = None, True

    def look_again(self) -> None:
        """Have the next look take nothing for granted."""
        self._scanned = None
        for segment in self.segments:
            segment.version = None

    def open(self, segment: Segment) -> LogFile:
        return self._directory.open(self._id, segment.inode, segment.name)

    @contextmanager
    def opened(self, segment: Segment) -> Iterator[LogFile]:
        if segment.name.is_compressed:  # Unpacked only once.
            segment.file = segment.file or self.open(segment)
        if segment.file:
            yield segment.file
        else:
            with closing(self.open(segment)) as file:
                yield file

    def _catch_up(self, segment: Segment, stat: os.stat_result) -> bool:
        if segment.version == version_of(stat):
            return True
        with self.opened(segment) as file:
            return segment.catch_up(file)

    def _scan(self) -> None:
        """Changes no segment's place before it is sure that the folder can be understood."""
        entries = self._directory.entries(self._id, [s.inode for s in self.segments])
        self.has_files, self._unended = bool(entries), 0
        found = self._find_segments(entries)
        last = self.segments[-1] if self.segments else None
        current = found.get(last) if last else None
        claimed = {entry.stat.st_ino for entry in found.values()}
        texts = {entry.name.text for entry in entries.values()}
        rest = [
            entry
            for inode, entry in entries.items()
            if inode not in claimed
            # The original is still there while its archive is being written.
            and not (entry.name.is_compressed and Path(entry.name.text).stem in texts)
        ]
        news = [] if current and current.name.is_live else self._new_among(rest, current)
        vanished = [s for s in self.segments if s not in found and s.place != "gone"]
        successors = self._open_successors(news, current, vanished, entries.values())

        for segment in self.segments:
            entry = found.get(segment)
            segment.place = "gone" if not entry else "live" if entry.name.is_live else "rotated"
            segment.may_have_copy = entry is not None
        if last:
            last.was_rotated |= last.place == "rotated" or any(e.name.label for e in news)
        for segment in successors:
            self._append(segment)
        if current and current.name.is_live:
            self._since = current.stat.st_mtime_ns
        adopted = {segment.inode for segment in successors}
        self._passed = {
            version_of(entry.stat)
            for entry in rest
            if entry.name.label
            and entry.stat.st_ino not in adopted
            and entry.stat.st_mtime_ns >= self._since
        }
        self._was_copied = False

    def _find_segments(self, entries: dict[int, Entry]) -> dict[Segment, Entry]:
        found: dict[Segment, Entry] = {}
        free = dict(entries)
        for segment in reversed(self.segments):
            if segment.file and not segment.catch_up(segment.file):
                segment.close()
                segment.was_truncated = True
            if (entry := free.get(segment.inode)) and self._is_at(segment, entry):
                found[segment] = free.pop(segment.inode)
        for segment in self.segments:
            if segment in found or segment.file or not (segment.may_have_copy and segment.head):
                continue
            if self._was_copied or segment is self.segments[-1] or segment in self._unread():
                live = entries.get(segment.inode)
                is_truncated = bool(live and live.name.is_live) and not self._was_copied
                if entry := self._move_to_copy(segment, free.values(), is_truncated):
                    found[segment] = free.pop(segment.inode)
        return found

    def _is_at(self, segment: Segment, entry: Entry) -> bool:
        """Whether the file with the segment's inode still has its lines."""
        if not segment.file and segment.version != version_of(entry.stat):
            try:
                with closing(self._open_entry(entry)) as file:
                    if not segment.catch_up(file):
                        return False
            except ArchiveError:
                return False
        segment.name = entry.name
        return True

    def _move_to_copy(
        self, segment: Segment, entries: Collection[Entry], is_truncated: bool
    ) -> Entry | None:
        candidates = _in_order(entries, None)
        if not self._was_copied:
            since = self._since - _COPY_NANOSECONDS if segment is self.segments[-1] else 0
            rotated = [e for e in candidates if not e.name.is_live and e.stat.st_mtime_ns >= since]
            # One that was passed over may have been seen between the copying and the truncation.
            candidates = [entry for entry in rotated if self._is_new(entry)]
            candidates += [entry for entry in reversed(rotated) if not self._is_new(entry)]
        for may_be_short in (False, True) if is_truncated else (False,):
            for entry in candidates:
                with suppress(ArchiveError):  # It is reported if it turns out to be needed.
                    if self._move_to(segment, entry, may_be_short):
                        # Compressing frees an inode, which the next live file may get.
                        segment.was_truncated |= is_truncated and not entry.name.is_compressed
                        return entry
        return None

    def _move_to(self, segment: Segment, entry: Entry, may_be_short: bool) -> bool:
        file = self._open_entry(entry)
        if file.head() == segment.head:
            # The copy may have been made before the segment got its last lines.
            if may_be_short and file.size() < segment.mark.position and file.hole == segment.hole:
                self._warn_of_uncopied(file.size(), segment.size)
                segment.mark = file.mark(file.last_line_end(file.hole, file.size()) or 0)
                segment.size = max(segment.taken, segment.mark.position)
            if segment.catch_up(file):
                segment.inode, segment.name, segment.file = entry.stat.st_ino, entry.name, file
                return True
        file.close()
        return False

    def _is_new(self, entry: Entry) -> bool:
        is_recent = entry.stat.st_mtime_ns >= self._since
        return is_recent and version_of(entry.stat) not in (self._passed or ())

    def _new_among(self, entries: Collection[Entry], current: Entry | None) -> list[Entry]:
        """The files that were written after the last segment, whose entry is `current`."""
        live = [entry for entry in entries if entry.name.is_live]
        rotated = [entry for entry in entries if entry.name.label]
        if self._passed is None and not self.segments:
            return live  # What was rotated before the first start is not wanted.
        if self._passed is not None or current is None:
            rotated = list(filter(self._is_new, rotated))
        if current is None:
            return _in_order(rotated, None) + live
        ordered = _in_order([*rotated, current], None if self._passed is None else current)
        index = ordered.index(current)
        # A late write makes that file look younger than the files after it.
        late = [e for e in ordered[:index] if self._passed is not None and not e.name.is_compressed]
        return late + ordered[index + 1 :] + live

    def _open_successors(
        self,
        news: list[Entry],
        current: Entry | None,
        vanished: list[Segment],
        entries: Collection[Entry],
    ) -> list[Segment]:
        """The segments for `news`, with a lost one wherever lines may be missing."""
        unclaimed = vanished.copy()
        news = [entry for entry in news if not self._is_archive_of_one(entry, unclaimed)]
        successors: list[Segment] = []
        losses = []
        if vanished and (last := vanished[-1]) is self.segments[-1]:
            # Rotation deletes the oldest files, so nothing tells how many others went with it.
            was_deleted = last in unclaimed and any(entry.name.label for entry in news)
            if was_deleted or (last not in unclaimed and not last.file):
                successors.append(Segment.lost())
                losses.append("a rotated file was deleted, or its archive cannot be read")
            elif not last.file:
                losses.append(f"it was deleted or truncated, and last seen with {last.size} bytes")
        numbers = {entry.name.number for entry in entries}
        uses_copytruncate = any(segment.was_truncated for segment in self.segments[-1:])
        for before, entry in zip([current, *news], news, strict=False):
            if before and _skips_a_number(before, entry, numbers):
                _wait_for_rest_of_rotation(before)
                successors.append(Segment.lost())
                losses.append(f"the file after {before.name.text!r} was deleted")
            try:
                segment = self._segment_of(entry)
            except ArchiveError as error:
                _wait_for_rest_of_rotation(entry)
                segment = Segment.lost()
                losses.append(str(error))
            if not segment:
                continue
            if uses_copytruncate and before and successors and segment.place == "live":
                with self.opened(segment) as file:
                    # It has been copied again, and is yet to be truncated.
                    if successors[-1].mark.position and successors[-1].is_in(file):
                        _wait_for_rest_of_rotation(before)
            successors.append(segment)
        for loss in losses:
            log.warning("lines of %r may be lost: %s", str(self.live_path), loss)
        return successors

    def _is_archive_of_one(self, entry: Entry, vanished: list[Segment]) -> bool:
        """If so, that one is taken out of `vanished`."""
        if not (entry.name.is_compressed and vanished):
            return False
        try:
            with closing(self._open_entry(entry)) as file:
                # The first line is not enough, since it may be a header that every file has.
                original = next((s for s in vanished if s.head and s.is_in(file)), None)
        except ArchiveError:  # Taking it for any earlier segment's could hide a file never read.
            original = vanished[-1] if vanished[-1] is self.segments[-1] else None
        if original:
            vanished.remove(original)
        return original is not None

    def _segment_of(self, entry: Entry) -> Segment | None:
        """None for a file that has nothing to read yet."""
        segment = Segment.of(self._open_entry(entry), entry.name)
        if not entry.name.is_live:
            segment.place, segment.was_rotated = "rotated", True
        is_wanted = segment.size or (segment.unended and not entry.name.is_live)
        if not is_wanted or (spare_descriptors() < 0 and not entry.name.is_compressed):
            segment.close()
        if not is_wanted and entry.name.is_live:
            self._unended = segment.unended
        return segment if is_wanted else None

    def _open_entry(self, entry: Entry) -> LogFile:
        return self._directory.open(self._id, entry.stat.st_ino, entry.name)

    def _append(self, segment: Segment) -> None:
        last = self.segments[-1] if self.segments else None
        self.segments.append(segment)
        if not (last and last.inode and segment.inode):
            return
        if last.place == "gone" and not last.was_rotated:
            identity = attrgetter("inode", "head", "hole")
            segment.origin = "rewrite" if identity(segment) == identity(last) else "replacement"
        if segment.hole > (seen := max(last.length, last.size)):
            self._warn_of_uncopied(seen, segment.hole)

    def _warn_of_uncopied(self, start: int, stop: int) -> None:
        path = str(self.live_path)
        log.warning("%r was truncated, and no copy has its bytes %d to %d", path, start, stop)


def _in_order(entries: Collection[Entry], oldest: Entry | None) -> list[Entry]:
    """Oldest first. Numbers usually fall toward the live file, but some tools count upward."""
    if not entries or any(entry.name.number is None for entry in entries):
        # A date in the name outranks the file's time, which compressing it may have changed.
        is_dated = all(_DATE.match(entry.name.label) for entry in entries)

        def age(entry: Entry) -> tuple[object, ...]:
            name = entry.name
            day = name.label.replace("-", "")[:8] if is_dated else ""
            return name.is_live, day, entry.stat.st_mtime_ns, -(name.number or 0), name.text

        return sorted(entries, key=age)
    rising = sorted(entries, key=lambda entry: entry.name.number or 0)
    plain = [entry for entry in rising if not entry.name.is_compressed] or rising
    if oldest:
        counts_upward = oldest is plain[0] and len(plain) > 1
    else:
        counts_upward = plain[0].stat.st_mtime_ns < plain[-1].stat.st_mtime_ns
    return rising if counts_upward else rising[::-1]


def _skips_a_number(before: Entry, after: Entry, present: Collection[int | None]) -> bool:
    if (first := before.name.number) is None:
        return False
    if after.name.is_live:
        return first > 1 and not any(number in present for number in range(first))
    if (second := after.name.number) is None:
        return False
    return any(n not in present for n in range(min(first, second) + 1, max(first, second)))


def _wait_for_rest_of_rotation(entry: Entry) -> None:
    if abs(time.time() - entry.stat.st_ctime) < _ROTATION_SECONDS:
        raise FolderChangingError
