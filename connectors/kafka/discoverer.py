"""Listing Kafka's topics and partitions, without ever creating one."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import chain, islice
from typing import Any

from confluent_kafka import KafkaError

from connectors.kafka.client.admin import Descriptions, Listing
from connectors.kafka.client.cluster import Cluster
from connectors.kafka.client.errors import NOT_AUTHORIZED
from connectors.kafka.client.settings import Settings
from discovery import (
    ConfigError,
    Partition,
    PartitionDiscoverer,
    Shard,
    Topics,
    Unavailable,
    ownership,
)

_LEGAL_NAME = re.compile(r"(?!\.\.?$)[a-zA-Z0-9._-]{1,249}")
_IDS_PER_ROUND = 100


class KafkaPartitionDiscoverer(PartitionDiscoverer):
    """Finds partitions with an AdminClient of its own. `config` holds librdkafka settings.

    Only a describe gives topic ids, and it costs six times a listing. So under a pattern each
    round describes the topics that look different, and 100 of the others in turn. It owns the
    last description of each topic. In a worker, the lookup thread calls it.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | Settings,
        topics: Topics,
        shard: Shard,
        rule: ownership.Rule = ownership.modulo,
        **options: Any,
    ) -> None:
        super().__init__(topics, shard, rule, **options)
        for name in topics.names:
            if not _LEGAL_NAME.fullmatch(name):
                raise ConfigError(
                    f"{name!r} is not a Kafka topic name, which has up to 249 letters, digits "
                    "and . _ -; for a pattern use Topics.matching (--pattern)"
                )
        self.cluster = Cluster(config if isinstance(config, Settings) else Settings(config))
        self.needs_read = False
        """Whether a topic that may be described, but not read, counts as unavailable."""
        self._listing: Listing | None = None
        self._described: dict[str, list[Partition]] = {}  # The longest unchecked come first.

    def initialize_connections(self) -> None:
        self.cluster.connect(self.wakeup_event)

    def close_connections(self) -> None:
        self.cluster.close()

    def get_all_topics(self) -> Iterable[str]:
        self._listing = None
        self._listing = self.wakeup_event.call(self.cluster.lookups.list_topics)
        return self._listing.keys()

    def get_all_partitions_for_topics(
        self, topics: Collection[str]
    ) -> Iterable[Partition | Unavailable]:
        listing, self._listing = self._listing, None
        in_doubt = self._in_doubt(topics, listing) if listing else topics
        unavailable = []
        if names := list(filter(_LEGAL_NAME.fullmatch, in_doubt)):
            describe = self.cluster.lookups.describe_topics
            unavailable = self._remember(self.wakeup_event.call(describe, names, self.needs_read))
        known = filter(None, map(self._described.get, topics))
        return [*unavailable, *chain.from_iterable(known)]

    def _in_doubt(self, topics: Collection[str], listing: Listing) -> set[str]:
        described = self._described
        return set(islice(described, _IDS_PER_ROUND)) | {
            topic
            for topic in topics
            if topic not in listing
            or topic not in described
            or len(listing[topic].partitions) != len(described[topic])
        }

    def _remember(self, answers: Descriptions) -> list[Unavailable]:
        unavailable = []
        for topic, answer in answers.items():
            if isinstance(answer, KafkaError) and answer.code() < 0:
                raise self.cluster.lookups.no_answer("describing topics", answer)
            before = self._described.pop(topic, [])
            if not isinstance(answer, KafkaError):
                # The ledger is quickest to see that nothing has changed in the same objects.
                is_same = before and before == answer and before[0].topic_id == answer[0].topic_id
                self._described[topic] = before if is_same else answer
            elif answer.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                unavailable.append(Unavailable(topic, NOT_AUTHORIZED))
            elif answer.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                unavailable.append(Unavailable(topic, answer.str()))
        return unavailable
