"""Where the demo runs: librdkafka's mock cluster, or topics of its own on a real one."""

import secrets
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from connectors.kafka.client.admin import Admin
from connectors.kafka.client.limits import TIMEOUT
from connectors.kafka.client.settings import Settings
from connectors.kafka.source import KafkaSource
from discovery import SourceError
from discovery.source import Wakeup

_MOCK_PARTITIONS = 4
_PRODUCER = {"enable.idempotence": True, "delivery.report.only.error": True}


class KafkaDemoCluster:
    """Owns the demo's topics and its producer. The demo's main thread calls it.

    With no settings, it starts a mock cluster, whose topics have 4 partitions for good.
    """

    def __init__(self, config: Mapping[str, str]) -> None:
        self._mock = None if config else Producer({"test.mock.num.brokers": 1, "log_level": 0})
        if self._mock is not None:
            (broker,) = self._mock.list_topics(timeout=TIMEOUT).brokers.values()
            config = {"bootstrap.servers": f"{broker.host}:{broker.port}"}
        # Offsets would outlive the demo, and the group may be a real application's.
        config = {key: value for key, value in config.items() if key != "group.id"}
        settings = Settings(config)
        self.source = KafkaSource(config)
        self.can_grow = self._mock is None
        self.prefix = f"demo-{secrets.token_hex(4)}-" if self.can_grow else ""
        real = f"Kafka at {settings.servers}"
        self.description = real if self.can_grow else "a built-in mock of Kafka"
        self._admin = Admin(settings)
        self._admin.connect(Wakeup())
        self._created: set[str] = set()
        self._failures: list[KafkaError] = []
        self._producer = settings.client(Producer, _PRODUCER, {"on_delivery": self._note})

    def create(self, topic: str, partitions: int) -> int:
        if self._mock is not None:
            self._mock.list_topics(topic, timeout=TIMEOUT)  # Asking is what creates it.
            return self._wait_for_leaders(topic, _MOCK_PARTITIONS)
        self._created.add(topic)  # First, since a request that times out may still take effect.
        new = [NewTopic(topic, partitions)]
        if error := self._ask(lambda admin: admin.create_topics(new, request_timeout=TIMEOUT)):
            if error.code() > 0 and error.code() != KafkaError.REQUEST_TIMED_OUT:
                self._created.remove(topic)
            raise SourceError(f"cannot create topic {topic!r}: {error.str()}")
        return self._wait_for_leaders(topic, partitions)

    def grow(self, topic: str, partitions: int) -> None:
        more = [NewPartitions(topic, partitions)]
        if error := self._ask(lambda admin: admin.create_partitions(more, request_timeout=TIMEOUT)):
            raise SourceError(f"cannot add partitions to topic {topic!r}: {error.str()}")
        self._wait_for_leaders(topic, partitions)

    def produce(self, topic: str, partition: int, value: bytes) -> None:
        try:
            self._producer.produce(topic, value, partition=partition)
        except KafkaException as error:
            self._note(error.args[0])

    def flush(self) -> None:
        undelivered = self._producer.flush(2 * TIMEOUT)
        if self._failures or undelivered:
            cause = self._failures[0].str() if self._failures else "the broker does not answer"
            raise SourceError(f"cannot write the demo's records: {cause}")

    def close(self) -> None:
        self._producer.purge()
        topics = sorted(self._created)
        try:
            if topics and (
                error := self._ask(
                    lambda admin: admin.delete_topics(topics, request_timeout=TIMEOUT),
                    harmless=KafkaError.UNKNOWN_TOPIC_OR_PART,
                )
            ):
                raise SourceError(f"remove the topics {self.prefix}* yourself: {error.str()}")
        finally:
            self._admin.close()

    def _note(self, error: KafkaError | None, _message: object = None) -> None:
        if error:
            self._failures.append(error)

    def _ask(
        self,
        request: Callable[[AdminClient], Mapping[str, Future[Any]]],
        harmless: int | None = None,
    ) -> KafkaError | None:
        answers = self._admin.ask(request).values()
        errors = (a for a in answers if isinstance(a, KafkaError) and a.code() != harmless)
        return next(errors, None)

    def _wait_for_leaders(self, topic: str, count: int) -> int:
        """Asking through the producer also tells it of the new partitions."""
        deadline = time.monotonic() + 2 * TIMEOUT
        while time.monotonic() < deadline:
            with suppress(KafkaException):
                listed = self._producer.list_topics(topic, timeout=TIMEOUT).topics[topic]
                if sum(partition.leader >= 0 for partition in listed.partitions.values()) >= count:
                    return count
            time.sleep(0.02)
        raise SourceError(f"the partitions of topic {topic!r} got no leaders")
