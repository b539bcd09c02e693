"""What a record offers, whichever source it comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from discovery.model.partition import Partition

Headers = Sequence[tuple[str, str | bytes | None]] | Mapping[str, str | bytes | None]

_RECORD_OVERHEAD = 20


class Record(Protocol):
    """The part of `confluent_kafka.Message` that the framework and the command use."""

    def topic(self) -> str | None: ...
    def partition(self) -> int | None: ...
    def offset(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...
    def key(self) -> bytes | None: ...
    def value(self) -> bytes | None: ...
    def headers(self) -> Headers | None: ...


R = TypeVar("R", bound=Record)


@dataclass(slots=True, init=False)
class PlainRecord:
    """A record for sources other than Kafka. It reads like a `confluent_kafka.Message`."""

    _partition: Partition
    _offset: int
    _value: bytes | None
    _key: bytes | None
    _headers: Headers | None
    _timestamp_ms: int | None

    def __init__(
        self,
        partition: Partition,
        offset: int,
        value: bytes | None,
        key: bytes | None = None,
        headers: Headers | None = None,
        timestamp_ms: int | None = None,
    ) -> None:
        self._partition, self._offset, self._value = partition, offset, value
        self._key, self._headers, self._timestamp_ms = key, headers, timestamp_ms

    def topic(self) -> str:
        return self._partition.topic

    def partition(self) -> int:
        return self._partition.id

    def offset(self) -> int:
        return self._offset

    def timestamp(self) -> tuple[int, int]:
        """Kafka's pair: 0 for "none" or 1 for "time of creation", then epoch milliseconds."""
        return (0, -1) if self._timestamp_ms is None else (1, self._timestamp_ms)

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def headers(self) -> Headers | None:
        return self._headers


@dataclass(slots=True)
class Output:
    """A record to write before, or together with, the offset of the batch it came from."""

    topic: str
    value: str | bytes | None
    key: str | bytes | None = None
    headers: Headers | None = None
    delivered: bool = False
    """Set by the store, so that a commit that is tried again does not write it twice."""

    @property
    def size(self) -> int:
        """Roughly how many bytes it takes up in a request."""
        size = _RECORD_OVERHEAD + len(self.value or b"") + len(self.key or b"")
        if self.headers:
            size += sum(len(name) + len(value or b"") for name, value in header_pairs(self.headers))
        return size


def header_pairs(headers: Headers | None) -> list[tuple[str, str | bytes | None]]:
    return list(headers.items() if isinstance(headers, Mapping) else headers or ())
