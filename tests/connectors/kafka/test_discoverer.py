"""The Kafka discoverer by itself."""

import pytest
from confluent_kafka import TopicCollection
from confluent_kafka.admin import NewTopic

from connectors.kafka import KafkaPartitionDiscoverer
from discovery import Changes, ConfigError, Partition, Shard, Topics, ownership
from tests.brokers.topics import results
from tests.connectors.kafka.workers import ALONE, under
from tests.support import FakeClock, wait_until

SUBSCRIPTIONS = pytest.mark.parametrize("subscribe", [Topics.named, Topics.matching])


def id_of(kafka, topic):
    (description,) = results(kafka.admin.describe_topics(TopicCollection([topic])))
    return str(description.topic_id)


@SUBSCRIPTIONS
def test_gives_this_shards_new_partitions_once_with_their_topic_id(kafka, name, subscribe):
    kafka.create_topic(name, 3)
    with KafkaPartitionDiscoverer(kafka.config, subscribe(name), Shard(0, 2)) as discoverer:
        found = discoverer.discover_partitions()
        assert found == [Partition(name, 0), Partition(name, 2)]
        assert discoverer.discover_changes() == Changes()
        kafka.grow_topic(name, 6)
        assert (late := discoverer.discover_partitions()) == [Partition(name, 4)]
        assert discoverer.highest_partition_id(name) == 5
    assert {partition.topic_id for partition in found + late} == {id_of(kafka, name)}


def test_a_pattern_takes_whole_names_and_no_internal_topic(kafka, name):
    for topic in f"{name}-a", f"{name}-a-dlq", f"x{name}-a":
        kafka.create_topic(topic)
    topics = Topics.matching(f"{name}-.*|.*consumer_offsets", exclude=".*-dlq")
    with KafkaPartitionDiscoverer(kafka.config, topics, ALONE) as discoverer:
        assert discoverer.discover_partitions() == [Partition(f"{name}-a", 0)]


def test_never_creates_a_topic(kafka, name):
    with KafkaPartitionDiscoverer(kafka.config, Topics.named(name), ALONE) as discoverer:
        for _ in range(3):
            assert discoverer.discover_changes() == Changes(missing=(name,))
    # This broker does create topics on demand, and does so in the order asked.
    kafka.produce(f"{name}-on-demand", ["record"])
    assert name not in kafka.admin.list_topics(timeout=30).topics


@SUBSCRIPTIONS
@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_recreated_topic_is_new_again(kafka, name, subscribe, count):
    kafka.create_topic(name, 2)
    with KafkaPartitionDiscoverer(kafka.config, subscribe(name), ALONE) as discoverer:
        old = discoverer.discover_changes().added
        kafka.recreate_topic(name, count)
        changes = discoverer.discover_changes()
        assert discoverer.discover_changes() == Changes()
    new = tuple(Partition(name, id) for id in range(count))
    assert changes == Changes(added=new, removed=old, recreated=(name,))
    assert changes.added[0].topic_id == id_of(kafka, name) != changes.removed[0].topic_id


@SUBSCRIPTIONS
def test_a_topic_counts_as_deleted_after_15_s_of_absence(kafka, name, subscribe):
    kafka.create_topic(name)
    clock = FakeClock()
    with KafkaPartitionDiscoverer(kafka.config, subscribe(name), ALONE, clock=clock) as discoverer:
        held = discoverer.discover_changes().added
        kafka.delete_topic(name)
        for seconds in 0, 14:
            clock.advance(seconds)
            assert discoverer.discover_changes() == Changes(missing=(name,))
        clock.advance(1)
        assert discoverer.discover_changes() == Changes(removed=held, deleted=(name,))
        assert discoverer.highest_partition_id(name) is None


@pytest.mark.parametrize("topic", ["tenant-.*", "a b", "..", "x" * 250], ids=range(4))
def test_an_impossible_name_is_refused_instead_of_awaited(topic):
    with pytest.raises(ConfigError, match="not a Kafka topic name"):
        KafkaPartitionDiscoverer({"bootstrap.servers": "unused"}, Topics.named(topic), ALONE)


def test_among_many_topics_every_recreation_is_found_within_a_few_rounds(kafka, name):
    topics = [f"{name}-{n:03}" for n in range(120)]
    results(kafka.admin.create_topics([NewTopic(topic, 1) for topic in topics[:-1]]))
    kafka.create_topic(topics[-1])
    with KafkaPartitionDiscoverer(kafka.config, under(name), ALONE) as discoverer:
        assert len(discoverer.discover_partitions()) == len(topics)
        for topic in (chosen := [topics[0], topics[99], topics[-1]]):
            kafka.recreate_topic(topic)
        rounds = [discoverer.discover_changes() for _ in range(2)]
    assert sorted(topic for changes in rounds for topic in changes.recreated) == chosen
    results(kafka.admin.delete_topics(topics))


def test_spread_shares_one_partition_topics_that_the_other_rules_pile_up(kafka):
    topics = [f"tenant-{n:03}" for n in range(100)]
    results(kafka.admin.create_topics([NewTopic(topic, 1) for topic in topics]))
    wait_until(lambda: set(topics) <= kafka.admin.list_topics(timeout=30).topics.keys())
    tenants = Topics.matching(r"tenant-\d{3}")
    try:
        with KafkaPartitionDiscoverer(kafka.config, tenants, ALONE) as discoverer:
            everything = discoverer.discover_partitions()
        found = []
        for index in range(8):
            share = tenants, Shard(index, 8), ownership.spread
            with KafkaPartitionDiscoverer(kafka.config, *share) as discoverer:
                found += discoverer.discover_partitions()
    finally:
        results(kafka.admin.delete_topics(topics))
    assert sorted(found) == everything == [Partition(topic, 0) for topic in topics]
    for count, most in (8, 20), (31, 9), (32, 9):
        assert max(ownership.shares(everything, count, ownership.spread).values()) <= most
        assert ownership.shares(everything, count, ownership.modulo) == {0: 100}
    assert max(ownership.shares(everything, 31, ownership.flink).values()) >= 50
