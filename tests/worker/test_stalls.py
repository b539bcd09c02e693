"""A partition that has records and makes no progress says why within 30 s."""

import asyncio
import threading
from functools import partial

import pytest
import tenacity

from discovery import (
    Commit,
    Disconnected,
    End,
    OffsetsReset,
    Partition,
    PartitionsStalled,
    Shard,
    Start,
    Topics,
    TransientError,
    Tuning,
    Worker,
)
from discovery.group.diagnosis import Listing, diagnose
from discovery.group.members import Members
from discovery.group.survey import Survey
from discovery.model.partition import LogEnd
from discovery.monitoring.health import Watchdog
from discovery.monitoring.metrics import families
from discovery.runtime.waiting import in_background
from discovery.testing import MemoryCluster, MemorySource
from tests.support import FakeClock, wait_until
from tests.worker.handling import HANG, filled, worker_on
from tests.worker.stepping import Stepped
from tests.worker.stores import Faults, FaultySource

A0, A1 = Partition("a", 0), Partition("a", 1)


@pytest.fixture
def cluster():
    cluster = MemoryCluster()
    cluster.create_topic("a", 2)
    cluster.produce("a", [*"012"])
    return cluster


@pytest.fixture
def worker(cluster):
    return partial(Stepped, cluster, FakeClock())


class Patched(MemorySource):
    """Each keyword is `part__method`, and is called with the real method first."""

    def __init__(self, cluster, **patches):
        super().__init__(cluster, "g")
        self._patches = patches

    def connection(self, *share, **options):
        connection = super().connection(*share, **options)
        for name, patch in self._patches.items():
            part, method = name.split("__")
            target = getattr(connection, part)
            setattr(target, method, partial(patch, getattr(target, method)))
        return connection


def idle(reader, seconds):
    """Let time pass with an application that takes nothing."""
    for _ in range(seconds):
        reader.clock.advance(1)
        reader.step()


def told(reader, cluster, caplog):
    """The one stall, once it is seen to stand in every place."""
    status = reader.engine.status("running")
    (stall,) = status.stalls
    assert f"({stall.cause}): {stall.detail}" in caplog.text
    samples = {f.name: f.samples for f in families([Watchdog(300).read(status, 0)])}
    assert samples["partition_discovery_partitions_stalled"][0].value == 1
    assert samples["partition_discovery_stall_seconds"][0].labels["cause"] == stall.cause
    listing = Listing([log.partition for log in cluster.topics["a"]], {})
    report = diagnose(Members(cluster.commits["g"], reader.clock()), listing)
    assert any(stall.detail in found.message for found in report.problems + report.warnings)
    reader.read()
    assert reader.saw(PartitionsStalled) == [
        PartitionsStalled((stall.partition,), stall.cause, stall.detail)
    ]
    return stall


def is_healthy(reader):
    return Watchdog(300).read(reader.engine.status("running"), 0).unhealthy is None


def test_a_batch_that_is_never_finished(cluster, worker, caplog):
    reader = worker()
    batch = reader.take()
    reader.read(28)
    assert told(reader, cluster, caplog).cause == "handler"
    assert is_healthy(reader)
    reader.read(300)
    assert not is_healthy(reader)
    assert len(reader.saw(PartitionsStalled)) == 2
    batch.ack()
    reader.read(2)
    assert is_healthy(reader)
    assert cluster.commits["g"][A0].claim.stall is None


def test_an_application_that_takes_nothing(cluster, worker, caplog):
    reader = worker()
    idle(reader, 28)
    assert told(reader, cluster, caplog).cause == "application"


def test_a_reader_that_brings_nothing_is_told_to_recover(cluster, worker, caplog):
    recoveries = []
    source = Patched(
        cluster,
        reader__read=lambda *_: [],
        reader__recover=recoveries.append,
        reader__last_error=lambda _: "the socket is wedged",
    )
    reader = worker(source=source)
    reader.read(28)
    assert "the socket is wedged" in told(reader, cluster, caplog).detail
    assert recoveries
    reader.read(300)
    assert not is_healthy(reader)


def test_an_open_transaction_counts_as_lag_and_calls_for_no_restart(cluster, worker, caplog):
    def ends(real, positions):
        return real(positions) | {A0: LogEnd(readable=3, written=5003)}

    reader = worker(source=Patched(cluster, offsets__ends=ends))
    reader.read(28)
    assert told(reader, cluster, caplog).cause == "transaction"
    assert reader.engine.status("running").partitions[0].lag == 5000
    reader.read(600)
    assert is_healthy(reader)


