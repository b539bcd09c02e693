"""A worker that is alive keeps its claims, whatever else is slow."""

import ctypes
import threading
import time
from itertools import pairwise

import pytest

from discovery import Partition, Shard, Start, Topics, Tuning, Worker
from discovery.testing import MemoryCluster, MemorySource
from tests.support import wait_until
from tests.worker.handling import HANG
from tests.worker.stores import Faults, FaultySource

A0 = Partition("a", 0)


@pytest.fixture
def cluster():
    cluster = MemoryCluster()
    cluster.create_topic("a")
    cluster.produce("a", ["x"] * 100)
    return cluster


@pytest.mark.parametrize("slow", ["function", "get_all_topics", "offset_range"])
def test_heartbeats_and_commits_go_on_while_a_call_hangs(cluster, slow):
    armed, hanging, answered = threading.Event(), threading.Event(), threading.Event()

    def hang(name):
        is_fetching = threading.current_thread().name.endswith("fetch")
        if name == slow and armed.is_set() and not is_fetching:
            hanging.set()
            assert answered.wait(HANG)

    class Slow(MemorySource):
        def get_all_topics(self):
            hang("get_all_topics")
            return super().get_all_topics()

        def offset_range(self, partition):
            hang("offset_range")
            return super().offset_range(partition)

    options = {
        "start": Start.offsets(lambda _: hang("function")),
        "tuning": Tuning(heartbeat_interval=0.05),
        "discovery_interval": 0.05,
    }
    with Worker(Slow(cluster, "g"), Topics.matching(".*"), Shard(0, 1), **options) as worker:
        batch = worker.poll(HANG)
        armed.set()
        cluster.create_topic("b")
        assert hanging.wait(HANG)
        claims = set()
        wait_until(lambda: claims.add(cluster.commits["g"][A0]) or len(claims) > 5)
        batch.ack()
        worker.commit()
        assert cluster.committed("g")["a", 0] == 100
        answered.set()
        wait_until(lambda: len(worker.assignment()) == 2)


@pytest.mark.parametrize("way", ["loop", "run"])
def test_a_handler_that_holds_the_gil_lets_the_heartbeats_through(cluster, monkeypatch, way):
    """Counted in batches, not in seconds: left alone, each commit would take 30 of them."""
    monkeypatch.setattr("discovery.worker.threads.CHECK_INTERVAL", 0.02)
    monkeypatch.setattr("discovery.worker.threads._STARVED_AFTER", 0.01)
    faults, holding_the_gil = Faults(), ctypes.PyDLL(None).usleep

    class Chatty(FaultySource):
        def offset_store(self):
            store = super().offset_store()
            read = store.read

            def read_in_many_steps(partitions):
                for _ in range(30):
                    time.sleep(0.0001)  # Each gives up the GIL, as a call to a client does.
                return read(partitions)

            store.read = read_in_many_steps
            return store

    def handler(batch):
        holding_the_gil(50_000)
        if batch.next_offset == 60:
            worker.stop()

    tuning = Tuning(batch_size=1, heartbeat_interval=0.1)
    with Worker(Chatty(cluster, faults), Topics.named("a"), Shard(0, 1), tuning=tuning) as worker:
        if way == "run":
            worker.run(handler)
        for batch in worker:
            handler(batch)
    offsets = [commits[A0].offset for commits, _ in faults.writes]
    assert max(later - earlier for earlier, later in pairwise(offsets)) <= 12
