"""The store is called on one thread while the discoverer and the offsets are called on another."""

import threading
from contextlib import closing, contextmanager
from itertools import count

import pytest
from confluent_kafka.admin import NewTopic

from connectors.kafka.client.admin import Admin
from connectors.kafka.client.settings import Settings
from discovery import ClosedError, Commit, Partition, Topics, TransientError, ownership
from discovery.runtime.waiting import in_background, retry_for
from tests.brokers import start_proxied_cluster
from tests.brokers.topics import results
from tests.conftest import _run_or_skip
from tests.connectors.kafka.workers import ALONE, numbered, offsets_of, source_for
from tests.support import wait_until


@pytest.fixture
def proxied():
    yield from _run_or_skip(start_proxied_cluster())


@contextmanager
def connected(kafka, name):
    source = source_for(kafka, name)
    connection = source.connection(Topics.matching(name), ALONE, ownership.modulo)
    with connection.discoverer, closing(connection.store):
        retry_for(30)(connection.store.open)
        retry_for(30)(connection.store.write, {Partition(name, 0): Commit(0, "")})
        yield connection


def test_no_call_fails_while_both_threads_work_and_renew_every_client(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, ["x"] * 3)
    partition, rounds = Partition(name, 0), 150
    with connected(kafka, name) as connection:
        cluster, finished = connection.discoverer.cluster, threading.Event()

        def renew_now_and_then(number):
            if number % 3 == 0:
                cluster.lookups.renew()
                cluster.commits.renew()

        def look_up():
            for number in count():
                renew_now_and_then(number)
                connection.discoverer.try_round()
                assert connection.discoverer.seen_partitions() == [partition]
                assert connection.offsets.latest([partition]) == {partition: 3}
                if number >= rounds and finished.is_set():
                    return

        looking_up = in_background(look_up)
        try:
            for number in range(1, rounds + 1):
                renew_now_and_then(number)
                commits = {partition: Commit(number, "")}
                assert connection.store.write(commits) == {}
                assert connection.store.read_all()[partition].offset == number
        finally:
            finished.set()
            looking_up.result(60)
    assert offsets_of(kafka, name) == {(name, 0): rounds}


def test_commits_go_through_while_a_listing_crawls_and_after_it_times_out(proxied, name):
    topics = [name, *numbered("x" * 240, 400)]
    results(proxied.admin.create_topics([NewTopic(topic, 1) for topic in topics]))
    wait_until(lambda: proxied.admin.list_topics(timeout=30).topics.keys() >= set(topics))
    partition, link = Partition(name, 0), proxied.links[1]
    with connected(proxied, name) as connection:
        link.slow(bandwidth=10_000)  # The listing would take over 10 s, and times out at 5.
        before = link.to_client.bytes
        listing = in_background(connection.discoverer.get_all_topics)
        wait_until(lambda: link.to_client.bytes > before + 2000)
        for offset in (1, 2, 3):
            assert connection.store.write({partition: Commit(offset, "")}) == {}
        assert not listing.done()
        while not listing.done():
            assert connection.store.write({partition: Commit(4, "")}) == {}
        with pytest.raises(TransientError, match="listing topics failed"):
            listing.result()
        assert connection.store.write({partition: Commit(5, "")}) == {}
    assert offsets_of(proxied, name) == {(name, 0): 5}


def test_a_request_in_flight_outlives_a_renewal_and_a_close(fragile_kafka):
    admin, sent = Admin(Settings(fragile_kafka.config)), threading.Event()

    def describe(client):
        futures = {"cluster": client.describe_cluster(request_timeout=30)}
        sent.set()
        return futures

    with fragile_kafka.frozen():
        asking = in_background(lambda: admin.ask(describe, 30))
        assert sent.wait(30)
        admin.renew()
        admin.close()
    assert asking.result(60)["cluster"].cluster_id


def test_a_client_that_is_made_during_a_close_is_not_kept(kafka, monkeypatch):
    admin = Admin(Settings(kafka.config))
    make = admin._new_client
    monkeypatch.setattr(admin, "_new_client", lambda: admin.close() or make())
    with pytest.raises(ClosedError):
        admin.list_topics()
    assert admin._client is None
