"""Where reading begins."""

from datetime import UTC, datetime, timedelta

import pytest

from discovery import ConfigError, Partition, RecordsSkipped, Shard, Start, Topics
from tests.connectors.kafka.workers import (
    Application,
    Misreporting,
    claims_of,
    commit_as_a_tool,
    numbered,
    offsets_of,
    produce_stamped,
    source_for,
    under,
)

WITH_AND_WITHOUT_GROUP = pytest.mark.parametrize("grouped", [True, False], ids=["group", "none"])


@pytest.fixture
def topic(kafka, name):
    kafka.create_topic(topic := f"{name}-a", 2)
    kafka.produce(topic, numbered("a", 10), 0)
    kafka.produce(topic, numbered("b", 10), 1)
    return topic


def test_starts_at_earliest_and_a_restart_at_the_commit(kafka, name, topic):
    with Application(source_for(kafka, name), under(name)) as app:
        app.until_read("a9", "b9")
    assert sorted(app.values) == numbered("a", 10) + numbered("b", 10)
    kafka.produce(topic, ["next"])
    with Application(source_for(kafka, name), under(name)) as app:
        app.until_read("next")
    assert app.values == ["next"]


@WITH_AND_WITHOUT_GROUP
def test_latest_says_what_it_skips_and_does_not_apply_to_late_partitions(
    kafka, name, topic, grouped
):
    source = source_for(kafka, grouped and name, kind=Misreporting)
    with Application(source, under(name), start=Start.latest()) as app:
        with source.between_two_rounds():
            kafka.produce(topic, ["next"])
            kafka.grow_topic(topic, 4)
            kafka.produce(topic, numbered("c", 50), 2)
            kafka.produce(topic, numbered("d", 50), 3)
        app.until_read("next", "c49", "d49")
    assert sorted(app.values) == sorted(["next", *numbered("c", 50), *numbered("d", 50)])
    (event,) = app.events(RecordsSkipped)
    assert event.skipped == tuple((Partition(topic, id), range(10)) for id in (0, 1))


def test_latest_skips_nothing_that_was_written_or_created_while_down(kafka, name, topic):
    with Application(source_for(kafka, name), under(name), start=Start.latest()):
        pass
    kafka.produce(topic, ["written"])
    kafka.create_topic(f"{name}-b")
    kafka.produce(f"{name}-b", ["created"])
    with Application(source_for(kafka, name), under(name), start=Start.latest()) as app:
        app.until_read("written", "created")
    assert len(app.values) == 2
    assert app.events(RecordsSkipped) == []


def test_a_group_that_has_lost_every_commit_starts_anew_and_says_so(kafka, name, topic):
    with Application(source_for(kafka, name), under(name), start=Start.latest()):
        pass
    kafka.recreate_topic(topic)  # Kafka deletes the group's offsets with it.
    kafka.produce(topic, ["new"])
    with Application(source_for(kafka, name), under(name), start=Start.latest()) as app:
        assert app.until_event(RecordsSkipped).skipped == ((Partition(topic, 0), range(1)),)


def test_a_worker_that_starts_later_begins_where_the_first_one_fixed_latest(kafka, name, topic):
    options = {"start": Start.latest()}
    with Application(source_for(kafka, name), under(name), Shard(0, 2), **options):
        assert offsets_of(kafka, name) == {(topic, 0): 10, (topic, 1): 10}
        unowned = claims_of(kafka, name)[topic, 1]
        assert unowned.topic_id and not unowned.owner
        kafka.produce(topic, ["between"], 1)
        with Application(source_for(kafka, name), under(name), Shard(1, 2), **options) as second:
            second.until_read("between")
    assert second.values == ["between"]


def test_latest_with_a_group_and_no_topic_is_refused(kafka, name):
    with pytest.raises(ConfigError, match="start at earliest"):
        Application(source_for(kafka, name), under(name), start=Start.latest()).worker.open()


@WITH_AND_WITHOUT_GROUP
def test_a_timestamp_starts_at_the_first_record_that_is_not_older(kafka, name, grouped):
    kafka.create_topic(name, 3)
    moment, minute = datetime.now(UTC).replace(microsecond=0), timedelta(minutes=1)
    stamps = {"before": moment - minute, "at": moment, "after": moment + minute}
    produce_stamped(kafka, name, stamps, 0)
    produce_stamped(kafka, name, {"only-older": moment - minute}, 1)
    source = source_for(kafka, grouped and name)
    with Application(source, Topics.named(name), start=Start.timestamp(moment)) as app:
        kafka.produce(name, ["next1"], 1)
        kafka.produce(name, ["next2"], 2)
        app.until_read("after", "next1", "next2")
    assert sorted(app.values) == ["after", "at", "next1", "next2"]


def test_given_offsets_apply_where_the_group_has_no_commit(kafka, name, topic):
    kafka.grow_topic(topic, 3)
    kafka.produce(topic, ["c0"], 2)
    commit_as_a_tool(kafka, name, (topic, 1, 9))
    start = Start.offsets({(topic, 0): 8, (topic, 1): 2})
    with Application(source_for(kafka, name), under(name), start=start) as app:
        app.until_read("a9", "b9", "c0")
    assert sorted(app.values) == ["a8", "a9", "b9", "c0"]


def test_an_offset_function_outranks_the_group(kafka, name, topic):
    commit_as_a_tool(kafka, name, (topic, 0, 2), (topic, 1, 10))
    start = Start.offsets(lambda partition: 8 + partition.id)
    with Application(source_for(kafka, name), under(name), start=start) as app:
        app.until_read("a9", "b9")
    assert sorted(app.values) == ["a8", "a9", "b9"]
