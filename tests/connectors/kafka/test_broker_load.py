"""What discovery asks of a cluster, counted by the clients themselves."""

import logging
import time

import pytest
from confluent_kafka.admin import NewTopic

from discovery import TopicDeleted, Topics
from tests.brokers.topics import results
from tests.connectors.kafka.traffic import Traffic
from tests.connectors.kafka.workers import Application, numbered, source_for, under


def test_deleted_topics_are_forgotten_at_default_settings(kafka, name, caplog):
    caplog.set_level(logging.INFO, "discovery")
    *doomed, kept = topics = numbered(f"{name}-", 20)
    for topic in topics:
        kafka.create_topic(topic)
    traffic = Traffic()
    with Application(
        source_for(kafka, name, **traffic.settings), under(name), defaults=True
    ) as app:
        app.until(lambda: traffic.topics() == set(topics))
        caplog.clear()

        def delete_and_wait():
            results(kafka.admin.delete_topics(doomed))
            app.until(lambda: len(app.events(TopicDeleted)) == 19)
            app.until(lambda: traffic.topics() == {kept}, timeout=50)

        began, cpu = time.monotonic(), time.process_time()
        meanwhile = traffic.during(delete_and_wait)
        seconds, cpu = time.monotonic() - began, time.process_time() - cpu
        afterwards = traffic.during(lambda: app.let_rounds_pass(4))
        kafka.produce(kept, ["flows"])
        app.until_read("flows")
    assert len(caplog.records) == 19
    assert meanwhile.total() - meanwhile["received"] < 40 * seconds
    assert cpu < 0.2 * seconds, "a retry loop would spin"
    assert afterwards["Metadata"] <= 12


@pytest.fixture
def unrelated(kafka, name):
    """Enough topics that one listing of them outweighs everything else a worker receives."""
    topics = numbered(f"other-{name}-".ljust(200, "x"), 300)
    results(kafka.admin.create_topics([NewTopic(topic, 1) for topic in topics]))
    yield sum(map(len, topics))
    results(kafka.admin.delete_topics(topics))


def test_unrelated_topics_are_never_listed_for_a_name_nor_described_for_a_pattern(
    kafka, name, unrelated
):
    kafka.create_topic(topic := f"{name}-a")
    for topics, listings in (Topics.named(topic), 0), (under(name), 1):
        traffic = Traffic()
        with Application(source_for(kafka, f"{name}{listings}", **traffic.settings), topics) as app:
            kafka.produce(topic, [f"record{listings}"])
            app.until_read(f"record{listings}")
            app.let_rounds_pass(20)
            received, rounds = traffic.settled()["received"], app.worker.status().counters.rounds
        # One listing of this shared broker holds the other tests' topics too.
        listing = Traffic.of_one_listing(kafka.config)
        assert listing > unrelated
        assert received < (listings * rounds * 1.3 + 1) * listing
