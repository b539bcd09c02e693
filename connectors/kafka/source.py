"""Kafka as a worker's source."""

from collections.abc import Mapping
from typing import Any

from confluent_kafka import Message

from connectors.kafka.client.settings import Settings
from connectors.kafka.commit.store import KafkaStore
from connectors.kafka.commit.transactions import TransactionalStore
from connectors.kafka.discoverer import KafkaPartitionDiscoverer
from connectors.kafka.offsets import KafkaOffsets
from connectors.kafka.reader.reader import KafkaReader
from discovery import ConfigError, Shard, Topics
from discovery.source import Connection, Rule, Source


class KafkaSource(Source[Message]):
    """`config` holds librdkafka settings. With a `group.id`, progress goes to that group.

    With `exactly_once`, what batches `send` is written in one transaction with their offsets.
    """

    def __init__(self, config: Mapping[str, Any], *, exactly_once: bool = False) -> None:
        self._settings = Settings(config)
        self._exactly_once = exactly_once
        self.group = self._settings.group
        if exactly_once and not self.group:
            raise ConfigError("exactly_once stores offsets in a group: set group.id")

    def __repr__(self) -> str:
        return f"<KafkaSource at {self._settings.servers}, group {self.group!r}>"

    def connection(
        self, topics: Topics, shard: Shard, rule: Rule, **options: Any
    ) -> Connection[Message]:
        discoverer = KafkaPartitionDiscoverer(self._settings, topics, shard, rule, **options)
        cluster = discoverer.cluster
        store: KafkaStore | None = None
        if self.group and self._exactly_once:
            discoverer.needs_read = True  # One refused offset would fail every transaction.
            store = TransactionalStore(cluster, self.group, shard)
        elif self.group:
            store = KafkaStore(cluster, self.group)
        return Connection(discoverer, KafkaReader(self._settings), KafkaOffsets(cluster), store)
