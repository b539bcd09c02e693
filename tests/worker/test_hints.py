"""Hints on the in-memory source: whole workers, and engines stepped on a fake clock."""

import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

import pytest

from discovery import (
    Commit,
    ConfigError,
    Hints,
    Partition,
    Shard,
    Start,
    Topics,
    Tuning,
    Worker,
    notify,
    ownership,
)
from discovery.hints.framing import encode
from discovery.model.claim import Claim, Owner
from discovery.testing import MemoryCluster, MemorySource
from discovery.worker.config import WorkerConfig
from discovery.worker.engine import Engine
from tests.hints.listeners import Recorder, dead_peer, send
from tests.support import FakeClock, wait_until
from tests.worker.stepping import run_inline, step_control

TENANTS = Topics.matching("tenant-.*")
ALONE = Shard(0, 1)
NEVER = 3600


class Watched(MemorySource):
    """Notes what it is asked."""

    def __init__(self, cluster, group="g"):
        super().__init__(cluster, group)
        self.looks, self.listings, self.claims_read = [], [], []
        self.clock = time.monotonic

    def get_all_topics(self):
        self.listings.append(self.clock())
        return super().get_all_topics()

    def get_all_partitions_for_topics(self, topics):
        self.looks.append(set(topics))
        return super().get_all_partitions_for_topics(topics)

    def offset_store(self):
        if store := super().offset_store():
            read = store.read
            store.read = lambda partitions: self.claims_read.extend(partitions) or read(partitions)
            store.read_all = lambda: pytest.fail("a worker read every commit")
        return store


@pytest.fixture
def cluster():
    cluster = MemoryCluster()
    cluster.create_topic("tenant-old", 4)
    return cluster


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(cluster, stack):
    def start(shard=ALONE, *, source=None, interval=NEVER, on_event=None, **hints):
        worker = Worker(
            source or MemorySource(cluster, "g"),
            TENANTS,
            shard,
            discovery_interval=interval,
            on_event=on_event,
            hints=Hints(**{"listen": 0} | hints),
            tuning=Tuning(commit_interval=0.02),
        )
        return stack.enter_context(worker)

    return start


@pytest.fixture
def stepped(cluster, stack, monkeypatch):
    monkeypatch.setattr(time, "thread_time", lambda: 0)  # No round is stretched for its cost.

    def make(shard, clock, **hints):
        source = Watched(cluster)
        source.clock = clock
        rest = ownership.modulo, Start.earliest(), None, "fail", 1.0, Tuning()
        plan = WorkerConfig(source, TENANTS, shard, *rest)
        engine = Engine(plan, hints=Hints(**hints), clock=clock, wall_clock=clock)
        stack.callback(engine.control.hints.close, 30)
        engine.control.open(run_inline)
        return engine

    return make


def run_for(seconds, clock, engines):
    for _ in range(round(seconds * 100)):
        clock.advance(0.01)
        for engine in engines:
            step_control(engine)


def port_of(worker):
    return worker.status().hints.port


def next_value(worker):
    batch = worker.poll(30)
    batch.ack()
    return next(iter(batch)).value()


def test_hints_are_off_unless_asked_for(cluster):
    with Worker(MemorySource(cluster, "g"), TENANTS, ALONE) as worker:
        assert worker.status().hints is None
        assert {c.claim.owner.address for c in cluster.commits["g"].values()} == {None}


def test_a_hint_brings_a_new_a_grown_and_a_recreated_topic(cluster, start):
    worker = start()
    for change, partition, value in [
        (lambda: cluster.create_topic("tenant-a"), 0, b"new"),
        (lambda: cluster.grow_topic("tenant-a", 2), 1, b"grown"),
        (lambda: cluster.recreate_topic("tenant-a", 3), 2, b"recreated"),
    ]:
        change()
        cluster.produce("tenant-a", [value], partition)
        assert notify("tenant-a", source=MemorySource(cluster, "g")).reached
        assert next_value(worker) == value


