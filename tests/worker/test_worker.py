"""The worker's public face, with its real threads, on the in-memory source."""

import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from itertools import count

import pytest

from discovery import (
    ChannelFullError,
    ClosedError,
    CommitError,
    ConfigError,
    End,
    Partition,
    PartitionsAdded,
    Shard,
    SourceError,
    Start,
    Topics,
    Tuning,
    WakeupError,
    Worker,
)
from discovery.testing import MemoryCluster, MemorySource
from tests.support import wait_until

SINGLY = Tuning(batch_size=1)


@pytest.fixture
def cluster():
    cluster = MemoryCluster()
    cluster.create_topic("a")
    cluster.produce("a", [*"012"])
    return cluster


@pytest.fixture
def source(cluster):
    return MemorySource(cluster, "g")


@pytest.fixture
def new_worker(source):
    return partial(Worker, source, Topics.matching(".*"), Shard(0, 1), tuning=SINGLY)


def soon(action):
    threading.Timer(0.05, action).start()


def test_a_loop_finishes_each_batch_and_close_commits(cluster, new_worker):
    with new_worker(end=End.latest()) as worker:
        assert [record.value() for batch in worker for record in batch] == [b"0", b"1", b"2"]
        assert worker.stopped
        assert worker.poll() is None
    assert cluster.committed("g") == {("a", 0): 3}


def test_a_batch_left_by_break_comes_again_and_is_not_committed(cluster, new_worker):
    with new_worker() as worker:
        seen = []
        for _ in range(2):
            for batch in worker:
                seen.append(batch.first_offset)
                if batch.first_offset == 1:
                    break
    assert seen == [0, 1, 1]
    assert cluster.committed("g") == {("a", 0): 1}


def test_an_exception_commits_what_came_before_it(cluster, new_worker):
    with pytest.raises(ZeroDivisionError), new_worker() as worker:
        for batch in worker:
            1 / (2 - batch.first_offset)
    assert cluster.committed("g") == {("a", 0): 2}


@pytest.mark.parametrize("way", ["for", "poll"])
def test_ctrl_c_at_any_call_loses_no_record(cluster, new_worker, way):
    def read(worker, seen):
        if way == "for":
            for batch in worker:
                seen.add(batch.first_offset)
        while batch := worker.poll():
            sys.setprofile(None)  # What happens to a batch that was handed out is up to the caller.
            seen.add(batch.first_offset)
            batch.ack()

    def interrupt(frame, event, _):
        inside = "channel" in frame.f_code.co_filename or frame.f_code.co_name == "wait_for"
        # Closing a generator expression counts as a call too, but runs no code.
        is_call = event in ("call", "c_return") and frame.f_code.co_name != "<genexpr>"
        if inside and is_call and next(calls) == nth:
            raise KeyboardInterrupt

    for nth in range(24):
        cluster.commits.clear()
        seen, calls = set(), count()
        with new_worker(end=End.latest()) as worker:
            worker.poll(30).rollback()
            wait_until(lambda: worker.status().channel.size == 3)
            with suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)
                read(worker, seen)
            sys.setprofile(None)
            read(worker, seen)
        assert (seen, cluster.committed("g")) == ({0, 1, 2}, {("a", 0): 3}), nth


def test_a_rollback_inside_the_loop_repeats_the_batch(new_worker):
    seen = []
    with new_worker(end=End.latest()) as worker:
        for batch in worker:
            seen.append(batch.first_offset)
            if seen == [0, 1, 2]:
                batch.rollback()
    assert seen == [0, 1, 2, 2]


def test_stop_finishes_the_batch_in_hand_and_jumps_the_queue(cluster, new_worker):
    with new_worker() as worker:
        for _ in worker:
            worker.stop()
    assert cluster.committed("g") == {("a", 0): 1}


@pytest.mark.parametrize("ending", ["stop", "close"])
def test_another_thread_can_end_a_waiting_loop(new_worker, ending):
    with new_worker(start=Start.latest()) as worker:
        soon(getattr(worker, ending))
        assert list(worker) == []


def test_poll_never_finishes_a_batch(cluster, new_worker):
    with new_worker() as worker:
        first, _ = worker.poll(30), worker.poll(30)
        worker.commit()
        assert cluster.committed("g") == {("a", 0): 0}
        first.ack()
        worker.commit()
        assert cluster.committed("g") == {("a", 0): 1}


