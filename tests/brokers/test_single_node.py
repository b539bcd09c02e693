import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from tests.brokers.topics import results


def offset_range(cluster, topic, partition=0):
    admin = AdminClient(cluster.config)
    return tuple(
        results(admin.list_offsets({TopicPartition(topic, partition): spec}))[0].offset
        for spec in (OffsetSpec.earliest(), OffsetSpec.latest())
    )


def test_a_topic_grows_and_loses_records(kafka, name):
    kafka.create_topic(name)
    kafka.grow_topic(name, 2)
    kafka.produce(name, [b"a", b"b", b"c"], partition=1)
    kafka.delete_records(name, 1, before=2)
    assert offset_range(kafka, name, 1) == (2, 3)
    assert kafka.cpu_seconds() > 0


def test_committed_gives_offset_and_metadata(kafka, name):
    kafka.create_topic(name)
    assert kafka.committed(name) == {}
    commit = ConsumerGroupTopicPartitions(name, [TopicPartition(name, 0, 7, "note")])
    results(kafka.admin.alter_consumer_group_offsets([commit]))
    assert kafka.committed(name) == {(name, 0): (7, "note")}


def test_a_restart_keeps_data_and_a_recreation_drops_it(fragile_kafka, name):
    fragile_kafka.create_topic(name)
    fragile_kafka.produce(name, [b"a", b"b"])
    fragile_kafka.restart()
    fragile_kafka.produce(name, [b"c"])
    assert offset_range(fragile_kafka, name) == (0, 3)
    fragile_kafka.recreate_topic(name)
    fragile_kafka.produce(name, [b"d"])
    assert offset_range(fragile_kafka, name) == (0, 1)


def test_a_frozen_node_answers_nothing(fragile_kafka):
    with fragile_kafka.frozen(), pytest.raises(KafkaException):
        fragile_kafka.admin.list_topics(timeout=1)
    assert fragile_kafka.admin.list_topics(timeout=30).brokers