@pytest.mark.parametrize(("topic", "partition"), [("tenant-new", 0), ("tenant-old", 4)])
def test_a_hint_that_comes_before_the_change_is_tried_again(cluster, start, topic, partition):
    worker = start()
    rounds = worker.status().counters.rounds
    send(port_of(worker), topic.encode())
    wait_until(lambda: worker.status().counters.rounds > rounds)
    (cluster.grow_topic if partition else cluster.create_topic)(topic, partition + 1)
    cluster.produce(topic, ["late"], partition)
    assert next_value(worker) == b"late"


def test_a_true_hint_costs_one_look_and_is_not_passed_on(cluster, start):
    with Recorder() as peer:
        worker = start(peers=peer.address)
        cluster.create_topic("tenant-a")
        send(port_of(worker), b"tenant-a")
        wait_until(lambda: Partition("tenant-a", 0) in worker.assignment())
        time.sleep(0.2)
        assert (worker.status().counters.rounds, peer.payloads) == (2, [])


def test_false_and_foreign_hints_reach_neither_the_source_nor_the_application(cluster, start):
    cluster.create_topic("other")
    source, events = Watched(cluster), []
    worker = start(source=source, on_event=events.append)
    assert worker.poll(0) is None
    events.clear()
    cluster.create_topic("tenant-secret")
    cluster.forbidden.add("tenant-secret")
    send(port_of(worker), *encode(["other", "tenant-/../../etc", "tenant-secret"], 2))
    wait_until(lambda: worker.status().counters.rounds >= 3)
    assert worker.poll(0) is None
    status = worker.status()
    assert (events, status.missing, status.unreadable) == ([], (), ())
    assert (status.hints.received.messages, status.hints.received.drops) == (3, 1)
    assert set().union(*source.looks) == {"tenant-old", "tenant-secret"}


def test_a_hint_during_an_outage_does_no_harm(cluster, start):
    worker = start()
    with cluster.outage():
        cluster.create_topic("tenant-a")
        cluster.produce("tenant-a", ["after"])
        send(port_of(worker), b"tenant-a")
        wait_until(lambda: worker.status().counters.round_failures)
    assert next_value(worker) == b"after"


def test_a_worker_passes_on_other_shards_partitions_to_the_mates_in_the_claims(cluster, start):
    owner = start(Shard(1, 2))
    finder = start(Shard(0, 2), interval=0.05)
    cluster.grow_topic("tenant-old", 5)
    wait_until(lambda: len(finder.assignment()) == 3)
    cluster.grow_topic("tenant-old", 6)
    cluster.produce("tenant-old", ["theirs"], 5)
    assert next_value(owner) == b"theirs"
    assert owner.status().hints.sent.messages == 0


def test_a_mate_that_restarts_on_another_port_is_found_again(cluster, stepped):
    clock = FakeClock()
    finder = stepped(Shard(0, 2), clock)
    for topic in ("tenant-a", "tenant-b"):
        with Recorder() as mate:
            stepped(Shard(1, 2), clock, listen=0, advertise=mate.address)
            run_for(6, clock, [finder])
            cluster.create_topic(topic)
            run_for(1.2, clock, [finder])
            assert wait_until(lambda: mate.names) == [topic]


def test_each_worker_still_polls_when_its_peers_are_dead(cluster, start):
    with dead_peer() as dead:
        worker = start(Shard(0, 2), interval=0.05, peers=dead)
        cluster.create_topic("tenant-a")
        cluster.produce("tenant-a", ["polled"])
        assert next_value(worker) == b"polled"
        wait_until(lambda: worker.status().hints.sent.failures == 1)


def test_a_worker_does_not_tell_itself(cluster, stepped):
    clock = FakeClock()
    with Recorder() as me, Recorder() as other:
        peers = [me.address, other.address]
        engine = stepped(Shard(0, 2), clock, listen=0, advertise=me.address, peers=peers)
        cluster.create_topic("tenant-a")
        run_for(1.2, clock, [engine])
        assert wait_until(lambda: other.names) == ["tenant-a"]
    assert me.names == []


