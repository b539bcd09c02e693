"""The rules that give each partition one owner. A released rule never changes."""

import hashlib
import struct
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping

from discovery.model.errors import ConfigError
from discovery.model.partition import Partition

Rule = Callable[[str, int, int], int]
"""(topic, partition id, number of workers) -> the owner's index, the same in every process."""


def modulo(topic: str, partition_id: int, count: int) -> int:
    """Equal partition numbers meet on one worker, as joins need."""
    return partition_id % count


def spread(topic: str, partition_id: int, count: int) -> int:
    """Each topic starts at a worker of its own, which suits many small topics."""
    digest = hashlib.blake2b(topic.encode(errors="surrogatepass"), digest_size=8).digest()
    return (int.from_bytes(digest, "big") + partition_id) % count


def flink(topic: str, partition_id: int, count: int) -> int:
    """The owner that Flink's Kafka source picks."""
    java_hash = 0
    for (unit,) in struct.iter_unpack(">H", topic.encode("utf-16-be", "surrogatepass")):
        java_hash = (java_hash * 31 + unit) & 0xFFFFFFFF
    return ((java_hash * 31 & 0x7FFFFFFF) + partition_id) % count


RULES: dict[str, Rule] = {rule.__name__: rule for rule in (modulo, spread, flink)}


def name_of(rule: Rule) -> str:
    return getattr(rule, "__name__", type(rule).__name__)


def owner_of(partition: Partition, count: int, rule: Rule) -> int:
    """Apply `rule`, refusing an answer that would leave the partition unread."""
    index = rule(partition.topic, partition.id, count)
    if index not in range(count):
        raise ConfigError(
            f"rule {name_of(rule)!r} gives {partition} to {index!r}: "
            f"it must return an index from 0 to {count - 1}"
        )
    return index


def desired(
    partitions: Iterable[Partition],
    shards: Container[int],
    pins: Mapping[Partition, int],
    count: int,
    rule: Rule,
) -> list[Partition]:
    """What a worker with these shard indexes should read. A pin to a shard outranks the rule."""

    def shard_of(partition: Partition) -> int:
        pin = pins.get(partition, count)
        return pin if 0 <= pin < count else owner_of(partition, count, rule)

    return [partition for partition in partitions if shard_of(partition) in shards]


def shares(partitions: Iterable[Partition], count: int, rule: Rule) -> Counter[int]:
    """How many partitions each index owns."""
    return Counter(owner_of(partition, count, rule) for partition in partitions)


def is_lopsided(busiest: int, total: int, count: int) -> bool:
    """Whether the busiest worker is well above an even share, by more than a few partitions."""
    even = -(-total // count)
    return busiest >= 1.75 * even and busiest >= even + 4
