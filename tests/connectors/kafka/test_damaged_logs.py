"""Logs that are changed on the broker's disk, as by a fault or an unclean election."""

import re

import pytest

from discovery import DataLossError, Partition, PartitionsAdded, Topics, TopicUnreadable
from tests.connectors.kafka.applications import open_transaction
from tests.connectors.kafka.workers import Application, numbered, offsets_of, source_for, under


def cut_back_and_regrow(kafka, topic, size):
    kafka.kill()
    with kafka.segment(topic).open("r+b") as segment:
        segment.truncate(size)
    kafka.heal()
    kafka.produce(topic, numbered("new", 100))


def test_a_log_that_is_cut_back_and_regrows_is_a_loss(fragile_kafka, name):
    kafka, topics = fragile_kafka, Topics.named(name)
    kafka.create_topic(name)
    kafka.produce(name, numbered("a", 50))
    size = kafka.segment(name).stat().st_size
    kafka.produce(name, numbered("a", 50, first=50))
    with Application(source_for(kafka, f"{name}-down"), topics) as down:
        down.until_read("a99")
    with Application(source_for(kafka, f"{name}-paused"), topics) as paused:
        paused.until_read("a99")
        paused.worker.pause(name)
        paused.let_rounds_pass()
        cut_back_and_regrow(kafka, name, size)
        paused.worker.resume(name)
        errors = [paused.until_failed(60)]
    assert len(paused.values) == 100
    for group in ("paused", "down"):
        with Application(source_for(kafka, f"{name}-{group}"), topics) as restarted:
            errors.append(restarted.until_failed())
        assert restarted.values == []
    assert [(type(error), error.offset) for error in errors] == [(DataLossError, 100)] * 3

    with Application(source_for(kafka, f"{name}-down"), topics, on_data_loss="continue") as app:
        app.until_read("new99")
    assert app.values == numbered("a", 50) + numbered("new", 100)


def test_a_change_of_leader_alone_is_no_loss(fragile_kafka, name):
    """The marker of the second partition's transaction is written in a later epoch."""
    kafka, topics = fragile_kafka, Topics.named(name)
    kafka.create_topic(name, 2)
    kafka.produce(name, ["a"])
    with open_transaction(kafka, name, ["b"], partition=1):
        kafka.kill()
        kafka.heal()
    with Application(source_for(kafka, name), topics) as first:
        first.until(lambda: offsets_of(kafka, name) == {(name, 0): 1, (name, 1): 2})
    for partition in (0, 1):
        kafka.produce(name, [f"next{partition}"], partition)
    with Application(source_for(kafka, name), topics) as second:
        second.until_read("next0", "next1")
    assert (len(second.values), list(map(type, second.events()))) == (2, [PartitionsAdded])


@pytest.mark.parametrize(("at", "cause"), [(8, "CORRUPT|Invalid message"), (70, "CRC")], ids=str)
def test_a_damaged_batch_stops_its_partition_alone_until_it_is_mended(fragile_kafka, name, at, cause):
    kafka, damaged, other = fragile_kafka, f"{name}-a", f"{name}-b"
    for topic in (damaged, other):
        kafka.create_topic(topic)
    kafka.produce(damaged, ["before"])
    path = kafka.segment(damaged)
    at += path.stat().st_size
    for value in ("damaged", "after"):
        kafka.produce(damaged, [value])

    def overwrite(data):
        with path.open("r+b") as segment:
            segment.seek(at)
            segment.write(data)

    intact = path.read_bytes()[at : at + 4]
    overwrite(bytes(4))
    with Application(source_for(kafka, name), under(name)) as app:
        event = app.until_event(TopicUnreadable)
        assert str(Partition(damaged, 0)) in event.error
        assert re.search(cause, event.error), event.error
        kafka.produce(other, ["flows"])
        app.until_read("flows")
        assert app.values == ["before", "flows"]
        overwrite(intact)
        app.until_read("after")
        app.until(lambda: not app.worker.status().unreadable)
    assert app.values == ["before", "flows", "damaged", "after"]
