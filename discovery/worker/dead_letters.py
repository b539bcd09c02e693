"""What goes to the dead-letter topic for a record that keeps failing."""

from discovery.model.partition import Partition
from discovery.model.record import Output, Record, header_pairs

_LONGEST_ERROR = 1000


def dead_letter(topic: str, partition: Partition, record: Record, error: Exception) -> Output:
    origin = {
        "topic": partition.topic,
        "partition": partition.id,
        "offset": record.offset(),
        "timestamp": record.timestamp()[1],
        "error": type(error).__qualname__,
        "message": str(error)[:_LONGEST_ERROR],
    }
    headers = header_pairs(record.headers())
    headers += [(f"dead-letter.{k}", str(v).encode(errors="replace")) for k, v in origin.items()]
    return Output(topic, record.value(), record.key(), headers)
