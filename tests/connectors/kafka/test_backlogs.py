"""What a backlog costs over a long link and under a slow handler, in counts and never in time."""

import random
import threading
import time
from collections import Counter

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from connectors.kafka.client.errors import ErrorTracker
from connectors.kafka.client.settings import Settings
from connectors.kafka.reader.probe import probe
from discovery import End, Partition, Topics, Tuning, Worker
from discovery.runtime.waiting import in_background
from tests.brokers import start_proxied_cluster
from tests.brokers.topics import results
from tests.conftest import _run_or_skip
from tests.connectors.kafka.traffic import Traffic
from tests.connectors.kafka.workers import ALONE, source_for
from tests.support import wait_until

VALUE = random.Random(0).randbytes(1000)
SMALL_CHANNEL = Tuning(channel_records=2000)


@pytest.fixture(scope="module")
def _proxied():
    yield from _run_or_skip(start_proxied_cluster())


@pytest.fixture
def proxied(_proxied):
    yield _proxied
    _proxied.heal_links()


def write_backlog(cluster, topic, partitions, each, batch_bytes=10**6):
    """The topic has one more partition, which stays empty."""
    cluster.create_topic(topic, partitions + 1)
    settings = {"batch.size": batch_bytes, "linger.ms": 20, "queue.buffering.max.messages": 0}
    producer = Producer({"bootstrap.servers": cluster.direct_servers} | settings)
    for partition in range(partitions):
        for _ in range(each):
            producer.produce(topic, VALUE, partition=partition)
    assert producer.flush(60) == 0


def in_order(batches):
    """Pass the batches on, checking that no offset is skipped or repeated."""
    next_offsets = Counter()
    for batch in batches:
        assert batch.first_offset == next_offsets[batch.partition]
        assert batch[-1].offset() + 1 - batch.first_offset == len(batch)
        next_offsets[batch.partition] = batch.next_offset
        yield batch


