"""Starts, topic life cycle and claims, on the in-memory source with stepped time."""

import gc
import time
from datetime import UTC, datetime
from functools import partial
from types import FunctionType, ModuleType

import pytest

from discovery import (
    Commit,
    ConfigError,
    DataLossError,
    DataLost,
    Disconnected,
    End,
    FencedError,
    NoTopicsMatch,
    OffsetsReset,
    Partition,
    PartitionsAdded,
    Reconnected,
    RecordsSkipped,
    Shard,
    SourceError,
    Start,
    TopicDeleted,
    TopicMissing,
    TopicRecreated,
    Topics,
    TopicUnreadable,
    TransientError,
    Tuning,
    WaitingForOwner,
    ownership,
)
from discovery.testing import MemoryCluster, MemorySource
from tests.support import FakeClock
from tests.worker.stepping import Stepped

A0, A1 = Partition("a", 0), Partition("a", 1)
SINGLY = Tuning(batch_size=1)


@pytest.fixture
def cluster():
    cluster = MemoryCluster()
    cluster.create_topic("a", 2)
    cluster.produce("a", [*"012"])
    return cluster


@pytest.fixture
def worker(cluster):
    return partial(Stepped, cluster, FakeClock())


class TestStarts:
    def test_latest_applies_to_the_first_start_only(self, cluster, worker):
        first = worker(start=Start.latest())
        cluster.create_topic("running")
        cluster.produce("running", ["r"])
        assert first.read(2) == ["r"]
        assert first.saw(RecordsSkipped)[0].skipped == ((A0, range(3)),)
        first.close()
        cluster.create_topic("down")
        cluster.produce("down", ["d"])
        assert worker(start=Start.latest()).read() == ["d"]

    def test_a_shard_that_comes_up_later_starts_where_the_first_did(self, cluster, worker):
        cluster.produce("a", ["before"], 1)
        worker(start=Start.latest(), shard=Shard(0, 2))
        cluster.produce("a", ["between"], 1)
        assert worker(start=Start.latest(), shard=Shard(1, 2)).read() == ["between"]

    def test_latest_with_nowhere_to_record_it_is_refused(self, worker):
        with pytest.raises(ConfigError, match="earliest"):
            worker(start=Start.latest(), topics=Topics.matching("none"))

    def test_a_time_with_nowhere_to_record_it_loses_nothing(self, cluster, worker):
        start = Start.timestamp(datetime.fromtimestamp(9, UTC))
        reader = worker(start=start, topics=Topics.matching("b"))
        cluster.create_topic("b")
        cluster.produce("b", ["late"], timestamp_ms=1)
        assert reader.read(2) == ["late"]

    def test_a_commit_outranks_a_mapping_and_a_function_outranks_a_commit(self, worker):
        first = worker(start=Start.offsets({("a", 0): 1}))
        assert first.read() == ["1", "2"]
        first.close()
        assert worker(start=Start.offsets({("a", 0): 1})).read() == []
        assert worker(start=Start.offsets(lambda p: 2 if p == A0 else None)).read() == ["2"]

    def test_an_offset_given_for_another_topic_id_is_ignored(self, worker):
        start = Start.offsets({Partition("a", 0, topic_id="former"): 2})
        assert worker(start=start).read() == [*"012"]

    def test_a_late_partition_that_has_expired_in_part_is_reported(self, cluster, worker):
        cluster.delete_records("a", 0, before=2)
        reader = worker()
        assert reader.read() == ["2"]
        assert reader.saw(RecordsSkipped)[0].skipped == ((A0, range(2)),)

    def test_without_a_group_it_says_that_nothing_is_committed(self, cluster, worker, caplog):
        assert worker(group=None).read(6) == [*"012"]
        assert "nothing is committed" in caplog.text
        assert not cluster.commits


