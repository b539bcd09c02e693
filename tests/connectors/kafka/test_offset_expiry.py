"""Kafka drops the offsets of a group with no members, one by one, as they grow old."""

import time
from contextlib import closing
from functools import partial

import pytest
from confluent_kafka import Consumer, TopicPartition

from discovery import End, Topics, Worker
from discovery.runtime.waiting import in_background
from tests.brokers import start_cluster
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


def run_job(kafka, group, topic):
    with Worker(source_for(kafka, group), Topics.named(topic), ALONE, end=End.latest()) as worker:
        return [record.value().decode() for batch in worker for record in batch]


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
    warnings = [r.message for r in caplog.records if "once had subscribe()" in r.message]
    assert len(warnings) == 1
    assert "has begun that count again" in warnings[0]
    while any(offsets_of(kafka, "untended") for kafka in clusters):
        time.sleep(4)
        assert [run_job(kafka, "job", "a") for kafka in clusters] == [[], []]
    assert [run_job(kafka, "job", "a") for kafka in clusters] == [[], []]


def test_workers_that_start_together_in_such_a_group_all_resume(kafka, name):
    topics = numbered(f"{name}-", 4)
    for topic in topics:
        kafka.create_topic(topic)
        kafka.produce(topic, numbered("a", 7))
    migrate(kafka, name, *topics)
    jobs = [in_background(partial(run_job, kafka, name, topic)) for topic in topics]
    assert [job.result(60) for job in jobs] == [["a6"]] * 4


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
