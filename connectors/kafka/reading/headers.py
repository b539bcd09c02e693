"""Repairing the headers of a record whose header names are not UTF-8.

A broker accepts such a name. The client then builds a list with a hole in the name's place, and
using that list crashes the process. It raises only at the first call, and not always at once. So
every record's headers are built here, before anything else sees the record.
"""

import gc
from collections import deque
from contextlib import suppress
from operator import length_hint
from typing import Any

from confluent_kafka import Message

NOTE = "partition-discovery.invalid-names"
"""The header that a repaired record gains."""

_LONGEST_NAME = 64


def repair_headers(messages: list[Message]) -> None:
    rest = iter(messages)
    while length_hint(rest):
        try:
            # Through `map`, since an optimised call from Python skips the check for an error.
            deque(map(Message.headers, rest), maxlen=0)
        except (SystemError, UnicodeDecodeError) as error:
            _repair(messages[-length_hint(rest) - 1], _first_invalid_name(error))


def _first_invalid_name(error: BaseException) -> bytes:
    """The client reveals no later one."""
    cause: BaseException | None = error
    while isinstance(cause, SystemError):
        cause = cause.__cause__
    if not isinstance(cause, UnicodeDecodeError):
        raise error
    return cause.object


def _repair(message: Message, first: bytes) -> None:
    """Put `?` for what is invalid, so that no name grows, and add the note."""
    pairs: Any = None
    with suppress(UnicodeDecodeError):  # From a client that keeps no list with holes.
        pairs = message.headers()
    headers, invalid = [], 0
    for pair in pairs or ():
        if len(gc.get_referents(pair)) == 2:  # This passes over a hole without touching it.
            headers.append(pair)
        else:
            name = b"?" if invalid else first
            text = name.decode(errors="surrogateescape").encode(errors="replace").decode()
            headers.append((text, pair[1]))
            invalid += 1
    note = first[:_LONGEST_NAME].decode(errors="backslashreplace")
    if not invalid:
        note += ", which cost the record its headers"
    elif invalid > 1:
        note += f" and {invalid - 1} more"
    message.set_headers([*headers, (NOTE, note.encode())])
