"""Once a partition's leader epoch has risen, a Consumer goes silent on the topic's successor."""

import pytest

from discovery import PartitionsAdded, TopicDeleted, Topics, Tuning
from tests.connectors.kafka.recreation import OLD, assert_reads_the_new_topic_whole, recreate
from tests.connectors.kafka.workers import Application, Misreporting, numbered, source_for
from tests.support import wait_until


def test_topics_recreated_after_a_broker_restart_are_read_from_zero(fragile_kafka, name):
    kafka = fragile_kafka
    # One restart serves every case, since it takes longer than all of them.
    topics = shorter, longer, deleted, paused, down = numbered(f"{name}-", 5)
    for topic in topics:
        kafka.create_topic(topic)
    kafka.restart()
    kafka.heal()
    for topic in topics:
        kafka.produce(topic, OLD)

    for topic, length in (shorter, 10), (longer, 80):
        source = source_for(kafka, name, Misreporting)
        with Application(source, Topics.named(topic)) as app:
            app.until_read(*OLD)
            with source.between_two_rounds():
                new = recreate(kafka, topic, length)
            assert_reads_the_new_topic_whole(app, new)

    with Application(source_for(kafka, name), Topics.named(deleted)) as app:
        app.until_read(*OLD)
        kafka.delete_topic(deleted)
        app.until_event(TopicDeleted)
        kafka.create_topic(deleted)
        kafka.produce(deleted, ["back"])
        app.until(lambda: "back" in app.values, timeout=15)  # Before the fetchers' routine renewal.

    with Application(source_for(kafka, name), Topics.named(paused), tuning=Tuning()) as app:
        app.until_read(*OLD)
        app.worker.pause(paused)
        new = recreate(kafka, paused, 80)
        app.until(lambda: len(app.events(PartitionsAdded)) == 2)
        assert app.values == OLD
        app.worker.resume(paused)
        assert_reads_the_new_topic_whole(app, new)

    with Application(source_for(kafka, name), Topics.named(down)) as app:
        app.until_read(*OLD)
    new = recreate(kafka, down, 80)
    with Application(source_for(kafka, name), Topics.named(down)) as app:
        app.until_read(new[-1])
    assert app.values == new


def test_a_restart_and_an_empty_listing_lose_no_position(fragile_kafka, name):
    kafka = fragile_kafka
    kafka.create_topic(name)
    kafka.produce(name, numbered("a", 100))
    source = source_for(kafka, name, Misreporting)
    with Application(source, Topics.named(name), tuning=Tuning()) as app:
        app.until_read("a99")
        kafka.restart()
        kafka.heal()
        source.shows = lambda partition: False
        app.until(lambda: app.worker.status().missing)
        source.shows = lambda partition: True
        kafka.produce(name, numbered("a", 100, first=100))
        app.until_read("a199")
        app.until(lambda: not app.worker.status().missing)
    assert app.values == numbered("a", 200)
    assert len(app.events(PartitionsAdded)) == 1


@pytest.mark.timeout(300)
def test_topics_recreated_after_their_leader_moved_are_read_from_zero(three_nodes, name):
    kafka, topics = three_nodes, numbered(f"{name}-", 2)
    for topic in topics:
        kafka.create_topic(topic, 3)  # Every node leads one.
    node = kafka.leader(topics[0])
    moved = [next(id for id in range(3) if kafka.leader(t, id) == node) for t in topics]
    sources = [source_for(kafka, topic, Misreporting) for topic in topics]
    with (
        Application(sources[0], Topics.named(topics[0]), tuning=Tuning()) as first,
        Application(sources[1], Topics.named(topics[1]), tuning=Tuning()) as second,
    ):
        kafka.stop(node)
        wait_until(lambda: kafka.leader(topics[0]) not in (node, -1))
        kafka.heal()
        for app, source, topic, id, length in zip(
            (first, second), sources, topics, moved, (10, 80), strict=True
        ):
            kafka.produce(topic, OLD, id)
            app.until_read(*OLD)
            with source.between_two_rounds():
                kafka.recreate_topic(topic, 3)
                kafka.produce(topic, new := numbered("new", length), id)
            assert_reads_the_new_topic_whole(app, new)
