"""Pauses, rollbacks, gaps, deletions and transactions, where two or more of them meet."""

import pytest

from discovery import (
    CommitError,
    DataLost,
    Partition,
    Shard,
    TopicDeleted,
    Topics,
    Tuning,
    Worker,
)
from discovery.testing import MemoryCluster, MemorySource
from tests.support import FakeClock
from tests.worker.stepping import Stepped
from tests.worker.stores import Faults, FaultySource

A0 = Partition("a", 0)


@pytest.fixture
def cluster():
    cluster = MemoryCluster()
    for topic in ("a", "b", "out"):
        cluster.create_topic(topic)
    cluster.produce("a", [*"01234567"])
    return cluster


@pytest.fixture
def worker(cluster):
    def make(*, transactional=False, on_data_loss="continue", **tuning):
        return Stepped(
            cluster,
            FakeClock(),
            source=FaultySource(cluster, Faults(), transactional=transactional),
            topics=Topics.matching("[ab]"),
            on_data_loss=on_data_loss,
            tuning=Tuning(**tuning),
        )

    return make


def finish(batch):
    for record in batch:
        batch.send("out", record.value())
    batch.ack()


def outputs(cluster):
    return "".join(record.value().decode() for record in cluster.records("out"))


def idle(reader, seconds):
    for _ in range(4 * seconds):
        reader.step()
        reader.clock.advance(0.25)


class TestTransactions:
    def test_a_commit_that_was_unreadable_once_does_not_pass_its_outputs(self, cluster, worker):
        reader = worker(transactional=True)
        finish(reader.take())
        store = reader.engine.connection.store
        read, store.read = store.read, lambda _: {}
        with pytest.raises(CommitError):
            reader.commit()
        store.read = read
        reader.close()
        assert (cluster.committed("g")["a", 0], outputs(cluster)) == (8, "01234567")

    def test_a_topic_that_is_only_unlisted_gets_its_offset_with_its_outputs(self, cluster, worker):
        reader = worker(transactional=True)
        batch = reader.take()
        cluster.hidden.add("a")
        idle(reader, 2)
        finish(batch)
        reader.close()
        assert (cluster.committed("g")["a", 0], outputs(cluster)) == (8, "01234567")

    def test_a_deleted_topic_whose_commits_linger_holds_up_no_other(self, cluster, worker):
        reader = worker(transactional=True)
        batch, lingering = reader.take(), cluster.commits["g"][A0]
        cluster.delete_topic("a")
        cluster.commits["g"][A0] = lingering
        reader.engine.config.source.faults.refused = {A0}
        idle(reader, 2)
        finish(batch)
        cluster.produce("b", ["b"])
        finish(reader.take())
        idle(reader, 3)
        assert (cluster.committed("g")["b", 0], outputs(cluster)) == (1, "01234567b")

    def test_a_gap_behind_a_paused_rollback_doubles_nothing(self, cluster, worker):
        reader = worker(transactional=True, batch_size=2, channel_records=8)
        first, second = reader.take(), reader.take()
        finish(second)
        first.rollback()
        reader.pause(["a"])
        cluster.produce("b", ["b"] * 40)
        assert len(reader.read(4)) == 40
        cluster.delete_records("a", 0, before=1)
        reader.pause(["a"], False)
        for _ in range(8):
            for batch in iter(reader.take, None):
                finish(batch)
            reader.clock.advance(0.25)
        reader.close()
        assert outputs(cluster) == "01234567"

    def test_outputs_behind_an_endless_rollback_are_bounded(self, cluster, worker):
        cluster.produce("a", ["x"] * 2000)
        reader = worker(transactional=True, batch_size=10, channel_records=100)
        for _ in range(100):
            for batch in filter(None, [reader.take() for _ in range(5)]):
                finish(batch) if batch.first_offset else batch.rollback()
            reader.clock.advance(0.05)
        assert sum(len(each.outputs) for each in reader.engine.channel.pending_outputs()) <= 100


