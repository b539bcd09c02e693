"""The wire format: topic names in UTF-8, framed as MMBase's unicast frames its messages.

Version 1 is one name a connection. Version 2 is one batch a connection: a count, then each
name's length and bytes, with signed 32-bit big-endian integers.
"""

import struct
from collections.abc import Iterator, Sequence

MOST_NAMES = 1000
"""In one batch."""
LONGEST_NAME = 255
"""In bytes."""

_INT = struct.Struct(">i")
_LINE_END = b"\r\n"  # Allowed behind a version 1 name, so that `echo` can send one.


class FrameError(Exception):
    """The bytes are no hint, or pass a cap."""


def is_sendable(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= LONGEST_NAME


def encode(names: Sequence[str], version: int) -> list[bytes]:
    """What to write on each connection, in order."""
    messages = [name.encode() for name in names]
    if version == 1:
        return messages
    parts = (messages[start : start + MOST_NAMES] for start in range(0, len(messages), MOST_NAMES))
    return [_INT.pack(len(part)) + b"".join(_INT.pack(len(m)) + m for m in part) for part in parts]


class Parser:
    """Reads one connection of either version: a count begins with a zero byte, and no name does.

    Between calls it holds one unfinished name at most.
    """

    def __init__(self) -> None:
        self.done = False
        self._buffer = bytearray()
        self._left: int | None = None  # The names still to come, once a count has been read.

    def feed(self, data: bytes) -> Iterator[str]:
        """The names that `data` completes; no bytes mean the end. Those before an error stand."""
        self._buffer += data
        if self._left is None and not self._buffer.startswith(b"\0"):
            yield from self._read_bare_name(ended=not data)
            return
        yield from self._read_batch()
        if not data and not self.done:
            raise FrameError("the batch was cut short")

    def _read_bare_name(self, ended: bool) -> Iterator[str]:
        if len(self._buffer) > LONGEST_NAME + len(_LINE_END):
            raise FrameError(f"a name is longer than {LONGEST_NAME} bytes")
        self.done = ended
        if ended and self._buffer:  # A port probe sends nothing.
            yield _decode(self._buffer.rstrip(_LINE_END))

    def _read_batch(self) -> Iterator[str]:
        buffer = self._buffer
        while not self.done and len(buffer) >= _INT.size:
            (number,) = _INT.unpack_from(buffer)
            if self._left is None:
                if number > MOST_NAMES:
                    raise FrameError(f"a batch has more than {MOST_NAMES} names")
                self._left = number
                del buffer[: _INT.size]
            elif not 0 < number <= LONGEST_NAME:
                raise FrameError(f"a name's length is not from 1 to {LONGEST_NAME} bytes")
            elif len(buffer) < (end := _INT.size + number):
                return
            else:
                yield _decode(buffer[_INT.size : end])
                self._left -= 1
                del buffer[:end]
            self.done = self._left == 0


def _decode(message: bytearray) -> str:
    try:
        name = message.decode()
    except UnicodeDecodeError:
        raise FrameError("a name is not UTF-8") from None
    if not is_sendable(name):
        raise FrameError("a name is empty, too long or not printable")
    return name
