"""What a backlog costs over a long link and under a slow handler, in counts and never in time."""

import random
import time
from collections import Counter

import pytest
from confluent_kafka import Producer

from discovery import End, Topics, Tuning, Worker
from tests.brokers import start_proxied_cluster
from tests.conftest import _run_or_skip
from tests.connectors.kafka.traffic import Traffic
from tests.connectors.kafka.workers import ALONE, source_for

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
