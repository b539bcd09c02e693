"""The only per-record work between the client and the application, kept at C speed."""

from collections.abc import Callable, Collection, Iterable
from itertools import filterfalse, groupby
from typing import Any

from confluent_kafka import Message

from connectors.kafka.reading.headers import repair_headers
from discovery.model.record import header_pairs
from discovery.runtime.waiting import JITTER

Key = tuple[str | None, int | None]
"""A topic and a partition id."""

Runs = dict[Key, list[Any]]
Trait = Callable[[Message], object]

_SAMPLE_FROM, _STRIDE = 128, 13


def key_of(message: Message) -> Key:
    return message.topic(), message.partition()


def telling_apart(keys: Collection[Key]) -> list[Trait]:
    """What must be asked of a message to know which of these partitions it is from."""
    if len({id for _, id in keys}) == len(keys):
        return [Message.partition]
    if len({topic for topic, _ in keys}) == len(keys):
        return [Message.topic]
    return [Message.partition, Message.topic]


def split(messages: list[Message], traits: Iterable[Trait]) -> tuple[Runs, list[Message]]:
    """Sort what `consume` gave into each partition's records, and the error messages."""
    if notices := list(filter(Message.error, messages)):
        messages = list(filterfalse(Message.error, messages))
    repair_headers(messages)
    pieces = [messages]
    for trait in traits:
        pieces = [list(run) for piece in pieces for _, run in groupby(piece, trait)]
    runs: Runs = {}
    for run in pieces:
        if (earlier := runs.setdefault(key_of(run[0]), run)) is not run:
            earlier += run
    return runs, notices


def weigh(records: list[Message]) -> int:
    """Estimate the bytes: the values' from a sample, keys and headers from the last record."""
    last, count = records[-1], len(records)
    extra = len(last.key() or b"")
    if headers := last.headers():
        extra += sum(len(name) + len(value or b"") for name, value in header_pairs(headers))
    if count == 1:
        return len(last) + extra
    # A random start, so that no rhythm in the sizes can hide the large records.
    sample = records if count < _SAMPLE_FROM else records[JITTER.randrange(_STRIDE) :: _STRIDE]
    return sum(map(len, sample)) * count // len(sample) + extra * count
