"""Hints against a real broker. At an interval of an hour, only a hint can explain a find."""

import threading
from contextlib import ExitStack, suppress

import pytest
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from connectors.kafka import KafkaSource
from discovery import Hints, Partition, Shard, Topics, Tuning, Worker, notify
from discovery.hints.framing import encode
from tests.brokers.topics import list_topics, results
from tests.hints.listeners import send
from tests.support import wait_until

ALONE = Shard(0, 1)


@pytest.fixture
def source(kafka, name):
    return KafkaSource(kafka.config | {"group.id": name})


@pytest.fixture
def start(kafka, name, source):
    kafka.create_topic(f"{name}-old", 4)
    with ExitStack() as stack:

        def start(shard=ALONE, interval=3600, source=source):
            worker = Worker(
                source,
                Topics.matching(f"{name}-.*"),
                shard,
                discovery_interval=interval,
                hints=Hints(listen="127.0.0.1:0"),
                tuning=Tuning(commit_interval=0.1),
            )
            return stack.enter_context(worker)

        yield start


def next_value(worker):
    batch = worker.poll(60)
    batch.ack()
    return next(iter(batch)).value()


def test_notify_finds_the_groups_workers_and_each_takes_its_share(kafka, name, source, start):
    workers, topic = [start(Shard(index, 2)) for index in range(2)], f"{name}-new"
    kafka.create_topic(topic, 2)
    for index in range(2):
        kafka.produce(topic, [f"for {index}"], index)
    assert [worker.poll(0.2) for worker in workers] == [None, None]
    result = notify(topic, source=source, timeout=30)
    assert result.reached == tuple(
        f"127.0.0.1:{worker.status().hints.port}:shard-{index}"
        for index, worker in enumerate(workers)
    )
    assert [next_value(worker) for worker in workers] == [b"for 0", b"for 1"]


@pytest.mark.parametrize("grown", [False, True], ids=["new", "grown"])
def test_a_hint_ahead_of_the_broker_is_tried_again(kafka, name, start, monkeypatch, grown):
    # However long a busy broker takes over the change, the retries last.
    monkeypatch.setattr("discovery.hints.pending.RETRY_DELAYS", [0.1] * 600)
    worker, admin = start(), AdminClient(kafka.config)
    topic, rounds = f"{name}-old" if grown else f"{name}-new", worker.status().counters.rounds
    notify(topic, peers=f"127.0.0.1:{worker.status().hints.port}", timeout=30)
    wait_until(lambda: worker.status().counters.rounds > rounds)
    if grown:
        results(admin.create_partitions([NewPartitions(topic, 5)]))
    else:
        results(admin.create_topics([NewTopic(topic, 5)]))
    wait_until(lambda: Partition(topic, 4) in worker.assignment())
    kafka.produce(topic, ["late"], 4)
    assert next_value(worker) == b"late"


def test_one_worker_polls_for_four_and_nothing_echoes(kafka, name, start):
    listeners = [start(Shard(index, 4)) for index in (1, 2, 3)]
    finder, topic = start(Shard(0, 4), interval=0.1), f"{name}-new"
    for _ in range(2):  # Between them lies a whole pass over its tasks, finding its peers too.
        finder.commit(60)
    kafka.create_topic(topic, 4)
    for index in range(4):
        kafka.produce(topic, [str(index)], index)
    assert [next_value(worker) for worker in [finder, *listeners]] == [b"0", b"1", b"2", b"3"]
    traffic = [worker.status().hints for worker in [finder, *listeners]]
    assert [hints.sent.messages for hints in traffic] == [3, 0, 0, 0]
    assert [hints.received.messages for hints in traffic] == [0, 1, 1, 1]


def test_notify_does_not_fence_an_exactly_once_worker(kafka, name, start):
    source = KafkaSource(kafka.config | {"group.id": name}, exactly_once=True)
    worker, topic = start(source=source), f"{name}-new"
    kafka.create_topic(topic)
    kafka.produce(topic, ["once"])
    assert notify(topic, source=source, timeout=30).reached
    assert next_value(worker) == b"once"
    worker.commit(60)
    assert kafka.committed(name)[topic, 0][0] == 1


def test_a_flood_of_false_hints_creates_no_topic_and_stops_no_record(kafka, name, start):
    worker, over = start(), threading.Event()
    names = [f"{name}-{n}" for n in range(997)] + [f"{name}- no/ name é", f"{name}-old", "other"]

    def flood():
        while not over.is_set():
            with suppress(OSError):
                send(worker.status().hints.port, *encode(names, 2))

    (thread := threading.Thread(target=flood)).start()
    try:
        wait_until(lambda: worker.status().counters.rounds > 25, 60)
        for n in range(3):
            kafka.produce(f"{name}-old", [str(n)], n)
            assert next_value(worker) == str(n).encode()
        worker.commit(60)
    finally:
        over.set()
        thread.join()
    status = worker.status()
    assert (status.state, status.missing, status.unreadable) == ("running", (), ())
    topics = list_topics(AdminClient(kafka.config))
    assert [topic for topic in topics if topic.startswith(name)] == [f"{name}-old"]
