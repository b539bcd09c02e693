"""Partitions are released and acquired while a worker runs, and a rival takes only its own."""

import re
from functools import partial
from pathlib import Path

import pytest

from discovery import (
    Commit,
    CommitError,
    FencedError,
    Partition,
    PartitionsAdded,
    PartitionsRevoked,
    Shard,
    TopicDeleted,
    Topics,
    Tuning,
    WaitingForOwner,
)
from discovery.testing import MemoryCluster
from discovery.worker.control.states import TRANSITIONS
from tests.support import FakeClock
from tests.worker.stepping import Stepped
from tests.worker.stores import Faults, FaultySource

A0, A1, B0 = Partition("a", 0), Partition("a", 1), Partition("b", 0)


@pytest.fixture
def cluster():
    cluster = MemoryCluster()
    cluster.create_topic("a", 2)
    cluster.create_topic("out")
    cluster.produce("a", [*"0123"])
    return cluster


@pytest.fixture
def worker(cluster):
    options = {"topics": Topics.matching("[ab]"), "tuning": Tuning(batch_size=1)}
    return partial(Stepped, cluster, FakeClock(), **options)


@pytest.fixture(params=[False, True], ids=["plain", "transactional"])
def pair(request, cluster, worker):
    source = partial(FaultySource, cluster, Faults(), transactional=request.param)
    return [worker(source=source(), shard=Shard(index, 2)) for index in range(2)]


def move_a0(pair):
    for each in pair:
        each.pin({A0: 1})


def test_the_architecture_page_draws_the_real_table():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    drawn = set(re.findall(r"(?m)^ +([A-Z_]+) --> ([A-Z_]+)", page))
    assert drawn == {(a.name, b.name) for a, targets in TRANSITIONS.items() for b in targets}


class TestRelease:
    def test_it_waits_for_the_batch_in_hand_and_nothing_comes_twice(self, cluster, pair):
        old, new = pair
        batch = old.take()
        batch.send("out", "0")
        move_a0(pair)
        for _ in range(5):
            assert old.read(1) == new.read() == []
        assert new.saw(WaitingForOwner)
        assert not old.saw(PartitionsRevoked)
        batch.ack()
        assert old.read(1) == []
        assert old.saw(PartitionsRevoked) == [PartitionsRevoked((A0,), lost=False)]
        assert cluster.commits["g"][A0].claim.released
        assert new.read(2) == [*"123"]
        assert (old.held, len(cluster.records("out"))) == (set(), 1)

    def test_a_stuck_batch_delays_it_only_up_to_the_deadline(self, cluster, pair):
        old, new = pair
        stuck = old.take()
        stuck.send("out", "late")
        move_a0(pair)
        old.read(11)
        assert new.read(2) == [*"0123"]
        stuck.ack()
        old.commit()
        assert cluster.committed("g")["a", 0] == 4
        # A transaction writes an output only with its offset.
        assert len(cluster.records("out")) == (not old.engine.channel.holds_outputs_back)

    def test_a_partition_that_is_wanted_again_meanwhile_comes_back(self, pair):
        old, _ = pair
        batch = old.take()
        old.pin({A0: 1})
        old.read(1)
        old.pin({})
        batch.ack()
        assert old.read(4) == [*"123"]
        assert [type(e) for e in old.events] == [
            PartitionsAdded,
            PartitionsRevoked,
            PartitionsAdded,
        ]

    def test_its_last_commit_does_not_undo_a_reset(self, cluster, pair):
        old, new = pair
        old.take().ack()
        move_a0(pair)
        cluster.commits["g"][A0] = Commit(3)
        old.read(1)
        assert old.saw(PartitionsRevoked) == [PartitionsRevoked((A0,), lost=True)]
        assert new.read(2) == ["3"]

    def test_a_pinned_partition_follows_its_topics_life(self, cluster, worker):
        reader = worker(shard=Shard(2, 3), pins={A0: 2})
        assert reader.read(1) == [*"0123"]
        cluster.recreate_topic("a")
        cluster.produce("a", ["x"])
        assert reader.read(2) == ["x"]
        cluster.delete_topic("a")
        reader.read(20)
        assert (reader.held, len(reader.saw(TopicDeleted))) == (set(), 1)

    def test_outputs_are_written_if_the_topic_is_deleted_meanwhile(self, cluster, pair):
        old, _ = pair
        batch = old.take()
        batch.send("out", "0")
        move_a0(pair)
        cluster.recreate_topic("a", 2)
        old.read(2)
        batch.ack()
        old.commit()
        assert len(cluster.records("out")) == 1

    def test_one_that_the_store_refuses_is_a_stall(self, cluster, worker):
        faults = Faults()
        reader = worker(source=FaultySource(cluster, faults), shard=Shard(1, 2))
        faults.refused = {A1}
        reader.read()
        reader.pin({A1: 0})
        reader.read(28)
        (stall,) = reader.engine.status("running").stalls
        assert (stall.partition, stall.cause) == (A1, "commit")

    def test_it_needs_no_group(self, worker):
        reader = worker(group=None, shard=Shard(0, 2))
        reader.take().ack()
        reader.pin({A0: 1})
        assert reader.read(1) == []
        assert reader.saw(PartitionsRevoked) == [PartitionsRevoked((A0,), lost=False)]


class TestRivals:
    def race_for_b(self, cluster, first, second):
        """Both find the new topic unclaimed, as if at the same moment."""
        cluster.create_topic("b")
        cluster.produce("b", [*"xy"])
        first.clock.advance(2)
        batch = None
        while not (batch and batch.partition == B0):
            batch = first.take()
        del cluster.commits["g"][B0]
        second.step()
        return batch

    def test_another_subscription_takes_only_the_partition_that_both_want(self, cluster, worker):
        loser = worker(instance="a-loser")
        loser.read()
        winner = worker(instance="z-winner", topics=Topics.named("b"))
        self.race_for_b(cluster, loser, winner).ack()
        with pytest.raises(CommitError, match=r"b\[0\]"):
            loser.commit()
        cluster.produce("a", ["4"])
        values = [(loser.read(1), winner.read()) for _ in range(20)]
        assert [each for each in values if any(each)] == [(["4"], [*"xy"])]
        assert loser.saw(PartitionsRevoked) == [PartitionsRevoked((B0,), lost=True)]
        assert [event.instance for event in loser.saw(WaitingForOwner)] == ["z-winner"]
        loser.commit()
        winner.close()
        cluster.produce("b", ["z"])
        assert loser.read(2) == ["z"]

    def test_the_same_subscription_is_a_mistake_that_stops_the_worker(self, cluster, worker):
        topics = Topics.named("b")
        loser = worker(instance="a-loser", topics=topics)
        self.race_for_b(
            cluster, loser, worker(instance="z-winner", topics=topics, shard=Shard(0, 2))
        )
        with pytest.raises(FencedError):
            loser.read(6)
