"""Topics that appear, grow, vanish and come back under a running or resting worker."""

import time
from contextlib import ExitStack

import pytest

from discovery import (
    DataLost,
    NoTopicsMatch,
    Partition,
    PartitionsAdded,
    Shard,
    TopicDeleted,
    TopicMissing,
    TopicRecreated,
    Topics,
    Tuning,
    Worker,
)
from tests.connectors.kafka.recreation import (
    NEW_LENGTHS,
    OLD,
    assert_reads_the_new_topic_whole,
    recreate,
)
from tests.connectors.kafka.workers import (
    Application,
    Misreporting,
    Process,
    commit_as_a_tool,
    numbered,
    offsets_of,
    source_for,
    under,
)
from tests.support import wait_until


def test_a_new_partition_is_found_at_default_settings(kafka, name):
    kafka.create_topic(name)
    with Application(source_for(kafka), Topics.named(name), defaults=True) as app:
        kafka.grow_topic(name, 2)
        kafka.produce(name, ["late"], partition=1)
        app.until(lambda: app.values == ["late"], timeout=10)


def test_a_new_topic_does_not_replay_uncommitted_ones(kafka, name):
    kafka.create_topic(f"{name}-1")
    kafka.produce(f"{name}-1", numbered("a", 10))
    with Application(source_for(kafka), under(name)) as app:
        app.until_read("a9")
        kafka.create_topic(f"{name}-2")
        kafka.produce(f"{name}-2", ["b"])
        app.until_read("b")
        kafka.produce(f"{name}-1", ["a10"])
        app.until_read("a10")
    assert app.values == [*numbered("a", 10), "b", "a10"]


def test_partitions_that_were_unlisted_at_first_are_each_read_once(kafka, name):
    kafka.create_topic(name, 5)
    for id in range(5):
        kafka.produce(name, [f"p{id}"], id)
    source = source_for(kafka, name, Misreporting)
    source.shows = lambda partition: partition.id in (1, 4)
    with Application(source, Topics.named(name)) as app:
        app.until_read("p1", "p4")
        assert len(app.worker.assignment()) == 2
        source.shows = lambda partition: True
        app.until_read(*numbered("p", 5))
        app.let_rounds_pass()
    assert sorted(app.values) == numbered("p", 5)


def test_a_missing_topic_is_named_and_awaited_while_the_rest_is_read(kafka, name):
    real, absent = f"{name}-real", f"{name}-absent"
    kafka.create_topic(real)
    kafka.produce(real, ["first"])
    with Application(source_for(kafka, name), Topics.named(real, absent)) as app:
        app.until_read("first")
        app.let_rounds_pass()
        assert app.worker.status().missing == (absent,)
        assert absent not in kafka.admin.list_topics(timeout=30).topics
        kafka.create_topic(absent)
        kafka.produce(absent, ["second"])
        app.until_read("second")
        assert app.worker.status().missing == ()
    assert app.events(TopicMissing) == [TopicMissing(absent)]


def test_a_pattern_with_no_match_is_reported_and_awaited(kafka, name):
    with Application(source_for(kafka, name), under(name)) as app:
        app.let_rounds_pass()
        kafka.create_topic(f"{name}-1")
        kafka.produce(f"{name}-1", ["first"])
        app.until_read("first")
    assert app.events(NoTopicsMatch) == [NoTopicsMatch(under(name))]


def test_a_deleted_topic_is_reported_once_while_the_others_flow(kafka, name):
    doomed, kept = f"{name}-a", f"{name}-b"
    kafka.create_topic(doomed, 2)
    kafka.create_topic(kept)
    kafka.produce(doomed, ["a"])
    with Application(source_for(kafka, name), under(name)) as app:
        app.until_read("a")
        kafka.delete_topic(doomed)
        kafka.produce(kept, ["during"])
        app.until_event(TopicDeleted)
        kafka.produce(kept, ["after"])
        app.until_read("after")
        assert app.worker.assignment() == [Partition(kept, 0)]
        assert app.worker.status().missing == ()
    assert app.values == ["a", "during", "after"]
    news = [event for event in app.events() if not isinstance(event, PartitionsAdded)]
    assert news == [TopicDeleted(doomed, ())]


def test_a_deletion_gives_the_range_that_was_never_read(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, numbered("a", 3))
    with Application(source_for(kafka, name), Topics.named(name)) as app:
        app.until_read("a2")
        app.worker.pause(name)
        kafka.produce(name, numbered("a", 7, first=3))
        app.until(lambda: app.worker.status().partitions[0].end == 10)
        kafka.delete_topic(name)
        assert app.until_event(TopicDeleted).unread == ((Partition(name, 0), range(3, 10)),)


def test_a_deleted_topic_that_returns_with_fewer_partitions_is_read(kafka, name):
    topic = f"{name}-a"
    kafka.create_topic(topic, 3)
    kafka.produce(topic, OLD)
    with Application(source_for(kafka, name), under(name)) as app:
        app.until_read(*OLD)
        kafka.delete_topic(topic)
        app.until_event(TopicDeleted)
        kafka.create_topic(topic, 1)
        kafka.produce(topic, numbered("new", 80))
        app.until_read("new79")
        assert app.worker.assignment() == [Partition(topic, 0)]
    assert app.values == OLD + numbered("new", 80)


