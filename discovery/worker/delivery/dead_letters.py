"""What goes to the dead-letter topic for a record that keeps failing."""

from discovery.model.partition import Partition
from discovery.model.record import Output, Record, header_pairs

MOST_ADDED_BYTES = 2048
"""By how much a dead letter can be larger than its record was at the source."""

_LONGEST_NAME = 255
_LONGEST_MESSAGE = 1000


def dead_letter(topic: str, partition: Partition, record: Record, error: Exception) -> Output:
    """A record that was a dead letter before keeps its first origin, and gets the new error.

    The later origin may be only a topic for replays, which says nothing of whose record it is.
    """
    origin: dict[str, str | bytes | None] = {
        "dead-letter.topic": _cut(partition.topic, _LONGEST_NAME),
        "dead-letter.partition": b"%d" % partition.id,
        "dead-letter.offset": b"%d" % record.offset(),
        "dead-letter.timestamp": b"%d" % record.timestamp()[1],
    }
    failure = {
        "dead-letter.error": _cut(type(error).__qualname__, _LONGEST_NAME),
        "dead-letter.message": _cut(_message_of(error), _LONGEST_MESSAGE),
    }
    headers = header_pairs(record.headers())
    earliest = dict(reversed(headers))
    if origin.keys() <= earliest.keys():
        origin = {name: earliest[name] for name in origin}
    added = origin | failure
    kept = [(name, value) for name, value in headers if name not in added]
    return Output(topic, record.value(), record.key(), [*kept, *added.items()])


def _message_of(error: Exception) -> str:
    try:
        return str(error)
    except Exception as failure:
        return f"(str() of the exception raised {type(failure).__qualname__})"


def _cut(text: str, most_bytes: int) -> bytes:
    """As valid UTF-8, with `?` for a surrogate."""
    return text[:most_bytes].encode(errors="replace")[:most_bytes].decode(errors="ignore").encode()
