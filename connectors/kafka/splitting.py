"""The only per-record work between the client and the application, kept at C speed."""

from itertools import filterfalse, groupby
from typing import Any

from confluent_kafka import Message

from discovery.model.record import header_pairs
from discovery.waiting import JITTER

Key = tuple[str | None, int | None]
"""A topic and a partition id."""

_SAMPLE_FROM, _STRIDE = 128, 13


def split(messages: list[Message]) -> tuple[dict[Key, list[Any]], list[Message]]:
    """Sort what `consume` gave into each partition's records, and the error messages."""
    if notices := list(filter(Message.error, messages)):
        messages = list(filterfalse(Message.error, messages))
    runs: dict[Key, list[Message]] = {}
    for id, same_id in groupby(messages, Message.partition):
        for topic, run in groupby(same_id, Message.topic):
            runs.setdefault((topic, id), []).extend(run)
    return runs, notices


def weigh(records: list[Message]) -> int:
    """Estimate the bytes: the values' from a sample, keys and headers from the last record."""
    last, count = records[-1], len(records)
    extra = len(last.key() or b"")
    if headers := last.headers():
        extra += sum(len(name) + len(value or b"") for name, value in header_pairs(headers))
    # A random start, so that no rhythm in the sizes can hide the large records.
    sample = records if count < _SAMPLE_FROM else records[JITTER.randrange(_STRIDE) :: _STRIDE]
    return sum(map(len, sample)) * count // len(sample) + extra * count
