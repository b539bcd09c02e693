"""Requests and transactions are sized to what the broker takes."""

import time
from functools import partial

import pytest
from confluent_kafka.admin import NewTopic

from connectors.kafka import KafkaSource
from connectors.kafka.client.limits import AdaptiveTimeout, RequestSize
from connectors.kafka.commit.producer import Batching
from discovery import CommitFailed, FencedError, Start, Topics, Worker
from discovery.runtime.waiting import in_background
from tests.brokers import start_cluster
from tests.brokers.quotas import limit_producers
from tests.brokers.topics import results
from tests.conftest import _run_or_skip
from tests.connectors.kafka.applications import offsets, read_topic, values, worker_on
from tests.connectors.kafka.workers import ALONE, Application, claims_of
from tests.support import wait_until

either_way = pytest.mark.parametrize("exactly_once", [False, True], ids=["plain", "exactly-once"])


@pytest.fixture(scope="module")
def strict_kafka():
    settings = {
        "message.max.bytes": 20_000,
        "offset.metadata.max.bytes": 400,
        "transactional.id.expiration.ms": 2000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 200,
    }
    yield from _run_or_skip(start_cluster(settings=settings))


@pytest.fixture(scope="module")
def roomy_kafka():
    settings = {"log.index.size.max.bytes": 4096}
    yield from _run_or_skip(start_cluster(settings=settings, jvm_options="-Xmx3G"))


def check_every_partition_is_stored(kafka, topic, partitions, exactly_once):
    group = f"{topic}-{exactly_once}"[-200:]
    source = KafkaSource(kafka.config | {"group.id": group}, exactly_once=exactly_once)
    kafka.produce(topic, ["old"], partitions - 1)
    make = partial(Application, source, Topics.named(topic), start=Start.latest(), defaults=True)
    with make() as first:
        assert len(offsets(kafka, group)) == partitions
        kafka.produce(topic, ["new"], partitions - 1)
        first.until(lambda: first.values, 60)
        first.until(lambda: first.worker.status().channel.take_successes)
        first.worker.commit(60)
        assert (first.values, first.events(CommitFailed)) == (["new"], [])
        with make() as twin:
            assert isinstance(first.until_failed(), FencedError)
    claims = claims_of(kafka, group).values()
    assert [(c.owner.instance, c.released) for c in claims] == [(twin.instance, True)] * partitions
    assert twin.values == []


@either_way
def test_long_names_and_a_small_batch_limit(strict_kafka, name, exactly_once):
    strict_kafka.create_topic(topic := name.ljust(240, "x"), 150)
    check_every_partition_is_stored(strict_kafka, topic, 150, exactly_once)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_ten_thousand_partitions(roomy_kafka, name):
    roomy_kafka.create_topic(name, 1000)
    for total in range(2000, 10_001, 1000):
        roomy_kafka.grow_topic(name, total)
    for exactly_once in (False, True):
        check_every_partition_is_stored(roomy_kafka, name, 10_000, exactly_once)


@either_way
def test_claims_leave_their_details_out_where_those_do_not_fit(strict_kafka, name, exactly_once):
    strict_kafka.create_topic(name)
    source = KafkaSource(strict_kafka.config | {"group.id": name}, exactly_once=exactly_once)
    with Worker(source, Topics.matching(f"{name}|{'x' * 140}"), ALONE) as worker:
        owner = claims_of(strict_kafka, name)[name, 0].owner
        assert (owner.instance, owner.pattern) == (worker.status().instance, None)


@pytest.mark.parametrize("owns_at_first", [True, False])
def test_a_transactional_id_that_has_expired_is_taken_again(strict_kafka, name, owns_at_first):
    kafka, topic = strict_kafka, f"{name}-in"
    if owns_at_first:
        kafka.create_topic(topic)
    with worker_on(kafka, name, bounded=False, exactly_once=True, heartbeat_interval=600) as worker:
        running = in_background(partial(worker.run, len))
        time.sleep(4)  # The client has no way to ask whether the broker still knows the id.
        if not owns_at_first:
            kafka.create_topic(topic)
        kafka.produce(topic, ["x"])
        wait_until(lambda: running.done() or offsets(kafka, name) == {(topic, 0): 1})
        assert worker.status().counters.commit_failures
        worker.stop()
        running.result(30)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_transactions_and_plain_writes_get_through_a_quota(name):
    written, seconds = [f"{n:01000}".encode() for n in range(60_000)], {}
    with start_cluster() as kafka:
        kafka.create_topic(f"{name}-in")
        kafka.produce(f"{name}-in", written)
        limit_producers(kafka, 2**20)
        for exactly_once in (False, True):
            results(kafka.admin.create_topics([NewTopic(target := f"out-{exactly_once}", 1)]))
            settings, began = {"group.id": target, "client.id": target}, time.monotonic()
            options = {"exactly_once": exactly_once, "settings": settings, "commit_interval": 1}
            with worker_on(kafka, name, **options) as worker:
                worker.run(lambda b, target=target: [b.send(target, r.value()) for r in b])
                worker.commit(200)
            seconds[exactly_once] = time.monotonic() - began
            assert values(read_topic(kafka, target)) == written
    print(seconds)


def test_a_timeout_grows_with_a_slow_link_and_comes_back():
    timeout = AdaptiveTimeout(least=5, most=60)
    seen = []
    for took in (None, None, 12, None, 0.1):
        timeout.note_timeout() if took is None else timeout.note_answer(took)
        seen.append(timeout.seconds)
    assert seen == [10, 20, 36, 60, 5]


def test_a_smaller_request_size_lasts_ten_minutes():
    size = RequestSize()
    size.note_too_many(300, now=0)
    assert (size.at(599), size.at(600)) == (150, 1000)


def test_batching_shrinks_before_it_compresses_and_then_gives_up():
    batching = Batching(1000)
    assert batching.shrink([100, 100, 5000])
    assert batching.settings == {"batch.size": 100}
    assert [batching.shrink([5000]) for _ in range(4)] == [True, True, True, False]
    assert batching.settings["batch.size"] == 100
