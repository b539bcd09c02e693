"""Sorting polled messages by partition. It is the only work for each record, so it loops in C."""

from collections.abc import Callable, Collection, Iterable
from itertools import filterfalse, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from confluent_kafka import Message

from connectors.kafka.client.workarounds import repair_headers
from discovery import Partition

if TYPE_CHECKING:
    from connectors.kafka.reader.fetcher import Fetcher

Key = tuple[str | None, int | None]
"""A topic and a partition id."""

Records = dict[Key, list[Any]]
Getter = Callable[[Message], object]


class PollResult(NamedTuple):
    fetcher: "Fetcher"
    records: Records
    errors: list[Message]
    """The end of a partition counts as an error too."""
    is_last: bool
    """Whether the client's queue was empty after it."""

    def without(self, keys: set[Key]) -> "PollResult":
        records = {key: each for key, each in self.records.items() if key not in keys}
        return self._replace(
            records=records, errors=[e for e in self.errors if key_of(e) not in keys]
        )


def keys_of(partitions: Iterable[Partition]) -> list[Key]:
    return [(partition.topic, partition.id) for partition in partitions]


def key_of(message: Message) -> Key:
    return message.topic(), message.partition()


def partition_getters(keys: Collection[Key]) -> list[Getter]:
    """The fewest methods of a message that tell which of these partitions it is from."""
    if len({id for _, id in keys}) == len(keys):
        return [Message.partition]
    if len({topic for topic, _ in keys}) == len(keys):
        return [Message.topic]
    return [Message.partition, Message.topic]


def split(messages: list[Message], getters: Iterable[Getter]) -> tuple[Records, list[Message]]:
    """Sort what `consume` gave into each partition's records, and the error messages."""
    if errors := list(filter(Message.error, messages)):
        messages = list(filterfalse(Message.error, messages))
    repair_headers(messages)
    runs = [messages]
    for getter in getters:
        runs = [list(part) for run in runs for _, part in groupby(run, getter)]
    records: Records = {}
    for run in runs:
        if (earlier := records.setdefault(key_of(run[0]), run)) is not run:
            earlier += run
    return records, errors
