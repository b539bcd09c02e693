"""Topic, record and offset operations that return only once their effect can be seen."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

from confluent_kafka import Consumer, ElectionType, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from tests.support import wait_until

T = TypeVar("T")
TIMEOUT = 60
ATTEMPT_TIMEOUT = 3


class TopicOperations(ABC):
    """Every call has a client of its own: an old one distrusts a recreated topic's metadata."""

    nodes: list[int]

    @abstractmethod
    def live_servers(self) -> list[str]:
        """The addresses of the nodes that are neither down nor frozen."""

    def create_topic(
        self, name: str, partitions: int = 1, config: Mapping[str, str] | None = None
    ) -> None:
        topic = NewTopic(name, partitions, config=dict(config or {}))
        self._request(lambda admin: admin.create_topics([topic]))
        self._wait_for_partitions(name, partitions)

    def grow_topic(self, name: str, total: int) -> None:
        self._request(lambda admin: admin.create_partitions([NewPartitions(name, total)]))
        self._wait_for_partitions(name, total)

    def delete_topic(self, name: str) -> None:
        self._request(lambda admin: admin.delete_topics([name]))
        self._on_every_node(lambda admin: name not in list_topics(admin))

    def recreate_topic(self, name: str, partitions: int = 1) -> None:
        self.delete_topic(name)
        self.create_topic(name, partitions)

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        self._request(
            lambda admin: admin.delete_records([TopicPartition(topic, partition, before)])
        )

    def produce(self, topic: str, values: Iterable[bytes | str], partition: int = 0) -> None:
        """Append `values` in order, and return once all in-sync replicas have them."""
        reports = []
        producer = Producer(
            self._client_config()
            | {
                # It costs half a second, and only a change of leader could repeat a record.
                "enable.idempotence": len(self.nodes) > 1,
                "max.in.flight": 1,
                "message.timeout.ms": TIMEOUT * 1000,
                "queue.buffering.max.messages": 0,  # No limit.
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: reports.append(error),
            }
        )
        # Without this lookup the producer finds the topic only in its once-a-second scan.
        producer.list_topics(topic, timeout=TIMEOUT)
        for value in values:
            producer.produce(topic, value, partition=partition)
        producer.flush()
        if reports:
            raise KafkaException(reports[0])

    def committed(self, group: str) -> dict[tuple[str, int], tuple[int, str | None]]:
        """The group's `(offset, metadata)` by `(topic, partition)`."""
        # Not AdminClient.list_consumer_group_offsets: librdkafka 2.16 can segfault on its reply
        # while the group coordinator is starting.
        partitions = [
            TopicPartition(topic, index)
            for topic, listed in self._eventually(list_topics).items()
            for index in listed.partitions
        ]
        offsets = self._fetch_offsets(group, partitions)
        return {(p.topic, p.partition): (p.offset, p.metadata) for p in offsets if p.offset >= 0}

    def leader(self, topic: str, partition: int = 0) -> int:
        """The id of the node that leads the partition, or -1 if none does."""
        return self._eventually(list_topics)[topic].partitions[partition].leader

    def coordinator(self) -> int:
        """The id of the node that keeps every group's offsets."""
        return self.leader("__consumer_offsets", 0)  # These clusters give it one partition.

    def elect_preferred_leaders(self) -> None:
        """Move every partition back to its first replica, with all nodes alive."""

        def all_preferred(admin: AdminClient) -> bool:
            admin.elect_leaders(ElectionType.PREFERRED).result(TIMEOUT)
            return all(
                partition.leader == partition.replicas[0]
                for topic in list_topics(admin).values()
                for partition in topic.partitions.values()
            )

        self._on_every_node(all_preferred)

    def _fetch_offsets(self, group: str, partitions: list[TopicPartition]) -> list[TopicPartition]:
        # read_committed would wait for any open transaction that holds offsets.
        config = {"group.id": group, "isolation.level": "read_uncommitted"}

        def fetch(_admin: AdminClient) -> list[TopicPartition]:
            with closing(Consumer(self._client_config() | config)) as consumer:
                return consumer.committed(partitions, timeout=ATTEMPT_TIMEOUT)

        return self._eventually(fetch)

    def _wait_for_partitions(self, topic: str, count: int) -> None:
        def leaders_serve(admin: AdminClient) -> bool:
            listed = list_topics(admin).get(topic)
            if listed is None or len(listed.partitions) < count:
                return False
            ends = {TopicPartition(topic, index): OffsetSpec.latest() for index in range(count)}
            answers = results(admin.list_offsets(ends, request_timeout=ATTEMPT_TIMEOUT))
            return all(answer.offset >= 0 for answer in answers)

        self._on_every_node(leaders_serve)

    def _client_config(self, server: str | None = None) -> dict[str, Any]:
        return {"bootstrap.servers": server or ",".join(self.live_servers()), "log_level": 0}

    def _request(self, send: Callable[[AdminClient], Mapping[Any, Future]]) -> None:
        admin = AdminClient(self._client_config())
        results(send(admin))

    def _eventually(self, ask: Callable[[AdminClient], T], server: str | None = None) -> T:
        """Retry through Kafka errors until the answer is truthy."""
        errors: list[KafkaException] = []

        def attempt() -> T | None:
            admin = AdminClient(self._client_config(server))
            try:
                return ask(admin)
            except KafkaException as error:
                errors.append(error)
                return None

        try:
            return wait_until(attempt, TIMEOUT)
        except TimeoutError as timeout:
            raise timeout from (errors[-1] if errors else None)

    def _on_every_node(self, condition: Callable[[AdminClient], object]) -> None:
        for server in self.live_servers():
            self._eventually(condition, server)


def list_topics(admin: AdminClient) -> dict[str, Any]:
    return admin.list_topics(timeout=ATTEMPT_TIMEOUT).topics


def results(futures: Mapping[Any, Future]) -> list[Any]:
    return [future.result(TIMEOUT) for future in futures.values()]
