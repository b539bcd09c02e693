"""Reads with an end, which have to stop by themselves whatever lies at the tail."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from discovery import DataLossError, End, Shard, SourceError, Start, Topics, Worker
from tests.connectors.kafka.workers import (
    ALONE,
    QUICK,
    commit_as_a_tool,
    numbered,
    offsets_of,
    produce_stamped,
    source_for,
)
from tests.support import wait_until

pytestmark = pytest.mark.timeout(90)


@pytest.fixture
def topic(kafka, name):
    kafka.create_topic(name, 2)
    return name


def bounded(kafka, topic, shard=ALONE, settings=None, **options):
    source = source_for(kafka, topic, **settings or {})
    return Worker(source, Topics.named(topic), shard, **QUICK | {"end": End.latest()} | options)


def values_of(worker):
    return [record.value().decode() for batch in worker for record in batch]


@pytest.fixture
def transact(kafka, topic):
    """Write values in a transaction, and give the producer, for the test to end it."""
    producer = Producer(kafka.config | {"transactional.id": topic, "log_level": 0})
    producer.init_transactions(60)
    producer.list_topics(topic, timeout=30)

    def write(*values):
        producer.begin_transaction()
        for value in values:
            producer.produce(topic, value, partition=0)
        assert producer.flush(30) == 0
        return producer

    return write


def wait_for_the_marker(kafka, topic, end):
    """A transaction's marker is written after the producer is told that it has ended."""
    with closing(Consumer(kafka.config | {"group.id": "unused"})) as consumer:
        wait_until(lambda: consumer.get_watermark_offsets(TopicPartition(topic, 0), 30)[1] == end)


def test_ends_where_the_log_ended_at_open_and_the_next_read_goes_on(kafka, topic):
    kafka.produce(topic, numbered("a", 2500))
    with bounded(kafka, topic) as worker:
        kafka.produce(topic, ["later"])
        kafka.grow_topic(topic, 3)
        kafka.produce(topic, ["newer"], 2)
        assert values_of(worker) == numbered("a", 2500)
    assert offsets_of(kafka, topic) == {(topic, 0): 2500, (topic, 1): 0}
    for expected in ["later", "newer"], []:
        with bounded(kafka, topic) as worker:
            assert sorted(values_of(worker)) == expected


def test_a_shard_with_no_partition_ends_at_once(kafka, topic):
    kafka.produce(topic, ["another shard's"])
    with bounded(kafka, topic, Shard(2, 3)) as worker:
        assert values_of(worker) == []


def test_a_window_of_time_includes_its_start_and_not_its_end(kafka, topic):
    now = datetime.now(UTC).replace(microsecond=0)
    moments = {f"m{n}": now + timedelta(seconds=n - 60) for n in range(6)}
    produce_stamped(kafka, topic, moments)
    window = {"start": Start.timestamp(moments["m1"]), "end": End.timestamp(moments["m4"])}
    with bounded(kafka, topic, **window) as worker:
        assert values_of(worker) == ["m1", "m2", "m3"]


def test_ends_past_a_commit_marker(kafka, topic, transact):
    transact("a", "b").commit_transaction(30)
    wait_for_the_marker(kafka, topic, end=3)
    with bounded(kafka, topic) as worker:
        assert values_of(worker) == ["a", "b"]
    assert offsets_of(kafka, topic)[topic, 0] == 3, "lag tools would show a lag of 1 for ever"


@pytest.mark.parametrize("kept", [["kept"], []], ids=["at-the-tail", "only"])
def test_ends_past_aborted_records(kafka, topic, transact, kept):
    kafka.produce(topic, kept)
    transact("aborted", "too").abort_transaction(30)
    wait_for_the_marker(kafka, topic, end=len(kept) + 3)
    with bounded(kafka, topic) as worker:
        assert values_of(worker) == kept
    assert offsets_of(kafka, topic)[topic, 0] == len(kept) + 3


def test_ends_before_an_open_transaction_and_the_next_read_gets_it(kafka, topic, transact):
    kafka.produce(topic, ["stable"])
    producer = transact("open")
    kafka.produce(topic, ["behind"])
    with bounded(kafka, topic) as worker:
        assert values_of(worker) == ["stable"]
    producer.commit_transaction(30)
    wait_for_the_marker(kafka, topic, end=4)
    with bounded(kafka, topic) as worker:
        assert values_of(worker) == ["open", "behind"]


def test_read_uncommitted_includes_an_open_transaction(kafka, topic, transact):
    producer = transact("open")
    with bounded(kafka, topic, settings={"isolation.level": "read_uncommitted"}) as worker:
        assert values_of(worker) == ["open"]
    producer.abort_transaction(30)


def test_a_missing_topic_is_an_error(kafka, name):
    with pytest.raises(SourceError, match=f"{name}' does not exist"):
        bounded(kafka, name).open()


@pytest.mark.parametrize("fate", ["deleted", "recreated"])
def test_a_topic_that_goes_away_meanwhile_is_an_error(kafka, topic, fate):
    kafka.produce(topic, numbered("old", 10))
    with bounded(kafka, topic) as worker:
        kafka.delete_topic(topic)
        if fate == "recreated":
            kafka.create_topic(topic, 2)
            kafka.produce(topic, numbered("new", 20))
        with pytest.raises(SourceError, match="deleted or recreated"):
            values_of(worker)


@pytest.mark.parametrize("committed", [2, 20], ids=["expired", "past-the-end"])
def test_a_lost_position_is_an_error_and_no_quiet_end(kafka, topic, committed):
    kafka.produce(topic, numbered("a", 10))
    kafka.delete_records(topic, 0, before=10)
    commit_as_a_tool(kafka, topic, (topic, 0, committed))
    with bounded(kafka, topic) as worker, pytest.raises(DataLossError):
        values_of(worker)
