"""Pausing, and what a slow or stalled application costs."""

import json
import random
import subprocess
import sys
import time

import pytest
from confluent_kafka import Producer

from discovery import Partition, Start, Topics, Tuning, Worker
from tests.connectors.kafka.workers import ALONE, Application, numbered, source_for, under
from tests.support import wait_until


def test_a_pause_right_after_open_keeps_the_start_offset(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, numbered("a", 10))
    start = Start.offsets({(name, 0): 5})
    app = Application(source_for(kafka, name), Topics.named(name), start=start)
    app.worker.pause(Partition(name, 0))
    with app:
        kafka.grow_topic(name, 2)
        kafka.produce(name, ["b"], 1)
        app.until_read("b")
        for _ in range(2):
            app.worker.resume(Partition(name, 0), Partition(name, 1))
            app.until_read("a9")
        kafka.produce(name, ["a10"])
        app.until_read("a10")
    assert app.values == ["b", *numbered("a", 6, first=5)]


def test_a_paused_topic_stays_paused_as_it_grows(kafka, name):
    paused, other = f"{name}-a", f"{name}-b"
    kafka.create_topic(paused)
    kafka.create_topic(other)
    with Application(source_for(kafka, name), under(name)) as app:
        app.worker.pause(paused)
        kafka.grow_topic(paused, 2)
        kafka.produce(paused, ["held"], 1)
        app.until(lambda: sum(p.lag or 0 for p in app.worker.status().partitions) == 1)
        kafka.produce(other, ["flows"])
        app.until_read("flows")
        app.worker.resume(paused)
        app.until_read("held")
    assert app.values == ["flows", "held"]


def test_pausing_in_mid_backlog_leaves_no_gap_and_no_repeat(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, values := numbered("a", 30_000))
    offsets = []
    with Worker(source_for(kafka, name), Topics.named(name), ALONE) as worker:
        while len(offsets) < len(values):
            batch = worker.poll(30)
            offsets += [record.offset() for record in batch]
            batch.ack()
            if len(offsets) // 5000 > (len(offsets) - len(batch)) // 5000:
                worker.pause(name)
                assert worker.poll(0.05) is None
                worker.resume(name)
    assert offsets == list(range(len(values)))


@pytest.mark.parametrize("where", ["quiet-partition", "new-topic"])
def test_a_fresh_record_overtakes_a_deep_backlog_on_a_slow_application(kafka, name, where):
    deep = f"{name}-deep"
    kafka.create_topic(deep, 2)
    kafka.produce(deep, (b"x" * 100 for _ in range(200_000)))
    with Worker(source_for(kafka), under(name), ALONE) as worker:
        worker.poll(30).ack()
        wait_until(lambda: worker.status().channel.size >= 35_000)
        time.sleep(2)  # A partition that has only just been assigned gets special treatment.
        if where == "new-topic":
            kafka.create_topic(f"{name}-new")
            kafka.produce(f"{name}-new", ["fresh"])
        else:
            kafka.produce(deep, ["fresh"], 1)
        ahead = 0
        while (batch := worker.poll(30))[0].value() != b"fresh":
            ahead += len(batch)
            time.sleep(0.5)
            batch.ack()
            assert ahead < 25_000, "a queue would hand out all that waits in the channel first"


STALLED = """
import json, resource, sys, time
from connectors.kafka import KafkaSource
from discovery import Shard, Topics, Worker

def peak():  # Not ru_maxrss on Linux, where it starts at the parent's.
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 2**10

config, topic, count, sends = json.loads(sys.argv[1])
with Worker(KafkaSource(config), Topics.named(topic), Shard(0, 1)) as worker:
    before, read = peak(), 0
    for batch in worker:
        if not read:
            while (held := worker.status().channel).size < 40_000 and held.held_bytes < 25e6:
                time.sleep(0.05)
            time.sleep(2)
        for record in batch if sends else ():
            batch.send(topic + "-out", bytes(sends))
        if (read := read + len(batch)) == count:
            break
print(peak() - before)
"""


MB = 10**6
NOISE = random.Random(0).randbytes(MB)


@pytest.mark.parametrize(
    ("record", "count", "compression", "sends"),
    [
        pytest.param({"value": b"0123456789"}, 1_500_000, "none", 0, id="tiny"),
        pytest.param({"value": bytes(MB)}, 400, "none", 0, id="1MB"),
        pytest.param({"value": NOISE[: MB // 16].ljust(MB)}, 400, "lz4", 0, id="15-fold"),
        pytest.param({"value": bytes(MB)}, 400, "lz4", 0, id="250-fold"),
        pytest.param({"value": NOISE[:900].ljust(MB)}, 1000, "zstd", 0, id="1000-fold"),
        pytest.param({"headers": {"a": NOISE[:50_000]}}, 8000, "none", 0, id="headers"),
        pytest.param({"value": NOISE[:100]}, 44_000, "none", 10_000, id="outputs"),
    ],
)
def test_memory_stays_bounded_behind_a_stalled_application(
    kafka, name, record, count, compression, sends
):
    kafka.create_topic(name, 4)
    kafka.create_topic(f"{name}-out")
    sizes = {"message.max.bytes": 2**20, "queue.buffering.max.messages": 0, "linger.ms": 50}
    producer = Producer(kafka.config | sizes | {"compression.type": compression})
    for n in range(count):
        producer.produce(name, partition=n % 4, **record)
    assert producer.flush(120) == 0
    job = [kafka.config | {"group.id": name}, name, count, sends]
    command = [sys.executable, "-c", STALLED, json.dumps(job)]
    growth = float(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout)
    kafka.delete_topic(name)
    kafka.delete_topic(f"{name}-out")
    assert growth < 200, "in MiB; each backlog takes 400 or more when it is held whole"


def test_a_record_larger_than_a_fetch_and_the_channel_gets_through(kafka, name):
    kafka.create_topic(name, config={"max.message.bytes": str(10 * MB)})
    producer = Producer(kafka.config | {"message.max.bytes": 10 * MB})
    for size in (sizes := [1, 5 * MB, 1, 5 * MB]):
        producer.produce(name, bytes(size))
    assert producer.flush(60) == 0
    with Application(source_for(kafka), Topics.named(name), tuning=Tuning(channel_bytes=MB)) as app:
        app.until(lambda: list(map(len, app.values)) == sizes)


def test_a_backlog_among_idle_partitions_is_read_whole_across_the_change_of_fetchers(kafka, name):
    kafka.create_topic(name, 60)
    kafka.produce(name, ["x" * 100] * 200_000)
    with Worker(source_for(kafka), Topics.named(name), ALONE) as worker:
        offsets = []
        while len(offsets) < 200_000:
            batch = worker.poll(30)
            offsets += [record.offset() for record in batch]
            batch.ack()
        assert worker._engine.connection.reader._fetcher.backlogs
    assert offsets == list(range(200_000))


def test_many_empty_partitions_are_no_backlog(kafka, name):
    kafka.create_topic(name, 200)
    with Worker(source_for(kafka), Topics.named(name), ALONE) as worker:
        assert worker.poll(4) is None
        assert not worker._engine.connection.reader._fetcher.backlogs
