"""Describing topics, which is the only way to learn their ids."""

from collections.abc import Collection

from confluent_kafka import KafkaError, TopicCollection
from confluent_kafka.admin import TopicDescription

from connectors.kafka.admin import TIMEOUT, Admin
from connectors.kafka.leaks import take_id
from discovery import Partition

_NO_ID = "A" * 22  # The zero UUID, from brokers that predate topic ids.


def describe(admin: Admin, topics: Collection[str]) -> dict[str, list[Partition] | KafkaError]:
    """Each topic's partitions, or its error. This also refreshes the client's cached leaders."""
    names = TopicCollection(list(topics))
    answers = admin.ask(lambda client: client.describe_topics(names, request_timeout=TIMEOUT))
    return {
        topic: answer if isinstance(answer, KafkaError) else _partitions(answer)
        for topic, answer in answers.items()
    }


def _partitions(topic: TopicDescription) -> list[Partition]:
    text = take_id(topic)
    topic_id = None if text == _NO_ID else text
    return [Partition(topic.name, each.id, topic_id=topic_id) for each in topic.partitions]