def test_wakeup_is_one_shot_and_loses_nothing(new_worker):
    with new_worker() as worker:
        worker.wakeup()
        with pytest.raises(WakeupError):
            worker.poll()
        assert [worker.poll(30).first_offset for _ in range(3)] == [0, 1, 2]
        soon(worker.wakeup)
        with pytest.raises(WakeupError):
            worker.poll()
        assert worker.poll(0) is None


def test_polling_with_the_channel_full_of_unfinished_batches_raises(new_worker):
    with new_worker(tuning=Tuning(batch_size=1, channel_records=2)) as worker:
        first, _ = worker.poll(30), worker.poll(30)
        with pytest.raises(ChannelFullError, match="ack"):
            worker.poll()
        first.ack()
        assert worker.poll(30).first_offset == 2


def test_a_paused_topic_gives_nothing_until_resumed_and_then_has_no_gap(cluster, new_worker):
    with new_worker(discovery_interval=0.05) as worker:
        worker.poll(30).ack()
        worker.pause("a")
        cluster.grow_topic("a", 2)
        cluster.produce("a", ["x"], 1)
        wait_until(lambda: len(worker.assignment()) == 2)
        assert worker.poll(0.2) is None
        worker.resume(Partition("a", 1))
        assert worker.poll(30)[0].value() == b"x"
        assert [status.paused for status in worker.status().partitions] == [True, False]
        worker.resume("a")
        worker.resume("a")
        assert [worker.poll(30).first_offset for _ in range(2)] == [1, 2]
        assert worker.poll(0.2) is None


def test_an_event_comes_first_on_the_callers_thread_and_again_after_an_exception(new_worker):
    calls = []

    def on_event(event):
        calls.append((type(event), threading.current_thread()))
        if len(calls) == 1:
            raise LookupError

    with new_worker(on_event=on_event) as worker:
        with pytest.raises(LookupError):
            worker.poll(30)
        assert worker.poll(30).first_offset == 0
    assert calls == [(PartitionsAdded, threading.current_thread())] * 2


@pytest.mark.parametrize("method", ["get_all_topics", "offset_range"])
def test_an_error_on_a_background_thread_reaches_the_caller(source, new_worker, method):
    with new_worker(start=Start.latest(), discovery_interval=0.05) as worker:
        setattr(source, method, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            worker.poll()
        assert worker.status().state == "failed"


def test_an_error_that_no_call_has_raised_is_raised_by_close(source, new_worker):
    with pytest.raises(ZeroDivisionError), new_worker(discovery_interval=0.05) as worker:
        source.get_all_topics = lambda: 1 / 0
        wait_until(lambda: worker.status().error)


def test_a_commit_that_cannot_be_made_is_never_silent(cluster, new_worker):
    with new_worker() as worker:
        batch = worker.poll(30)
        cluster.down = True
        batch.ack()
        with pytest.raises(CommitError, match="not confirmed"):
            worker.commit(timeout=0.1)
        with pytest.raises(CommitError, match=r"without committing a\[0\]"):
            worker.close(timeout=0.3)


def test_open_gives_up_and_names_the_cause(cluster, new_worker):
    with cluster.outage(), pytest.raises(SourceError, match="is down"):
        new_worker(tuning=Tuning(open_timeout=0.1)).open()


def test_it_must_be_open_and_opens_once(new_worker):
    worker = new_worker()
    with pytest.raises(ClosedError, match="not open"):
        worker.poll(0)
    with worker:
        assert worker.status().state == "running"
    for call in (worker.poll, worker.commit, worker.open):
        with pytest.raises(ClosedError):
            call()


@pytest.mark.parametrize(
    "wrong",
    [
        {"source": {"sasl.password": "hunter22"}},
        {"topics": "a"},
        {"shard": (0, 1)},
        {"rule": "spread"},
        {"start": "latest"},
        {"end": "latest"},
        {"on_data_loss": "skip"},
        {"on_event": 1},
        {"discovery_interval": 0},
    ],
)
def test_a_wrong_argument_is_named(source, wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))) as raised:
        Worker(**{"source": source, "topics": Topics.named("a"), "shard": Shard(0, 1)} | wrong)
    assert "hunter22" not in str(raised.value)


def test_importing_the_framework_loads_no_heavy_library():
    program = "import sys, discovery; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "discovery" in loaded
    assert not loaded & {"asyncio", "confluent_kafka", "prometheus_client", "rich", "typer"}
