"""Listing Kafka's topics and partitions, without ever creating one."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import chain, islice
from typing import Any

from confluent_kafka import KafkaError

from connectors.kafka.admin import Admin
from connectors.kafka.describing import Descriptions, Listing, describe, describe_without_ids
from connectors.kafka.settings import Settings
from discovery import (
    ConfigError,
    Partition,
    PartitionDiscoverer,
    Shard,
    Topics,
    Unavailable,
    ownership,
)

log = logging.getLogger("discovery")

_LEGAL_NAME = re.compile(r"(?!\.\.?$)[a-zA-Z0-9._-]{1,249}")
_IDS_PER_ROUND = 100


class KafkaPartitionDiscoverer(PartitionDiscoverer):
    """Finds partitions with an AdminClient of its own. `config` holds librdkafka settings.

    Only a describe gives topic ids, and it costs six times a listing. So under a pattern each
    round describes the topics that look different, and 100 of the others in turn.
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
        self.admin = Admin(config if isinstance(config, Settings) else Settings(config))
        self.needs_read = False
        """Whether a topic that may be described, but not read, counts as unavailable."""
        self._listing: Listing | None = None
        self._has_warned_of_ids = False
        self._described: dict[str, list[Partition]] = {}  # The longest unchecked come first.

    def initialize_connections(self) -> None:
        self.admin.connect(self.wakeup_event)

    def close_connections(self) -> None:
        self.admin.close()

    def get_all_topics(self) -> Iterable[str]:
        self._listing = None
        self._listing = self.wakeup_event.call(self.admin.list_topics).topics
        return self._listing.keys()

    def get_all_partitions_for_topics(
        self, topics: Collection[str]
    ) -> Iterable[Partition | Unavailable]:
        listing, self._listing = self._listing, None
        unavailable = self._take_in(self._describe(topics, listing))
        known = filter(None, map(self._described.get, topics))
        return [*unavailable, *chain.from_iterable(known)]

    def _describe(self, topics: Collection[str], listing: Listing | None) -> Descriptions:
        if self.admin.is_mock:
            listing = listing or self.wakeup_event.call(self.admin.list_topics).topics
            return describe_without_ids(listing, self._to_describe(topics, listing))
        names = self._to_describe(topics, listing)
        return self.wakeup_event.call(describe, self.admin, names, self.needs_read) if names else {}

    def _to_describe(self, topics: Collection[str], listing: Listing | None) -> list[str]:
        doubtful = self._in_doubt(topics, listing) if listing else topics
        return [topic for topic in doubtful if _LEGAL_NAME.fullmatch(topic)]

    def _in_doubt(self, topics: Collection[str], listing: Listing) -> set[str]:
        described = self._described
        return set(islice(described, _IDS_PER_ROUND)) | {
            topic
            for topic in topics
            if topic not in listing
            or topic not in described
            or len(listing[topic].partitions) != len(described[topic])
        }

    def _take_in(self, answers: Descriptions) -> list[Unavailable]:
        unavailable = []
        for topic, answer in answers.items():
            if isinstance(answer, KafkaError) and answer.code() < 0:
                raise self.admin.no_answer("describing topics", answer)
            before = self._described.pop(topic, [])
            if not isinstance(answer, KafkaError):
                # The ledger is quickest to see that nothing has changed in the same objects.
                is_same = before and before == answer and before[0].topic_id == answer[0].topic_id
                self._described[topic] = before if is_same else answer
                if answer and answer[0].topic_id is None and not self.admin.is_mock:
                    self._warn_of_missing_ids()
            elif answer.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                unavailable.append(Unavailable(topic, "not authorized: grant Read on the topic"))
            elif answer.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                unavailable.append(Unavailable(topic, answer.str()))
        return unavailable

    def _warn_of_missing_ids(self) -> None:
        if not self._has_warned_of_ids:
            self._has_warned_of_ids = True
            log.warning(
                "this broker has no topic ids, so a topic that is deleted and created again may go "
                "unnoticed, and its first records be skipped: upgrade to Kafka 2.8 or later, or "
                "never use a topic's name twice"
            )
