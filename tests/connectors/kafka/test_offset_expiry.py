"""Kafka drops the offsets of a group with no members, one by one, as they grow old."""

import threading
import time
from contextlib import closing
from functools import partial

import pytest
from confluent_kafka import Consumer, ConsumerGroupType, TopicPartition

from connectors.kafka import KafkaSource
from connectors.kafka.commit import expiry
from connectors.kafka.commit.group import TEMPORARY_MEMBER
from discovery import End, SourceError, Topics, Tuning, Worker
from discovery.runtime.waiting import in_background
from tests.brokers import start_cluster
from tests.brokers.topics import results
from tests.conftest import _run_or_skip
from tests.connectors.kafka.workers import (
    ALONE,
    Application,
    commit_as_a_tool,
    numbered,
    offsets_of,
    source_for,
)
from tests.support import wait_until

FORGETFUL = {"offsets.retention.minutes": 1, "offsets.retention.check.interval.ms": 500}


@pytest.fixture
def forgetful_kafka():
    yield from _run_or_skip(start_cluster(settings=FORGETFUL))


@pytest.fixture
def classic_kafka():
    """Like a broker before Kafka 4, it knows only the classic group protocol."""
    settings = FORGETFUL | {"group.coordinator.rebalance.protocols": "classic"}
    yield from _run_or_skip(start_cluster(settings=settings))


def migrate(kafka, group, *topics):
    """Have a subscriber read six records of each topic, and leave."""
    consumer = Consumer(kafka.config | {"group.id": group, "enable.auto.commit": False})
    with closing(consumer):
        consumer.subscribe(list(topics))
        wait_until(lambda: (consumer.poll(0.05), consumer.assignment())[1])
        consumer.commit(offsets=[TopicPartition(t, 0, 6) for t in topics], asynchronous=False)


def migrated_topics(kafka, group, count):
    """Topics in which a subscriber has left only the record "a6" unread."""
    topics = numbered(f"{group}-", count)
    for topic in topics:
        kafka.create_topic(topic)
        kafka.produce(topic, numbered("a", 7))
    migrate(kafka, group, *topics)
    return topics


def run_job(kafka, group, topic, exactly_once=False, **options):
    source = source_for(kafka, group, partial(KafkaSource, exactly_once=exactly_once))
    with Worker(source, Topics.named(topic), ALONE, end=End.latest(), **options) as worker:
        return [record.value().decode() for batch in worker for record in batch]


def describe(kafka, group):
    return results(kafka.admin.describe_consumer_groups([group]))[0]


def expiry_warnings(caplog):
    return [r.message for r in caplog.records if "once had subscribe()" in r.message]


def join_in_step(monkeypatch, count):
    """Hold back the temporary members until `count` of them are about to join."""
    everyone = threading.Barrier(count)

    class InStep(Consumer):
        def subscribe(self, *topics, **callbacks):
            everyone.wait(30)
            super().subscribe(*topics, **callbacks)

    monkeypatch.setattr(expiry, "Consumer", InStep)


def temporary_member(kafka, group, topic, protocol):
    """Another worker's temporary member, which stays until it is closed."""
    settings = {"group.id": group, "group.protocol": protocol, "client.id": TEMPORARY_MEMBER}
    consumer = Consumer(kafka.config | settings | {"enable.auto.commit": False})
    consumer.subscribe([topic])
    wait_until(lambda: (consumer.poll(0.05), consumer.assignment())[1])
    return closing(consumer)


def test_a_periodic_job_keeps_the_offsets_of_a_former_subscriber(
    forgetful_kafka, classic_kafka, caplog
):
    clusters = forgetful_kafka, classic_kafka
    for kafka in clusters:
        kafka.create_topic("a")
        kafka.produce("a", numbered("a", 10))
        migrate(kafka, "job", "a")
        migrate(kafka, "untended", "a")
        assert run_job(kafka, "job", "a") == numbered("a", 4, first=6)
    warnings = expiry_warnings(caplog)
    assert len(warnings) == 1
    assert "has begun that count again" in warnings[0]
    while any(offsets_of(kafka, "untended") for kafka in clusters):
        time.sleep(4)
        assert [run_job(kafka, "job", "a") for kafka in clusters] == [[], []]
    assert [run_job(kafka, "job", "a") for kafka in clusters] == [[], []]