class TestCommits:
    def test_only_the_unbroken_run_of_finished_batches_is_committed(self, cluster, worker):
        reader = worker(tuning=SINGLY)
        first, second, third = reader.take(), reader.take(), reader.take()
        first.ack()
        third.ack()
        reader.read(2)
        assert cluster.committed("g")["a", 0] == 1
        second.ack()
        reader.read(2)
        assert cluster.committed("g")["a", 0] == 3

    def test_expired_commits_are_renewed_by_the_heartbeat(self, cluster, worker):
        reader = worker()
        reader.read(2)
        cluster.commits.clear()
        reader.read(6)
        assert cluster.committed("g") == {("a", 0): 3, ("a", 1): 0}

    def test_an_outage_is_told_once_and_loses_nothing(self, cluster, worker):
        reader = worker()
        reader.read()
        with cluster.outage():
            cluster.produce("a", ["3"])
            assert reader.read(60) == []
        assert reader.read(5) == ["3"]
        assert [type(event) for event in reader.events[1:]] == [Disconnected, Reconnected]
        assert cluster.committed("g")["a", 0] == 4


class TestLifeCycle:
    def test_absent_topics_are_reported_once_and_waited_for(self, cluster, worker):
        named = worker(topics=Topics.named("b"))
        matching = worker(topics=Topics.matching("b"), group="h")
        assert named.read(30) == matching.read(2) == []
        cluster.create_topic("b")
        cluster.produce("b", ["x"])
        assert named.read(2) == matching.read(2) == ["x"]
        assert [type(event) for event in named.events] == [TopicMissing, PartitionsAdded]
        assert [type(event) for event in matching.events] == [NoTopicsMatch, PartitionsAdded]

    def test_a_deletion_follows_the_fetched_records_and_names_the_unread(self, cluster, worker):
        reader = worker()
        held = reader.take()
        reader.pause([A1], True)
        cluster.produce("a", [*"xy"], 1)
        reader.read(6)
        cluster.delete_topic("a")
        held.rollback()
        for _ in range(20):
            reader.clock.advance(1)
            reader.step()
        assert list(reader.engine.take([])) == list(held)
        assert not reader.saw(TopicDeleted)
        reader.read()
        assert reader.saw(TopicDeleted) == [TopicDeleted("a", ((A1, range(2)),))]
        assert not reader.held

    @pytest.mark.parametrize("new", ["x", "vwxyz"])
    def test_a_recreated_topic_is_read_whole(self, cluster, worker, new):
        reader = worker()
        stale = reader.take()
        cluster.recreate_topic("a")
        cluster.produce("a", [*new])
        assert reader.read(3)[-len(new) :] == [*new]
        assert len(reader.saw(TopicRecreated)) == 1
        stale.ack()
        reader.read(2)
        assert cluster.committed("g") == {("a", 0): len(new)}

    def test_a_stale_commit_does_not_apply_to_a_recreated_topic(self, cluster, worker):
        first = worker()
        first.read()
        cluster.recreate_topic("a")
        cluster.produce("a", [*"vwxyz"])
        first.close()
        assert cluster.committed("g")["a", 0] == 3
        assert worker().read() == [*"vwxyz"]

    @pytest.mark.parametrize("group", ["g", None])
    def test_a_topic_that_returns_with_its_id_resumes(self, cluster, worker, group):
        reader = worker(group=group)
        reader.read()
        cluster.hidden.add("a")
        reader.read(20)
        assert reader.saw(TopicDeleted)
        cluster.hidden.clear()
        cluster.produce("a", ["3"])
        assert reader.read(2) == ["3"]

    def test_a_forbidden_topic_is_never_taken_for_deleted(self, cluster, worker):
        reader = worker()
        reader.read()
        cluster.forbidden.add("a")
        cluster.produce("a", ["3"])
        assert reader.read(60) == []
        cluster.forbidden.clear()
        assert reader.read(2) == ["3"]
        assert [type(event) for event in reader.events] == [PartitionsAdded, TopicUnreadable]

    def test_loss_stops_the_worker_and_is_found_again_after_a_restart(self, cluster, worker):
        cluster.commits["g"][A0] = Commit(1)
        cluster.delete_records("a", 0, before=2)
        for _ in range(2):
            reader = worker()
            with pytest.raises(DataLossError) as raised:
                reader.read(2)
            assert raised.value.lost == range(1, 2)
            reader.close()

    def test_told_to_continue_it_commits_past_a_loss_only_after_the_event(self, cluster, worker):
        cluster.commits["g"][A0] = Commit(1)
        cluster.delete_records("a", 0, before=2)
        reader = worker(on_data_loss="continue")
        reader.take()
        for _ in range(10):
            reader.clock.advance(1)
            reader.step()
        assert cluster.committed("g")["a", 0] == 1
        assert reader.read() == ["2"]
        assert reader.saw(DataLost) == [DataLost(A0, 1, 2, 3)]

    def test_a_lopsided_load_is_warned_of_once(self, cluster, worker, caplog):
        reader = worker(shard=Shard(0, 4))
        for number in range(20):
            cluster.create_topic(f"tenant-{number}")
            reader.read(1)
        assert caplog.text.count("ownership.spread") == 1


