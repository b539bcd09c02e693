"""One worker's admin connections, and the choice between real Kafka and librdkafka's mock."""

from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

from confluent_kafka import ConsumerGroupState, KafkaError

from connectors.kafka.client.admin import Admin, Descriptions, Listing
from connectors.kafka.client.settings import Settings
from discovery import Partition
from discovery.source import Wakeup


class Cluster:
    """Owns an `Admin` for each thread. The lookup thread connects and closes it.

    They cannot share a client. A broker answers one connection's requests in order, so a commit
    would wait behind a slow listing. And a look-up in flight would keep alive a client that must
    be dropped because a commit on it has timed out.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.id: str | None = None
        self.lookups = Admin(settings, is_open=False)
        """For the discoverer and `KafkaOffsets`, whose cached leaders a describe refreshes."""
        self.commits = Admin(settings, is_open=False)
        """For the store, on the control thread."""

    def connect(self, wakeup: Wakeup) -> None:
        admin = Admin(self.settings)
        self.id = admin.connect(wakeup)
        if self.id.startswith("mockCluster"):
            admin.close()
            admin = MockAdmin(self.settings)
        self.lookups, self.commits = admin, type(admin)(self.settings)

    def close(self) -> None:
        self.commits.close()
        self.lookups.close()


class MockAdmin(Admin):
    """For librdkafka's mock cluster, which can describe neither topics nor groups."""

    _unused_listing: Listing | None = None  # Saves a round of discovery from listing twice.

    def list_topics(self) -> Listing:
        listing = self._unused_listing = super().list_topics()
        return listing

    def describe_topics(self, topics: Collection[str], needs_read: bool = False) -> Descriptions:
        listing, self._unused_listing = self._unused_listing or super().list_topics(), None
        return {
            topic: [Partition(topic, id) for id in listing[topic].partitions]
            if topic in listing
            else KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART)
            for topic in topics
        }

    def describe_group(self, group: str) -> Any:
        state = ConsumerGroupState.EMPTY
        return SimpleNamespace(state=state, members=[], is_simple_consumer_group=True)