def test_progress_that_is_refused(cluster, worker):
    faults = Faults()
    reader = worker(source=FaultySource(cluster, faults))
    faults.refused = {A0}
    reader.read(28)
    (event,) = reader.saw(PartitionsStalled)
    assert (event.cause, "refused on purpose" in event.detail) == ("commit", True)


def test_a_channel_that_another_partition_has_filled(cluster, worker):
    cluster.produce("a", ["x"] * 5)
    reader = worker(tuning=Tuning(channel_records=8, batch_size=2))
    held = [reader.take() for _ in range(4)]
    cluster.produce("a", ["y"], 1)
    idle(reader, 28)
    stalls = reader.engine.status("running").stalls
    assert [stall.cause for stall in stalls] == ["handler", "application"]
    assert "fill the channel" in stalls[1].detail
    assert all(held)


def test_a_partition_whose_start_cannot_be_found(cluster, worker):
    reader = worker(source=Patched(cluster, offsets__earliest=lambda *_: {}))
    reader.read(28)
    (event,) = reader.saw(PartitionsStalled)
    assert (event.partitions, event.cause) == ((A0, A1), "start")


def test_a_bounded_read_is_told_before_its_end(cluster, worker):
    reader = worker(end=End.latest(), tuning=Tuning(batch_size=1))
    reader.take()
    idle(reader, 28)
    reader.take()
    assert reader.saw(PartitionsStalled)


@pytest.mark.parametrize("case", ["idle", "paused", "slow", "seldom committed"])
def test_what_was_asked_for_or_still_moves_is_no_stall(cluster, worker, case):
    cluster.produce("a", ["x"] * 100)
    seldom = {"commit_interval": 60, "heartbeat_interval": 60} if case == "seldom committed" else {}
    reader = worker(tuning=Tuning(batch_size=1, **seldom))
    reader.pause(["a"], case == "paused")
    if case == "idle":
        reader.read()
    for _ in range(20):
        batch = reader.take()
        idle(reader, 10)
        if batch:
            batch.ack()
    reader.read()
    assert not reader.saw(PartitionsStalled)


def test_a_thousand_partitions_behind_a_busy_application_make_one_event(cluster, worker):
    cluster.create_topic("many", 1000)
    for partition in range(1000):
        cluster.produce("many", ["x"], partition)
    reader = worker()
    reader.take().ack()
    for _ in range(1000):
        reader.engine.fetch.step(0)
    for _ in range(60):
        reader.take().ack()
        idle(reader, 1)
    assert [event.cause for event in reader.saw(PartitionsStalled)] == ["backpressure"]


class TestConnectorErrors:
    @pytest.mark.parametrize("method", ["assign", "unassign", "read"])
    def test_a_call_that_fails_once_is_made_again(self, cluster, worker, method):
        failures = [TransientError("not now")]

        def once(real, *arguments):
            if failures:
                raise failures.pop()
            return real(*arguments)

        reader = worker(source=Patched(cluster, **{f"reader__{method}": once}))
        values = reader.read(1)
        for paused in (True, False):
            reader.pause(["a"], paused)
            cluster.produce("a", [str(paused)])
            values += reader.read(1)
        assert (values, failures) == ([*"012", "True", "False"], [])

    def test_one_partition_that_cannot_be_assigned_holds_up_no_other(self, cluster, worker, caplog):
        def assign(real, offsets):
            if A0 in offsets:
                raise TransientError("no handle for it")
            real(offsets)

        cluster.produce("a", ["other"], 1)
        reader = worker(source=Patched(cluster, reader__assign=assign))
        assert reader.read(28) == ["other"]
        assert "no handle for it" in told(reader, cluster, caplog).detail

    def test_a_read_that_always_fails_is_reported(self, cluster, worker):
        def read(*_):
            raise TransientError("the tape is torn")

        reader = worker(source=Patched(cluster, reader__read=read))
        reader.read(10)
        assert reader.saw(Disconnected) == [Disconnected("the tape is torn")]


def test_a_lookup_that_never_returns_is_reported(worker):
    reader = worker()
    reader.read(1)
    reader.lookups_hang = True
    reader.read(28)
    assert reader.saw(Disconnected) == [Disconnected("a lookup does not return")]
    reader.lookups_hang = False
    reader.read(1)
    assert reader.engine.status("running").connected


