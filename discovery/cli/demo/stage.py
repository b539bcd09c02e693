"""What the demo needs from a connector."""

from typing import Any, Protocol

from discovery import Source


class Stage(Protocol):
    """Made by an entry point from a dict of settings, which is empty for "bring your own"."""

    source: Source[Any]
    place: str
    prefix: str
    """Topics whose names begin with this belong to the demo."""
    can_grow: bool

    def create(self, topic: str, partitions: int) -> int:
        """Give the number of partitions that the topic really got."""

    def grow(self, topic: str, partitions: int) -> None:
        """Add partitions, up to this total."""

    def produce(self, topic: str, partition: int, value: bytes) -> None: ...

    def flush(self) -> None:
        """Return once every record is stored, or raise `SourceError`."""

    def close(self) -> None:
        """Remove the topics that were created."""