@pytest.mark.parametrize("partitions", [1, 50])
def test_a_long_link_is_read_whole_in_few_round_trips(proxied, name, partitions):
    write_backlog(proxied, name, partitions, 200_000 // partitions)
    proxied.links[1].slow(delay=0.1)
    traffic = Traffic()
    source = source_for(proxied, **traffic.settings)
    with Worker(source, Topics.named(name), ALONE, end=End.latest()) as worker:
        assert sum(map(len, in_order(worker))) == 200_000
        fetches = traffic.settled()["Fetch"]
    proxied.delete_topic(name)
    assert fetches < 100, "in fetches of 1 MB, the 200 MB take 200"


@pytest.mark.parametrize("batch_bytes", [16_000, 100_000])
def test_a_slow_handler_fetches_each_record_once_and_serves_every_backlog(
    proxied, name, batch_bytes
):
    write_backlog(proxied, name, 16, 3000, batch_bytes)
    link, handled, before = proxied.links[1].to_client, Counter(), None
    with Worker(source_for(proxied), Topics.named(name), ALONE, tuning=SMALL_CHANNEL) as worker:
        for batch in in_order(worker):
            time.sleep(len(batch) * 0.0002)
            if before is not None:
                handled[batch.partition.id] += len(batch)
                if handled.total() >= 20_000:
                    break
            elif worker.status().channel.take_successes >= 6000:
                before = link.bytes
        downloaded = link.bytes - before
    assert downloaded < 1.2 * len(VALUE) * handled.total()
    assert len(handled) == 16


def test_a_small_tenant_overtakes_the_backlogs_of_a_slow_handler(proxied, name):
    write_backlog(proxied, name, 16, 4000)
    ahead = []
    with Worker(source_for(proxied), Topics.named(name), ALONE) as worker:
        for batch in in_order(worker):
            time.sleep(len(batch) * 0.002)
            if batch.partition.id < 16 and ahead:
                ahead[-1] += len(batch)
                assert ahead[-1] < 2000, "the channel holds 27,000"
            elif len(ahead) == 5:
                break
            elif worker.status().channel.size > 20_000:
                proxied.produce(name, ["small"], 16)
                ahead.append(0)
    assert sorted(ahead)[2] <= 250, "half a second's records"


def test_a_fetch_that_a_narrow_link_cannot_carry_is_made_smaller(proxied, name):
    write_backlog(proxied, name, 1, 60_000, batch_bytes=16_000)
    proxied.links[1].slow(delay=0.02, bandwidth=3 * 10**6)
    read = 0
    with Worker(source_for(proxied), Topics.named(name), ALONE) as worker:
        for batch in in_order(worker):
            if (read := read + len(batch)) > 8000:
                break
        assert worker._engine.connection.reader._fetcher.backlogs.size.per_broker < 10**7


def test_a_partition_that_keeps_flowing_after_its_backlog_goes_back_to_small_fetches(proxied, name):
    write_backlog(proxied, name, 1, 30_000)
    producer = Producer({"bootstrap.servers": proxied.direct_servers, "linger.ms": 0})
    with Worker(source_for(proxied), Topics.named(name), ALONE) as worker:
        reader = worker._engine.connection.reader
        for batch in in_order(worker):
            time.sleep(len(batch) * 0.00005)
            if batch.next_offset >= 30_000:
                if not reader._fetcher.backlogs.ends:
                    break
                assert batch.next_offset < 32_000
                time.sleep(0.01)
                producer.produce(name, b"more", partition=0)


def test_no_backlog_waits_for_one_whose_leader_is_down(three_nodes, name):
    kafka = three_nodes
    unreplicated = {"replica_assignment": [[1], [2], [3]], "config": {"min.insync.replicas": "1"}}
    results(kafka.admin.create_topics([NewTopic(name, 3, **unreplicated)]))
    wait_until(lambda: len(kafka.admin.list_topics(name, 5).topics[name].partitions) == 3)
    for partition in range(3):
        kafka.produce(name, [VALUE] * 12_000, partition)
    read = Counter()
    with Worker(source_for(kafka), Topics.named(name), ALONE, tuning=SMALL_CHANNEL) as worker:
        reader, is_down = worker._engine.connection.reader, False
        for batch in in_order(worker):
            time.sleep(len(batch) * 0.0001)
            read[batch.partition.id] += len(batch)
            backlogs = reader._fetcher.backlogs
            if not is_down and backlogs and len(backlogs.ends) == 3:
                kafka.kill(3)
                is_down = True
            if read[0] == read[1] == 12_000:
                break
    assert is_down
    assert read[2] < 12_000


def test_a_stuck_handler_keeps_no_backlog_out_while_a_trickle_keeps_the_other_thread_busy(
    proxied, name
):
    write_backlog(proxied, name, 1, 40_000)
    proxied.grow_topic(name, 3)
    producer = Producer({"bootstrap.servers": proxied.direct_servers, "linger.ms": 0})
    producer.produce(name, b"trickle", partition=1)
    read, done = Counter(), threading.Event()

    def handle(batch):
        read[batch.partition.id] += len(batch)
        if batch.partition.id == 0:
            done.wait()
        elif batch.partition.id == 1:
            producer.produce(name, b"trickle", partition=1)
            time.sleep(0.1)

    with Worker(source_for(proxied), Topics.named(name), ALONE) as worker:
        running = in_background(lambda: worker.run(handle, threads=2))
        try:
            wait_until(lambda: read[1] >= 10)
            proxied.produce(name, [VALUE] * 5000, 2)
            wait_until(lambda: read[2] == 5000)
        finally:
            worker.stop()
            done.set()
        running.result(30)
    producer.flush(30)


def test_fetches_stay_within_the_users_limit_on_an_answer(proxied, name):
    write_backlog(proxied, name, 1, 40_000)
    proxied.links[1].slow(delay=0.03)
    source = source_for(proxied, **{"receive.message.max.bytes": 5_000_000})
    with Worker(source, Topics.named(name), ALONE, end=End.latest()) as worker:
        assert sum(map(len, in_order(worker))) == 40_000


def test_a_probe_sees_the_one_tenant_whose_records_compress_very_well(proxied, name):
    write_backlog(proxied, name, 2, 5000)
    settings = {"compression.type": "zstd", "linger.ms": 50}
    producer = Producer({"bootstrap.servers": proxied.direct_servers} | settings)
    for _ in range(20):
        producer.produce(name, VALUE.ljust(900_000), partition=2)
    assert producer.flush(60) == 0
    settings = Settings(proxied.config)

    def expansion(*ids):
        offsets = {Partition(name, id): 7 for id in ids}
        return probe(settings, ErrorTracker(settings), offsets, lambda: False).expansion

    assert expansion(0, 1) == pytest.approx(1.27, abs=0.1)
    assert expansion(0, 1, 2) > 400