def test_a_topic_that_was_only_hidden_resumes_where_it_was(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, OLD)
    source = source_for(kafka, kind=Misreporting)
    with Application(source, Topics.named(name)) as app:
        app.until_read(*OLD)
        source.shows = lambda partition: False
        app.until_event(TopicDeleted)
        kafka.produce(name, ["later"])
        source.shows = lambda partition: True
        app.until_read("later")
    assert app.values == [*OLD, "later"]


@NEW_LENGTHS
@pytest.mark.parametrize("by_pattern", [False, True], ids=["named", "pattern"])
def test_a_topic_recreated_between_two_rounds_is_read_from_zero(kafka, name, length, by_pattern):
    topic, neighbour = f"{name}-a", f"{name}-b"
    for each in topic, neighbour:
        kafka.create_topic(each)
    kafka.produce(topic, OLD)
    kafka.produce(neighbour, ["b0"])
    source = source_for(kafka, name, Misreporting)
    with Application(source, under(name) if by_pattern else Topics.named(topic, neighbour)) as app:
        app.until_read(*OLD, "b0")
        with source.between_two_rounds():
            new = recreate(kafka, topic, length)
        assert_reads_the_new_topic_whole(app, new)
        kafka.produce(neighbour, ["b1"])
        app.until_read("b1")
    assert [value for value in app.values if value[0] == "b"] == ["b0", "b1"]
    assert offsets_of(kafka, name) == {(topic, 0): length, (neighbour, 0): 2}


def test_out_of_range_on_a_recreated_topic_is_not_called_loss(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, OLD)
    # No round is due and nothing is committed, so only the reader can notice.
    options = {"discovery_interval": 600, "on_data_loss": "continue"}
    with Application(source_for(kafka), Topics.named(name), defaults=True, **options) as app:
        app.until_read(*OLD)
        assert_reads_the_new_topic_whole(app, recreate(kafka, name, 10))
    assert app.events(DataLost) == []


def test_a_topic_recreated_again_and_again_is_read_whole_each_time(kafka, name):
    kafka.create_topic(name)
    with Application(source_for(kafka, name), Topics.named(name), tuning=Tuning()) as app:
        for life, partitions in enumerate([3, 1, 2]):
            kafka.recreate_topic(name, partitions)
            values = numbered(f"life{life}-", 5 + life)
            kafka.produce(name, values, partition=partitions - 1)
            app.until_read(*values)
            app.until(lambda count=partitions: len(app.worker.assignment()) == count)
    assert len(app.events(TopicRecreated)) == 3


def test_an_ack_from_before_a_recreation_does_not_move_the_new_topic(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, OLD)
    events = []
    source = source_for(kafka, name, Misreporting)
    with Worker(source, Topics.named(name), Shard(0, 1), on_event=events.append) as worker:
        stale = worker.poll(30)
        with source.between_two_rounds():
            recreate(kafka, name, 10)
        while (batch := worker.poll(30))[0].value() != b"new0":
            batch.ack()
        stale.ack()
        worker.commit()
        assert any(isinstance(event, TopicRecreated) for event in events)
        assert offsets_of(kafka, name).get((name, 0), 0) == 0


@NEW_LENGTHS
@pytest.mark.parametrize("late_commit", [False, True], ids=["clean", "late-commit"])
def test_a_topic_recreated_while_down_is_read_from_zero(kafka, name, length, late_commit):
    kafka.create_topic(name)
    kafka.produce(name, OLD)
    with Application(source_for(kafka, name), Topics.named(name)) as app:
        app.until_read(*OLD)
    old_commit = kafka.committed(name)[name, 0]
    new = recreate(kafka, name, length)
    if late_commit:  # The broker accepts one that was meant for the old topic.
        commit_as_a_tool(kafka, name, (name, 0, *old_commit))
    with Application(source_for(kafka, name), Topics.named(name)) as app:
        app.until_read(new[-1])
    assert app.values == new


def test_six_workers_close_right_after_their_topic_is_deleted(kafka, name):
    kafka.create_topic(name, 6)
    with ExitStack() as stack:
        workers = [
            stack.enter_context(Worker(source_for(kafka, name), Topics.named(name), Shard(i, 6)))
            for i in range(6)
        ]
        for id in range(6):
            kafka.produce(name, ["record"], id)
        batches = [worker.poll(30) for worker in workers]
        kafka.delete_topic(name)
        for worker, batch in zip(workers, batches, strict=True):
            batch.ack()
            began = time.monotonic()
            worker.close(timeout=10)
            assert time.monotonic() - began < 10
            assert worker.status().state == "closed"


def test_three_processes_started_apart_read_each_record_once(kafka, name, tmp_path):
    config, expected = kafka.config | {"group.id": name}, []

    def fill(topic, ids):
        for id in ids:
            expected.append(f"{topic}:{id}")
            kafka.produce(topic, expected[-1:], id)

    with ExitStack() as stack:
        fleet = []
        for index, tenant in enumerate("cab"):
            share = f"{name}-.*", (index, 3), "spread"
            process = Process(tmp_path / tenant, config, *share, PYTHONHASHSEED=str(index + 1))
            fleet.append(stack.enter_context(process))
            kafka.create_topic(f"{name}-{tenant}", 3)
            fill(f"{name}-{tenant}", range(3))
        kafka.grow_topic(f"{name}-c", 6)
        fill(f"{name}-c", range(3, 6))
        wait_until(lambda: sum(offsets_of(kafka, name).values()) == len(expected))
    assert sorted(value for process in fleet for value in process.values) == sorted(expected)
    assert [len(process.values) for process in fleet] == [4, 4, 4]
