"""One of the files that a partition's lines have gone to, under whatever name it has now."""

import math
import time
from dataclasses import dataclass
from typing import Any, Literal, Self

from connectors.files.directory import FolderChangingError, Name, Version, lasting_version_of
from connectors.files.logfile import LogFile, Mark

Place = Literal["live", "rotated", "gone"]
Origin = Literal["rotation", "replacement", "rewrite"]

_STORED = (
    *("inode", "head", "hole", "size", "length", "taken"),
    *("place", "origin", "was_rotated", "was_truncated"),
)


@dataclass(eq=False)
class Segment:
    """What is known of one file. It changes only under the lock of its partition's log."""

    inode: int
    head: str | None = None
    hole: int = 0
    mark: Mark = Mark()
    """How far it can be read."""
    size: int = 0
    """How far it was seen to have lines. Only a copy that lacks the last ones has less."""
    taken: int = 0
    """How many of its bytes have been given offsets."""
    place: Place = "live"
    origin: Origin = "rotation"
    """How it came to follow the segment before it."""
    was_rotated: bool = False
    was_truncated: bool = False
    """Its writer went on in the same file, so what is left of it is a copy."""

    length: int = 0
    """All its bytes, with a last line that has no ending."""
    version: Version | None = None

    # The rest is not stored.
    name: Name = Name()
    file: LogFile | None = None
    may_have_copy: bool = True
    """False once it has been looked for in vain."""
    appeared: float = -math.inf
    changed: float = -math.inf
    last_needed: float = -math.inf

    @classmethod
    def of(cls, file: LogFile, name: Name) -> Self:
        file.require_utf8()
        head = file.head()
        segment = cls(file.stat().st_ino, head, file.hole, name=name, file=file)
        segment.catch_up(file)
        if segment.head != head:  # Its first line came just now, perhaps behind a hole.
            file.close()
            raise FolderChangingError
        segment.appeared = segment.changed
        return segment

    @classmethod
    def lost(cls) -> Self:
        """Stands for lines that nobody saw. It takes up one offset, which cannot be read."""
        return cls(0, size=1, place="gone")

    @classmethod
    def decode(cls, fields: dict[str, Any]) -> Self:
        version = fields["version"] and tuple(fields["version"])
        plain = {name: fields[name] for name in _STORED}
        return cls(mark=Mark(*fields["mark"]), version=version, **plain)

    def encode(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STORED} | {
            "mark": list(self.mark),
            "version": self.version and list(self.version),
        }

    @property
    def is_readable(self) -> bool:
        """A deleted file can be read for as long as it stays open."""
        return self.place != "gone" or self.file is not None

    @property
    def unended(self) -> int:
        """The length of a last line that has no ending."""
        return max(0, self.length - max(self.size, self.hole))

    def is_in(self, file: LogFile) -> bool:
        return self.head in (None, file.head()) and file.has_mark(self.mark)

    def catch_up(self, file: LogFile) -> bool:
        """Take note of new lines. False if `file` does not hold the known ones any more."""
        stat = file.stat()
        if (version := lasting_version_of(stat)) and version == self.version:
            return True
        length = file.size()
        searched = self.length if length > self.length else 0
        end = file.last_line_end(max(self.size, file.hole, searched), length)
        mark = file.mark(end) if end else self.mark
        # Checked last, as the file may have been truncated meanwhile.
        if not self.is_in(file):
            return False
        if length != self.length:
            self.changed = time.monotonic() - max(0, time.time() - stat.st_mtime)
        self.mark, self.size, self.hole = mark, end or self.size, file.hole
        self.head = self.head or file.head()
        self.length, self.version = length, version
        return True

    def end_last_line(self, file: LogFile) -> None:
        mark = file.mark(self.length)
        if self.is_in(file):
            self.mark, self.size = mark, self.length

    def close(self) -> None:
        if self.file:
            self.file.close()
            self.file = None