class TestBoundedReads:
    def test_it_ends_where_the_partitions_ended_at_open(self, cluster, worker):
        reader = worker(end=End.latest())
        cluster.produce("a", ["later"])
        cluster.create_topic("b")
        cluster.produce("b", ["later"])
        assert reader.read(2) == [*"012"]
        assert reader.engine.stopped

    def test_an_empty_shard_ends_at_once(self, worker):
        reader = worker(end=End.latest(), shard=Shard(2, 3))
        assert reader.read() == []
        assert reader.engine.stopped

    def test_a_pause_after_the_last_fetch_does_not_end_it_early(self, worker):
        reader = worker(end=End.latest(), tuning=SINGLY)
        reader.take().ack()
        reader.step()
        reader.pause(["a"], True)
        assert reader.read(2) == []
        reader.pause(["a"], False)
        assert reader.read(2) == ["1", "2"]
        assert reader.engine.stopped

    def test_a_missing_topic_raises(self, worker):
        with pytest.raises(SourceError, match="'b' does not exist"):
            worker(end=End.latest(), topics=Topics.named("a", "b"))

    def test_a_recreated_topic_raises(self, cluster, worker):
        reader = worker(end=End.latest())
        cluster.recreate_topic("a", 2)
        cluster.produce("a", [*"vwxyz"])
        with pytest.raises(SourceError, match="recreated"):
            reader.read()

    def test_a_commit_past_the_end_of_the_log_is_a_loss(self, cluster, worker):
        cluster.commits["g"][A0] = Commit(9)
        with pytest.raises(DataLossError, match="cut back"):
            worker(end=End.latest()).read(2)


class TestClaims:
    def test_a_restart_takes_over_at_once_and_fences_the_old_worker(self, cluster, worker):
        old = worker(instance="z-old")
        old.read(2)
        new = worker(instance="a-new")
        assert new.held == {A0, A1}
        before = cluster.commits["g"].copy()
        with pytest.raises(FencedError, match=r"a-new.*z-old"):
            old.read(6)
        with pytest.raises(FencedError):
            old.close()
        assert cluster.commits["g"] == before

    @pytest.mark.parametrize("other", [{"shard": Shard(0, 2)}, {"rule": ownership.spread}])
    def test_another_layout_waits_for_a_clean_close(self, worker, other):
        old = worker(instance="old")
        old.read(2)
        new = worker(**other)
        for _ in range(30):
            assert old.read(1) == new.read(1) == []
        assert not new.held
        assert [event.instance for event in new.saw(WaitingForOwner)] == ["old"]
        old.close()
        assert new.read(2) == []
        assert A0 in new.held

    def test_another_layout_waits_three_heartbeats_for_a_dead_worker(self, worker):
        worker()
        new = worker(shard=Shard(0, 2))
        new.read(14)
        assert not new.held
        assert new.read(3) == [*"012"]

    def test_an_outage_does_not_count_as_missed_heartbeats(self, cluster, worker):
        worker()
        new = worker(shard=Shard(0, 2))
        with cluster.outage():
            new.read(60)
        new.read(5)
        assert not new.held

    def test_a_reset_is_followed_and_earlier_acks_are_dropped(self, cluster, worker):
        reader = worker()
        stale = reader.take()
        cluster.commits["g"][A0] = Commit(1)
        while not reader.saw(OffsetsReset):
            reader.clock.advance(1)
            fresh = reader.take()
        stale.ack()
        reader.read(6)
        assert (fresh.first_offset, cluster.committed("g")["a", 0]) == (1, 1)
        assert len(reader.saw(OffsetsReset)) == 1


