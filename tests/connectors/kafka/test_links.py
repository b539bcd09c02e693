"""Slow links, new addresses and open transactions."""

import json
import subprocess
import sys
from functools import partial

import pytest
from confluent_kafka import Producer

from discovery import End, PartitionsStalled, Topics, Worker
from discovery.runtime.waiting import in_background
from tests.brokers import start_proxied_cluster
from tests.conftest import _run_or_skip
from tests.connectors.kafka.applications import (
    offsets,
    open_transaction,
    read_topic,
    values,
    worker_on,
)
from tests.connectors.kafka.workers import ALONE, Application, numbered, source_for
from tests.support import wait_until

MBIT = 125_000


@pytest.fixture(scope="module")
def _proxied():
    yield from _run_or_skip(start_proxied_cluster(settings={"message.max.bytes": 30_000_000}))


@pytest.fixture
def proxied(_proxied):
    yield _proxied
    _proxied.heal_links()


def copy(target, batch):
    for record in batch:
        batch.send(target, record.value())


@pytest.mark.parametrize(
    ("bandwidth", "count", "size"),
    [
        pytest.param(10 * MBIT, 1, 20_000_000, id="one huge record"),
        pytest.param(MBIT, 3000, 1000, id="a backlog", marks=pytest.mark.long),
    ],
)
def test_a_fetch_may_take_longer_than_the_usual_timeout(proxied, name, bandwidth, count, size):
    proxied.create_topic(name, 2)
    producer = Producer({"bootstrap.servers": proxied.direct_servers, "message.max.bytes": 10**8})
    for number in range(count):
        producer.produce(name, bytes(size), partition=number % 2)
    assert producer.flush(60) == 0
    proxied.links[1].slow(delay=0.01, bandwidth=bandwidth)
    with Worker(source_for(proxied, name), Topics.named(name), ALONE, end=End.latest()) as worker:
        assert sum(map(len, worker)) == count


@pytest.mark.long
@pytest.mark.timeout(400)
@pytest.mark.parametrize("exactly_once", [False, True], ids=["plain", "exactly-once"])
def test_one_batchs_outputs_may_take_longer_than_the_usual_timeouts(proxied, name, exactly_once):
    for topic in ("in", "out"):
        proxied.create_topic(f"{name}-{topic}")
    proxied.produce(f"{name}-in", ["x"])
    proxied.links[1].slow(bandwidth=MBIT)
    with worker_on(proxied, name, exactly_once=exactly_once) as worker:
        worker.run(lambda batch: batch.send(f"{name}-out", bytes(3_000_000)))
        worker.commit(300)
    proxied.heal_links()
    # Without a transaction, a write that has timed out may still arrive.
    copies = len(read_topic(proxied, f"{name}-out"))
    assert copies == 1 if exactly_once else copies >= 1


def test_transactions_go_on_once_every_broker_has_a_new_address(proxied, name):
    source, target = f"{name}-in", f"{name}-out"
    for topic in (source, target):
        proxied.create_topic(topic)
    with worker_on(proxied, name, bounded=False, exactly_once=True) as worker:
        running = in_background(partial(worker.run, partial(copy, target)))
        proxied.produce(source, ["before"])
        wait_until(lambda: offsets(proxied, name) == {(source, 0): 1})
        proxied.readdress()
        proxied.produce(source, ["after"])
        wait_until(lambda: running.done() or offsets(proxied, name) == {(source, 0): 2}, 90)
        worker.stop()
        running.result(30)
    assert values(read_topic(proxied, target)) == [b"before", b"after"]


def test_an_open_transaction_shows_as_the_cause_of_the_lag(proxied, name):
    proxied.create_topic(name)
    with Application(source_for(proxied, name), Topics.named(name), defaults=True) as app:
        with open_transaction(proxied, name, ["open"]):
            proxied.produce(name, numbered("a", 4999))
            assert app.until_event(PartitionsStalled).cause == "transaction"
            assert app.worker.status().partitions[0].lag == 5000
            command = [sys.executable, "-m", "discovery", "status", "--json"]
            command += ["-b", proxied.servers, "-G", name]
            done = wait_until(lambda: _failed(subprocess.run(command, capture_output=True)))
            report = json.loads(done.stdout)
            assert report["lag"] == 5000
            assert "open transaction" in report["problems"][0]["message"]
        app.until(lambda: len(app.values) == 5000 and not app.worker.status().stalls)


def _failed(process):
    return process if process.returncode else None
