"""What the application is handed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import overload

from discovery.model.errors import ConfigError
from discovery.model.partition import Partition
from discovery.model.record import Headers, Output, R, header_pairs


class Batch(Sequence[R]):
    """Consecutive records of one partition; never empty.

    One made directly, as a test of a handler might, belongs to no worker: it only collects
    what is sent in `outputs`.
    """

    __slots__ = ("_records", "first_offset", "next_offset", "outputs", "partition")

    def __init__(
        self, partition: Partition, records: list[R], next_offset: int | None = None
    ) -> None:
        self.partition = partition
        self._records = records
        self.first_offset: int = records[0].offset()
        self.next_offset: int = records[-1].offset() + 1 if next_offset is None else next_offset
        self.outputs: list[Output] = []

    def ack(self) -> None:
        """Finish the batch, from any thread. Does nothing once it is finished or rolled back."""

    def rollback(self) -> None:
        """Give the batch back, to come again ahead of its partition's later records."""

    def send(
        self,
        topic: str,
        value: str | bytes | None,
        key: str | bytes | None = None,
        headers: Headers | None = None,
    ) -> None:
        """Write a record to `topic` if this batch gets finished, before its offset is committed."""
        self._check_in_hand()
        if not isinstance(value, str | bytes | None) or not isinstance(key, str | bytes | None):
            raise ConfigError("a record's key and value are bytes, str or None: serialise them")
        if not isinstance(topic, str) or not topic:
            raise ConfigError("send takes a topic's name first: batch.send(topic, value)")
        if not topic.isprintable():
            raise ConfigError(f"{topic!r} is not a topic's name: it has unprintable characters")
        if isinstance(value, str) and not value.isascii():
            _as_utf8("value", value)
        if isinstance(key, str) and not key.isascii():
            _as_utf8("key", key)
        self.outputs.append(Output(topic, value, key, _checked(headers) if headers else None))

    def __iter__(self) -> Iterator[R]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    @overload
    def __getitem__(self, index: int) -> R: ...
    @overload
    def __getitem__(self, index: slice) -> list[R]: ...
    def __getitem__(self, index: int | slice) -> R | list[R]:
        return self._records[index]

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} from {self.partition} at {self.first_offset}>"

    def _check_in_hand(self) -> None:
        """Raise `ClosedError` if what is sent from now on would never go out."""


def _checked(headers: Headers) -> Headers:
    pairs = _as_pairs(headers)
    for index, (name, value) in enumerate(pairs):
        if "\0" in name:  # The Kafka client cuts a header's text short there.
            raise ConfigError("a header's name cannot hold a NUL character: remove it")
        if not name.isascii():
            _as_utf8("header name", name)
        if isinstance(value, str):
            data = _as_utf8("header value", value)
            if "\0" in value:
                pairs[index] = name, data
    return pairs


def _as_pairs(headers: Headers) -> list[tuple[str, str | bytes | None]]:
    with suppress(TypeError, ValueError):
        pairs = [(name, value) for name, value in header_pairs(headers)]
        if all(isinstance(k, str) and isinstance(v, str | bytes | None) for k, v in pairs):
            return pairs
    raise ConfigError("headers are a dict or pairs, of a str name and bytes, str or None")


def _as_utf8(part: str, text: str) -> bytes:
    """Refused later, it would fail the commit at every restart, or crash the client."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ConfigError(
            f"a record's {part} cannot be written as UTF-8, since character {error.start} is a "
            "surrogate: replace it, as with text.encode(errors='replace')"
        ) from None
