"""Closing and exiting, whatever the broker does, and in a forked child."""

import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest

from discovery import Shard, Topics, Worker
from tests.connectors.kafka.workers import offsets_of, source_for
from tests.support import wait_until

PIPES = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
PRELUDE = """
import gc, json, os, signal, sys, threading, time
from connectors.kafka import KafkaPartitionDiscoverer, KafkaSource
from discovery import *

config = json.loads(sys.argv[1])
share = Topics.named(sys.argv[2]), Shard(0, 1)
discoverer = KafkaPartitionDiscoverer(config, *share)
discoverer.open()
worker = Worker(KafkaSource(config, exactly_once=sys.argv[3] == "True"), *share)
worker.open()
batch = worker.poll(30)
print("ready", flush=True)
input()
"""
PENDING = """
batch.send(sys.argv[2], "sent")
batch.ack()
threading.Thread(target=discoverer.discover_changes, daemon=True).start()
try:
    worker.commit(timeout=0.5)
except CommitError:
    pass
"""
CLOSING = """
began = time.monotonic()
try:
    worker.close(timeout=2)
except CommitError as error:
    print(error)
assert time.monotonic() - began < 4
"""
FORKING = """
if not (child := os.fork()):
    signal.alarm(60)
    for call in (batch.ack, worker.poll, worker.commit, worker.status, discoverer.discover_changes):
        try:
            call()
        except ClosedError as error:
            print(error)
    with Worker(KafkaSource(config | {"group.id": "child"}), *share) as own:
        worker.close()
        discoverer.close()
        del worker, discoverer, batch, call
        gc.collect()
        print("the child read", own.poll(30)[0].value())
    sys.exit(7)
print("the child left with", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
batch.ack()
print("the parent found", len(discoverer.discover_partitions()))
worker.close()
"""


@contextmanager
def program(ending, config, topic, group, exactly_once=False):
    """A process that holds an unfinished batch, and runs `ending` once it is sent a line."""
    arguments = [json.dumps(config | {"group.id": group}), topic, str(exactly_once)]
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + ending, *arguments]
    with subprocess.Popen(command, text=True, **PIPES) as process:
        try:
            assert process.stdout.readline() == "ready\n", process.stderr.read()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_a_process_with_a_commit_pending_exits_closed_or_not(fragile_kafka, name, fault):
    fragile_kafka.create_topic(name)
    fragile_kafka.produce(name, ["a"])
    with ExitStack() as stack:
        processes = {
            (closes, once): stack.enter_context(
                program(
                    PENDING + CLOSING * closes,
                    *(fragile_kafka.config, name, f"{name}-{closes}-{once}", once),
                )
            )
            for closes in (True, False)
            for once in (True, False)
        }
        getattr(fragile_kafka, fault)()
        for (closes, _), process in processes.items():
            out, err = process.communicate("\n", timeout=15)
            assert process.returncode == 0, err
            assert (f"closed without committing {name}[0]" in out) == closes


def test_a_close_with_nothing_to_commit_only_warns(fragile_kafka, name, caplog):
    fragile_kafka.create_topic(name)
    before = set(threading.enumerate())
    worker = Worker(source_for(fragile_kafka, name), Topics.named(name), Shard(0, 1))
    worker.open()
    with fragile_kafka.frozen():
        worker.close(timeout=1)
        assert "closed without releasing the claims" in caplog.text
        wait_until(lambda: set(threading.enumerate()) <= before)


def test_six_workers_close_right_after_their_topic_is_deleted(kafka, name):
    kafka.create_topic(name, partitions=6)
    workers = [Worker(source_for(kafka, name), Topics.named(name), Shard(i, 6)) for i in range(6)]
    with ExitStack() as stack:
        for partition, worker in enumerate(workers):
            kafka.produce(name, ["a"], partition)
            stack.enter_context(worker)
        batches = [worker.poll(30) for worker in workers]
        kafka.delete_topic(name)
        began = time.monotonic()
        for worker, batch in zip(workers, batches, strict=True):
            batch.ack()
            worker.close(timeout=30)
        assert time.monotonic() - began < 30


def test_a_forked_child_refuses_to_work_and_exits_normally(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, ["a"])
    with program(FORKING, kafka.config, name, name) as process:
        out, err = process.communicate("\n", timeout=90)
    assert (process.returncode, err) == (0, "")
    assert out.count("make and open a new one in the child") == 5
    assert out.splitlines()[5:] == [
        "the child read b'a'",
        "the child left with 7",
        "the parent found 1",
    ]
    assert offsets_of(kafka, name) == {(name, 0): 1}


LATE_ANSWER = """
import sys, time
from connectors.kafka import KafkaSource
from discovery import *

name = sys.argv[2]
source = KafkaSource({"bootstrap.servers": sys.argv[1], "group.id": name})
connection = source.connection(Topics.named(name), Shard(0, 1), ownership.modulo)
connection.discoverer.open()
input("open\\n")
try:
    connection.store.write({Partition(name, 0): Commit(1)})
except TransientError:
    input("gave up\\n")
    time.sleep(3)
"""


def test_a_commit_given_up_neither_aborts_nor_lands_when_the_broker_returns(fragile_kafka, name):
    fragile_kafka.create_topic(name)
    command = [sys.executable, "-c", LATE_ANSWER, fragile_kafka.servers, name]
    with subprocess.Popen(command, text=True, **PIPES) as process:
        assert process.stdout.readline() == "open\n"
        with fragile_kafka.frozen():
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "gave up\n"
        assert process.communicate("\n", timeout=30) == ("", "")
    assert process.returncode == 0
    assert offsets_of(fragile_kafka, name) == {}
