"""Turns a whole batch into the bytes that `consume` prints."""

import json
from collections.abc import Callable

import msgspec

from discovery import Batch, Record
from discovery.cli.output import printable
from discovery.model.record import Headers, header_pairs

Format = Callable[[Batch[Record]], bytes]
_Data = str | dict[str, bytes] | None


class _Line(msgspec.Struct, gc=False):
    topic: msgspec.Raw
    partition: int
    offset: int
    timestamp: int | None
    key: _Data
    value: _Data
    headers: list[tuple[str, _Data]] | tuple[()]


_encode_lines = msgspec.json.Encoder().encode_lines


def json_lines(batch: Batch[Record]) -> bytes:
    """UTF-8 is shown as text, and other bytes as `{"base64": ...}`."""
    try:
        return _lines(batch, bytes.decode)
    except UnicodeDecodeError:
        return _lines(batch, _text_or_base64)


def values(batch: Batch[Record]) -> bytes:
    """Untouched, with a newline after each. A record without a value gives an empty line."""
    lines = [record.value() or b"" for record in batch]
    lines.append(b"")
    return b"\n".join(lines)


def json_lines_for_terminal(batch: Batch[Record]) -> bytes:
    """The same JSON, with escapes also for the control characters that JSON lets through."""
    lines = json_lines(batch).decode().split("\n")
    return "\n".join(printable(line, lambda c: json.dumps(c)[1:-1]) for line in lines).encode()


def values_for_terminal(batch: Batch[Record]) -> bytes:
    texts = ((record.value() or b"").decode(errors="backslashreplace") for record in batch)
    return "".join(f"{printable(text)}\n" for text in texts).encode()


def choose(*, only_values: bool, terminal: bool) -> Format:
    if terminal:
        return values_for_terminal if only_values else json_lines_for_terminal
    return values if only_values else json_lines


def _lines(batch: Batch[Record], decode: Callable[[bytes], _Data]) -> bytes:
    # A folder's name can hold surrogates, which `json` escapes and msgspec refuses.
    topic, partition = msgspec.Raw(json.dumps(batch.partition.topic)), batch.partition.id
    return _encode_lines(
        [
            _Line(
                topic,
                partition,
                record.offset(),
                None if (timestamp := record.timestamp()[1]) == -1 else timestamp,
                None if (key := record.key()) is None else decode(key),
                None if (value := record.value()) is None else decode(value),
                _pairs(headers) if (headers := record.headers()) else (),
            )
            for record in batch
        ]
    )


def _pairs(headers: Headers) -> list[tuple[str, _Data]]:
    return [
        (name, _text_or_base64(value) if isinstance(value, bytes) else value)
        for name, value in header_pairs(headers)
    ]


def _text_or_base64(data: bytes) -> _Data:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": data}  # msgspec writes bytes as base64.