def test_a_backlog_behind_a_stuck_application_gives_way_to_a_fresh_record(cluster, worker):
    cluster.produce("a", ["backlog"] * 1000)
    reader = worker(tuning=Tuning(batch_size=10, channel_records=100))
    stuck = reader.take()
    for _ in range(10):
        reader.step()
    cluster.produce("a", ["fresh"], 1)
    for _ in range(10):
        reader.clock.advance(0.1)
        reader.step()
    fresh = reader.engine.take([], exclusive=True)
    assert fresh.partition == A1
    stuck.rollback()
    assert reader.read(1) == [*"012"] + ["backlog"] * 1000


def test_a_thousand_tenants_leave_only_the_latest_few_behind(cluster, worker):
    cluster.delete_topic("a")
    reader = worker(topics=Topics.matching("t-.*"))
    for wave in range(5):
        names = [f"t-{wave}-{number}" for number in range(500)]
        for name in names:
            cluster.create_topic(name)
        reader.clock.advance(100)
        reader.read()
        for name in names:
            cluster.delete_topic(name)
        for _ in range(2):
            reader.clock.advance(100)
            reader.read()
    assert len(reader.saw(TopicDeleted)) == 2500
    reader.events.clear()
    assert reachable_partitions(reader.engine) <= 1024


def reachable_partitions(root):
    seen, stack, partitions = set(), [root], set()
    while stack:
        item = stack.pop()
        if id(item) not in seen and not isinstance(item, type | ModuleType | FunctionType):
            seen.add(id(item))
            stack += gc.get_referents(item)
            if isinstance(item, Partition):
                partitions.add(item)
    return len(partitions)


def test_a_backlog_that_is_paused_for_backpressure_and_at_once_worked_down_has_no_gap(
    cluster, worker
):
    values = [*"012", *map(str, range(3, 200))]
    cluster.produce("a", values[3:])
    reader = worker(tuning=Tuning(batch_size=10, channel_records=40))
    reader.take().rollback()
    queue = reader.engine.assignment.owned[A0].queue
    while not queue.paused_for:
        reader.clock.advance(0.1)
        reader.step()
    assert reader.read(1) == values