class TestPauses:
    def test_a_paused_topics_deletion_is_told_with_what_was_never_handed_out(self, cluster, worker):
        reader = worker(batch_size=2)
        reader.take().ack()
        reader.pause(["a"])
        cluster.delete_topic("a")
        assert reader.read(20) == []
        assert reader.saw(TopicDeleted) == [TopicDeleted("a", ((A0, range(2, 8)),))]
        assert not reader.engine.channel.occupied

    def test_a_missing_topics_rolled_back_batch_is_never_dropped(self, cluster, worker):
        reader = worker(batch_size=2, channel_records=8)
        batch = reader.take()
        idle(reader, 1)
        batch.rollback()
        reader.pause(["a"])
        cluster.delete_topic("a")
        idle(reader, 2)
        cluster.produce("b", ["b"] * 20)
        assert reader.read(20) == ["b"] * 20
        reader.pause(["a"], False)
        assert reader.read(1) == [*"01"]
        assert reader.saw(TopicDeleted) == [TopicDeleted("a", ((A0, range(2, 8)),))]

    def test_one_that_was_dropped_before_the_deletion_is_reported(self, cluster, worker):
        reader = worker(batch_size=8, channel_records=8, lag_interval=600)
        cluster.delete_topic("a")
        cluster.create_topic("a")
        reader.read(3)
        cluster.produce("a", [*"012345"])
        idle(reader, 1)
        reader.take().rollback()
        reader.pause(["a"])
        cluster.produce("b", ["b"] * 20)
        idle(reader, 1)
        cluster.delete_topic("a")
        reader.read(20)
        assert reader.saw(TopicDeleted) == [TopicDeleted("a", ((A0, range(6)),))]

    def test_a_pause_that_ends_between_two_steps_of_the_fetch_loop(self, cluster, worker):
        reader = worker()
        reader.take().ack()
        writer = reader.engine.fetch._writer
        follow = writer.follow_changes
        writer.follow_changes = lambda: (follow(), reader.pause([A0]))[0]
        reader.engine.fetch.step(0)
        writer.follow_changes = follow
        reader.pause([A0], False)
        cluster.produce("a", ["new"])
        assert reader.read(1) == ["new"]


class TestGaps:
    def test_a_batch_before_one_is_committed_before_the_event_is_delivered(self, cluster, worker):
        reader = worker(batch_size=2)
        batch = reader.take()
        cluster.produce("a", [*"xyz"])
        cluster.delete_records("a", 0, before=10)
        idle(reader, 2)
        batch.ack()
        reader.commit()
        assert cluster.committed("g")["a", 0] == 2

    def test_many_leave_no_queues_behind(self, cluster, worker):
        reader = worker()
        reader.read()
        for _ in range(20):
            cluster.produce("a", [*"xy"])
            cluster.delete_records("a", 0, before=len(cluster.find("a", 0).records) - 1)
            idle(reader, 2)
            reader.read()
        (earlier,) = reader.engine.assignment.owned[A0].queue.earlier
        assert (len(reader.saw(DataLost)), earlier.earlier) == (20, [])


def test_a_stuck_tenant_with_more_next_batches_than_fit_holds_up_no_other(cluster, worker):
    cluster.grow_topic("a", 64)
    for partition in range(64):
        cluster.produce("a", ["x"] * 40, partition)
    reader = worker(batch_size=10, channel_records=500)
    assert reader.take(exclusive=True)

    def take_with_the_spare_slot(steps):
        for _ in range(steps):
            reader.step()
            reader.clock.advance(0.02)
            if batch := reader.engine.take([], exclusive=True, except_topic="a"):
                return batch
        return None

    assert not take_with_the_spare_slot(200)
    cluster.produce("b", ["small"])
    assert take_with_the_spare_slot(100).partition.topic == "b"


def test_a_close_that_was_interrupted_is_finished_by_the_next(cluster, monkeypatch):
    def interrupt():
        monkeypatch.undo()
        raise KeyboardInterrupt

    worker = Worker(MemorySource(cluster, "g"), Topics.named("a"), Shard(0, 1))
    worker.open()
    worker.poll(30).ack()
    monkeypatch.setattr(worker._engine, "stop", interrupt)
    with pytest.raises(KeyboardInterrupt):
        worker.close()
    worker.close()
    assert cluster.commits["g"][A0].claim.released
    assert cluster.committed("g")["a", 0] == 8
