"""Describing topics, which is the only way to learn their ids."""

from collections.abc import Collection, Mapping

from confluent_kafka import KafkaError, TopicCollection
from confluent_kafka.admin import AclOperation, TopicDescription, TopicMetadata

from connectors.kafka.admin import Admin
from discovery import Partition

Listing = Mapping[str, TopicMetadata]
Descriptions = dict[str, list[Partition] | KafkaError]

_MANY = 200
_NO_ID = "A" * 22  # The zero UUID, from brokers that predate topic ids.


def describe(admin: Admin, topics: Collection[str], needs_read: bool = False) -> Descriptions:
    """Each topic's partitions, or its error. This also refreshes the client's cached leaders."""
    names = TopicCollection(list(topics))
    # Apart, or the quick answer about a few topics would cut short the next one about many.
    with admin.timeout_for("describing many" if len(topics) > _MANY else "describing") as timeout:
        answers = admin.ask(
            lambda client: client.describe_topics(
                names, include_authorized_operations=needs_read, request_timeout=timeout
            ),
            timeout,
        )
    return {
        topic: answer if isinstance(answer, KafkaError) else _partitions(answer)
        for topic, answer in answers.items()
    }


def describe_without_ids(listing: Listing, topics: Collection[str]) -> Descriptions:
    """For librdkafka's mock cluster, which cannot describe."""
    return {
        topic: [Partition(topic, id) for id in listing[topic].partitions]
        if topic in listing
        else KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART)
        for topic in topics
    }


def _partitions(topic: TopicDescription) -> list[Partition] | KafkaError:
    text = str(topic.topic_id)
    # A broker that reports rights at all reports Describe for a topic that it has described.
    rights = topic.authorized_operations or ()
    if AclOperation.DESCRIBE in rights and AclOperation.READ not in rights:
        return KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED)
    topic_id = None if text == _NO_ID else text
    return [Partition(topic.name, each.id, topic_id=topic_id) for each in topic.partitions]