def test_a_stall_is_told_while_the_users_function_hangs(cluster, monkeypatch):
    monkeypatch.setattr("discovery.worker.threads.CHECK_INTERVAL", 0.02)
    monkeypatch.setattr("discovery.worker.stalls._STALLED_AFTER", 0.2)
    monkeypatch.setattr("discovery.worker.stalls._RECENT", 0.1)
    answered = threading.Event()
    start = Start.offsets(lambda p: None if p.topic == "a" or answered.wait(HANG) else 0)
    source, topics = MemorySource(cluster, "g"), Topics.matching(".*")
    with Worker(source, topics, Shard(0, 1), start=start, discovery_interval=0.05) as reader:
        cluster.create_topic("b")
        wait_until(lambda: any("Start.offsets" in s.detail for s in reader.status().stalls))
        answered.set()


class TestRuns:
    def problems(self, cluster):
        survey = Survey(MemorySource(cluster, "g"), None)
        with survey.connected():
            return {finding.kind: finding.message for finding in survey.take().problems}

    def test_a_background_run_that_raises_is_logged_and_fails_the_probes(self, caplog):
        cluster = filled()

        async def handler(_):
            raise ValueError("hunter2")

        async def main():
            async with worker_on(cluster, bounded=False) as worker:
                task = asyncio.create_task(worker.run_async(handler))
                await asyncio.wait([task])
                assert "ValueError: hunter2" in caplog.text
                status = worker.status()
                assert status.state == "failed"
                assert Watchdog(300).read(status, 0).unhealthy == "failed with ValueError"
                wait_until(lambda: "failed" in self.problems(cluster))
                return task.exception()

        assert isinstance(asyncio.run(main()), ValueError)
        expected = "shard 0/1 has failed: in the batch of in-a[0] at offset 0, ValueError"
        assert self.problems(cluster)["failed"] == expected

    def test_a_cancelled_run_fails_the_probes_but_its_close_is_a_clean_one(self, caplog):
        cluster = filled()

        async def main():
            async with worker_on(cluster, bounded=False) as worker:
                started = asyncio.Event()
                task = asyncio.create_task(worker.run_async(lambda _: started.set()))
                await started.wait()
                task.cancel()
                await asyncio.wait([task])
                assert worker.status().error == "CancelledError"

        asyncio.run(main())
        assert "has ended with CancelledError" in caplog.text
        assert "stopped" in self.problems(cluster)

    def test_a_new_run_clears_the_failure(self):
        cluster = filled()
        with worker_on(cluster) as worker:
            with pytest.raises(ZeroDivisionError):
                worker.run(lambda _: 1 / 0)
            worker.run(len)
            assert worker.status().error is None
        assert "failed" not in self.problems(cluster)

    def test_a_loop_that_raises_leaves_the_error_and_the_batch_in_its_claims(self):
        cluster = filled()
        with pytest.raises(ZeroDivisionError), worker_on(cluster) as worker:
            for batch in worker:
                len(batch) / 0
        assert "in-a[0] at offset 0, ZeroDivisionError" in self.problems(cluster)["failed"]

    @pytest.mark.parametrize("way", ["one thread", "threads", "async"])
    @pytest.mark.parametrize("dead_letter_topic", [None, "dead"])
    def test_an_endless_retry_is_a_problem_until_a_reset_ends_it(
        self, monkeypatch, way, dead_letter_topic
    ):
        monkeypatch.setattr("discovery.worker.threads.CHECK_INTERVAL", 0.02)
        monkeypatch.setattr("discovery.worker.stalls._STALLED_AFTER", 0.2)
        cluster, handled, events = filled(), [], []
        partition = Partition("in-a", 0)

        def handler(batch):
            handled.append(batch.first_offset)
            if batch.first_offset == 0:
                raise OSError

        retry = tenacity.Retrying(wait=tenacity.wait_fixed(600))
        options = {"retry": retry, "dead_letter_topic": dead_letter_topic}
        with worker_on(cluster, bounded=False, on_event=events.append) as worker:
            running = in_background(
                lambda: (
                    asyncio.run(worker.run_async(handler, **options))
                    if way == "async"
                    else worker.run(handler, 2 if way == "threads" else 1, **options)
                )
            )
            assert "OSError" in wait_until(lambda: self.problems(cluster).get("stalled"))
            cluster.commits["g"][partition] = Commit(1)
            wait_until(lambda: cluster.committed("g")["in-a", 0] == 3)
            wait_until(lambda: not self.problems(cluster))
            worker.stop()
            running.result(HANG)
        assert handled == [0, 1]
        assert OffsetsReset(partition, 0, 1) in events
        assert not cluster.records("dead")