def test_four_workers_poll_a_quarter_of_the_interval_apart_whenever_they_started(stepped):
    clock, engines = FakeClock(1000), []
    for index in (2, 0, 3, 1):
        engines.append(stepped(Shard(index, 4), clock))
        clock.advance(0.037)
    run_for(3, clock, engines)
    since = clock()
    run_for(20, clock, engines)
    polls = sorted(t for engine in engines for t in engine.config.source.listings if t > since)
    assert len(polls) == 80
    assert all(abs(polls[n + 1] - polls[n] - 0.25) < 0.011 for n in range(79))


def test_in_a_fleet_of_1000_a_worker_reads_seven_claims_and_sends_seven_messages(
    cluster, stepped, stack
):
    cluster.grow_topic("tenant-old", 3000)
    mates = {index: stack.enter_context(Recorder()) for index in range(128, 1000, 125)}
    stranger = stack.enter_context(Recorder())
    for id in range(3000):
        address = mates.get(id % 1000, stranger).address
        owner = Owner(f"w{id % 1000}", Shard(id % 1000, 1000), "modulo", "", 5, address=address)
        cluster.commits["g"][Partition("tenant-old", id)] = Commit(0, Claim(None, owner).encode())
    clock = FakeClock()
    engine = stepped(Shard(3, 1000), clock)
    run_for(20, clock, [engine])
    cluster.create_topic("tenant-wide", 1000)
    run_for(2, clock, [engine])
    wait_until(lambda: all(mate.names == ["tenant-wide"] for mate in mates.values()))
    assert stranger.names == []
    reads = Counter(p.id for p in engine.config.source.claims_read if p.id % 1000 != 3)
    assert reads == dict.fromkeys(mates, 5)


def test_records_flow_and_looks_stay_rationed_in_a_flood(cluster, start):
    source = Watched(cluster)
    worker, over, began = start(source=source), threading.Event(), time.monotonic()

    def flood(batch):
        while not over.is_set():
            with suppress(OSError):
                send(port_of(worker), batch)

    names = [f"tenant-{n}" for n in range(2000)]
    batches = [*encode(names, 2), b"\xff" * 100_000, b"tenant-old"]
    floods = [threading.Thread(target=flood, args=[batch]) for batch in batches]
    for thread in floods:
        thread.start()
    try:
        sent = 0
        while worker.status().hints.received.messages < 5000 or sent < 20:
            cluster.produce("tenant-old", [str(sent)])
            assert next_value(worker) == str(sent).encode()
            sent += 1
        worker.commit()
        status, seconds = worker.status(), time.monotonic() - began
    finally:
        over.set()
        for thread in floods:
            thread.join()
    assert cluster.committed("g")["tenant-old", 0] == sent
    assert status.counters.rounds <= 2 + 20 * (seconds + 1)
    assert status.hints.received.drops > 0
    assert status.hints.received.failures > 0


def test_a_taken_port_fails_the_open_and_close_frees_the_port(cluster, start):
    first = start()
    with pytest.raises(ConfigError, match="cannot listen for hints"):
        start(listen=port_of(first))
    first.close()
    assert notify("tenant-a", source=MemorySource(cluster, "g")).failed == {}
    socket.create_server(("127.0.0.1", port_of(first))).close()


@pytest.mark.parametrize(
    ("hints", "cause"),
    [
        ("127.0.0.1:4243", "hints is not valid"),
        (Hints(peers=[f"w{n}:1" for n in range(257)]), "at most 256 peers"),
    ],
)
def test_wrong_hints_are_refused_when_the_worker_is_made(cluster, hints, cause):
    with pytest.raises(ConfigError, match=cause):
        Worker(MemorySource(cluster), TENANTS, ALONE, hints=hints)
