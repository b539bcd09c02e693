"""Positions that are no longer in the log."""

import time

import pytest

from discovery import (
    DataLossError,
    DataLost,
    Partition,
    PartitionsAdded,
    RecordsSkipped,
    Topics,
    Worker,
)
from tests.connectors.kafka.workers import (
    ALONE,
    Application,
    commit_as_a_tool,
    numbered,
    offsets_of,
    source_for,
    under,
)


@pytest.fixture
def topic(kafka, name):
    kafka.create_topic(name, 2)
    kafka.produce(name, numbered("a", 100))
    return name


def test_an_expired_offset_fails_with_the_range_until_the_loss_is_accepted(kafka, topic):
    commit_as_a_tool(kafka, topic, (topic, 0, 10))
    kafka.delete_records(topic, 0, before=50)
    source, topics = source_for(kafka, topic), Topics.named(topic)
    for _ in range(2):  # A supervisor's restart must not get past it.
        with Application(source, topics) as app:
            error = app.until_failed()
        assert isinstance(error, DataLossError)
        assert (error.partition, error.lost) == (Partition(topic, 0), range(10, 50))
        assert "10 to 49" in str(error)
        assert app.values == []
        assert offsets_of(kafka, topic)[topic, 0] == 10

    with Application(source, topics, on_data_loss="continue") as app:
        app.until_read("a99")
    assert app.seen[1:] == [DataLost(Partition(topic, 0), 10, 50, 100), *numbered("a", 50, 50)]
    assert offsets_of(kafka, topic)[topic, 0] == 100


def test_records_that_expire_under_a_running_worker_disturb_only_their_partition(kafka, topic):
    kafka.produce(topic, ["b0"], 1)
    with Application(source_for(kafka, topic), Topics.named(topic), on_data_loss="continue") as app:
        app.until_read("a99", "b0")
        app.worker.pause(Partition(topic, 0))
        app.let_rounds_pass()
        kafka.produce(topic, numbered("a", 20, first=100))
        kafka.delete_records(topic, 0, before=110)
        app.worker.resume(Partition(topic, 0))
        app.until_read("a119")
        kafka.produce(topic, ["b1"], 1)
        app.until_read("b1")
    assert [event.lost for event in app.events(DataLost)] == [range(100, 110)]
    assert app.values[101:] == [*numbered("a", 10, first=110), "b1"]


def test_an_offset_past_the_end_of_a_truncated_log_is_reported(kafka, topic):
    # What a group is left with when an unclean election cuts the log back.
    commit_as_a_tool(kafka, topic, (topic, 0, 150))
    with Application(source_for(kafka, topic), Topics.named(topic)) as app:
        error = app.until_failed()
    assert isinstance(error, DataLossError)
    assert (error.offset, error.latest, error.lost) == (150, 100, range(0))

    with Application(source_for(kafka, topic), Topics.named(topic), on_data_loss="continue") as app:
        app.until_read("a99")
    assert app.seen[1:] == [DataLost(Partition(topic, 0), 150, 0, 100), *numbered("a", 100)]


def test_an_offset_at_the_start_of_an_emptied_log_is_no_loss(kafka, topic):
    commit_as_a_tool(kafka, topic, (topic, 0, 100))
    kafka.delete_records(topic, 0, before=100)
    with Application(source_for(kafka, topic), Topics.named(topic)) as app:
        kafka.produce(topic, ["next"])
        app.until_read("next")
    assert [type(event) for event in app.events()] == [PartitionsAdded]


def test_a_new_partition_that_has_partly_expired_says_so(kafka, topic):
    kafka.delete_records(topic, 0, before=30)
    with Application(source_for(kafka, topic), Topics.named(topic)) as app:
        app.until_read("a99")
    assert app.until_event(RecordsSkipped).skipped == ((Partition(topic, 0), range(30)),)
    assert app.values == numbered("a", 70, first=30)


def test_one_loss_beside_a_busy_topic_is_reported_once(kafka, name):
    cut, busy, events = f"{name}-cut", f"{name}-busy", []
    for topic, count in ((cut, 10), (busy, 200_000)):
        kafka.create_topic(topic)
        kafka.produce(topic, ["x" * 50] * count)
    commit_as_a_tool(kafka, name, (cut, 0, 1000))
    offsets, options = {cut: [], busy: []}, {"on_data_loss": "continue", "on_event": events.append}
    with Worker(source_for(kafka, name), under(name), ALONE, **options) as worker:
        # Slowly, and then on until a second report would have come.
        while (batch := worker.poll(3)) or len(offsets[busy]) < 200_000 or not offsets[cut]:
            if batch:
                offsets[batch.partition.topic] += [record.offset() for record in batch]
                time.sleep(0.01)
                batch.ack()
    assert offsets[cut] == list(range(10))
    assert len([event for event in events if isinstance(event, DataLost)]) == 1