class TestBatchesInHand:
    @pytest.mark.parametrize(("change", "values"), [("recreate", "012x"), ("reset", "2")])
    @pytest.mark.parametrize("pause_first", [True, False])
    def test_a_pause_and_rollback_around_a_change(
        self, cluster, worker, change, values, pause_first
    ):
        reader = worker()
        batch, pause = reader.take(), partial(reader.pause, [A0])
        pause(pause_first)
        if change == "recreate":
            cluster.recreate_topic("a")
            cluster.produce("a", ["x"])
        else:
            cluster.commits["g"][A0] = Commit(2)
        for _ in range(6):
            reader.clock.advance(1)
            reader.step_control()
        pause(True)
        batch.rollback()
        assert reader.read(2) == []
        pause(False)
        assert reader.read(2) == [*values]
        assert reader.engine.channel.status().held_bytes == 0

    def test_a_late_ack_does_not_finish_the_next_delivery(self, cluster, worker):
        reader = worker()
        first = reader.take()
        first.rollback()
        second = reader.take()
        first.ack()
        second.rollback()
        assert reader.read() == [*"012"]

    def test_the_commit_passes_a_loss_only_after_the_batches_before_it(self, cluster, worker):
        reader = worker(on_data_loss="continue")
        before = reader.take()
        cluster.produce("a", [*"345"])
        cluster.delete_records("a", 0, before=5)
        assert reader.read(3) == ["5"]
        assert cluster.committed("g")["a", 0] == 0
        before.ack()
        reader.read(2)
        assert cluster.committed("g")["a", 0] == 6

    def test_batches_keep_their_order_and_hold_the_commit_across_two_gaps(self, cluster, worker):
        reader = worker(on_data_loss="continue", tuning=SINGLY)
        early = [reader.take(), reader.take()]
        reader.read()
        for end in (6, 9):
            cluster.produce("a", [*"xxx"])
            cluster.delete_records("a", 0, before=end - 1)
            assert reader.read(3) == ["x"]
        assert cluster.committed("g")["a", 0] == 0
        cluster.produce("a", ["last"])
        for batch in [*early, reader.take()]:
            batch.rollback()
        assert reader.read() == ["0", "1", "last"]

    def test_a_deleted_topic_that_is_paused_holds_up_no_other(self, cluster, worker):
        cluster.produce("a", ["x"] * 97)
        reader = worker(tuning=Tuning(channel_records=100))
        reader.take().rollback()
        for _ in range(10):
            reader.step()
        cluster.delete_topic("a")
        for _ in range(20):
            reader.clock.advance(1)
            reader.step()
        reader.pause(["a"], True)
        cluster.create_topic("b")
        cluster.produce("b", ["b"] * 200)
        assert reader.read(3) == ["b"] * 200
        reader.pause(["a"], False)
        assert len(reader.read()) == 100

    def test_a_topic_that_returns_waits_for_its_earlier_batches(self, cluster, worker):
        reader = worker()
        batch = reader.take()
        cluster.hidden.add("a")
        reader.read(20)
        cluster.hidden.clear()
        cluster.produce("a", ["3"])
        assert reader.read(3) == []
        batch.ack()
        assert reader.read(3) == ["3"]


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_partition_that_long_has_no_leader_is_reported_once(cluster, worker, from_the_start):
    class Leaderless(MemorySource):
        leaderless = from_the_start

        def offset_range(self, partition):
            if self.leaderless:
                raise TransientError
            return super().offset_range(partition)

    source = Leaderless(cluster, "g")
    reader = worker(source=source)
    values = reader.read()
    source.leaderless = True
    reader.read(20)
    assert not reader.saw(TopicUnreadable)
    reader.read(100)
    assert len(reader.saw(TopicUnreadable)) == 1
    source.leaderless = False
    assert values + reader.read(10) == [*"012"]
    assert not reader.engine.status("running").unreadable


def test_rounds_stretch_with_the_cost_of_listing(cluster, worker):
    class Costly(MemorySource):
        def get_all_topics(self):
            while time.thread_time() < 0.05:
                pass
            return super().get_all_topics()

    reader = worker(source=Costly(cluster, "g"))
    reader.read(25)
    assert (reader.engine.control.context.counters.rounds - 2) * 0.05 <= 0.03 * 25


def test_idle_handlers_get_the_partitions_that_wait_behind_a_long_run(cluster, worker):
    cluster.produce("a", ["x"] * 1000)
    reader = worker(tuning=Tuning(batch_size=10, channel_records=100))
    reader.take()
    for _ in range(10):
        reader.step()
    cluster.produce("a", ["y"] * 1000, 1)
    reader.clock.advance(1)
    reader.step_control()
    assert reader.engine.take([], exclusive=True) is None
    reader.engine.fetch._full_since = None  # So that only the idle handler can be the reason.
    for _ in range(3):
        reader.step()
    assert reader.engine.take([], exclusive=True).partition == A1
