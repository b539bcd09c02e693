"""The only per-record work between the client and the application, kept at C speed."""

from itertools import filterfalse, groupby
from typing import Any

from confluent_kafka import Message

from discovery.model.record import header_pairs

Key = tuple[str | None, int | None]
"""A topic and a partition id."""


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
    """The values' bytes, plus keys and headers as if all had the last record's."""
    last = records[-1]
    extra = len(last.key() or b"")
    if headers := last.headers():
        extra += sum(len(name) + len(value or b"") for name, value in header_pairs(headers))
    return sum(map(len, records)) + extra * len(records)