def test_workers_that_start_together_in_such_a_group_all_resume(kafka, name):
    topics = migrated_topics(kafka, name, 4)
    jobs = [in_background(partial(run_job, kafka, name, topic)) for topic in topics]
    assert [job.result(60) for job in jobs] == [["a6"]] * 4


def test_workers_that_join_at_the_same_moment_do_not_hold_each_other_up(
    kafka, name, monkeypatch, caplog
):
    topics = migrated_topics(kafka, name, 12)
    join_in_step(monkeypatch, 12)
    jobs = [in_background(partial(run_job, kafka, name, topic)) for topic in topics]
    assert [job.result(60) for job in jobs] == [["a6"]] * 12
    assert expiry_warnings(caplog) == []
    group = describe(kafka, name)
    assert (group.type, group.members) == (ConsumerGroupType.CONSUMER, [])


def test_workers_share_a_join_on_an_older_broker(classic_kafka, name, caplog):
    kafka = classic_kafka
    topics = migrated_topics(kafka, name, 6)
    with temporary_member(kafka, name, topics[0], "classic"):
        job = in_background(partial(run_job, kafka, name, topics[0]))
        (warning,) = wait_until(lambda: expiry_warnings(caplog))
    assert "Another worker is beginning that count again" in warning
    assert job.result(60) == ["a6"]
    jobs = [in_background(partial(run_job, kafka, name, topic)) for topic in topics[1:]]
    assert [job.result(60) for job in jobs] == [["a6"]] * 5
    assert describe(kafka, name).members == []


def test_a_late_temporary_member_does_not_overwrite_a_transaction(kafka, name, monkeypatch):
    early, late, exact = migrated_topics(kafka, name, 3)
    read = []

    def run_exactly_once():
        read.extend(run_job(kafka, name, exact, exactly_once=True))

    class Late(Consumer):
        def subscribe(self, *topics, **callbacks):
            monkeypatch.setattr(expiry, "Consumer", Consumer)
            read.extend(run_job(kafka, name, early))
            super().subscribe(*topics, **callbacks)

        def commit(self, **arguments):
            run_exactly_once()  # Kafka accepts a transaction's offsets in spite of the member.
            return super().commit(**arguments)

    monkeypatch.setattr(expiry, "Consumer", Late)
    assert run_job(kafka, name, late) == ["a6"]
    run_exactly_once()
    assert read == ["a6", "a6"]


def test_no_transaction_begins_while_a_temporary_member_may_commit(kafka, name):
    (topic,) = migrated_topics(kafka, name, 1)
    with (
        temporary_member(kafka, name, topic, "consumer"),
        pytest.raises(SourceError, match="another worker has joined"),
    ):
        run_job(kafka, name, topic, exactly_once=True, tuning=Tuning(open_timeout=1))
    assert run_job(kafka, name, topic, exactly_once=True) == ["a6"]


def test_the_offsets_of_a_shard_that_starts_later_are_committed_again(kafka, name):
    first, later = migrated_topics(kafka, name, 2)
    assert run_job(kafka, name, first) == ["a6"]
    assert kafka.committed(name)[later, 0] == (6, "kept by partition-discovery")
    assert run_job(kafka, name, later) == ["a6"]


def test_an_idle_workers_offsets_outlive_the_retention(forgetful_kafka, name):
    kafka = forgetful_kafka
    kafka.create_topic(name)
    kafka.produce(name, numbered("a", 10))
    with Application(source_for(kafka, name), Topics.named(name), defaults=True) as app:
        app.until(lambda: offsets_of(kafka, name) == {(name, 0): 10})
        commit_as_a_tool(kafka, "younger", (name, 0, 10))
        while offsets_of(kafka, "younger"):
            time.sleep(1)
            # Checked while it runs, since the commit at close would hide an expiry.
            assert offsets_of(kafka, name) == {(name, 0): 10}
    kafka.produce(name, ["next"])
    with Application(source_for(kafka, name), Topics.named(name)) as restarted:
        restarted.until_read("next")
    assert restarted.values == ["next"]
