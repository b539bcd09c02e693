"""The client leaks references, and the connector drops them."""

import ctypes
import gc
from collections import deque
from concurrent.futures import Future
from contextlib import closing, suppress

import pytest
from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
    Uuid,
)
from confluent_kafka.admin import AdminClient, TopicDescription

from connectors.kafka import KafkaPartitionDiscoverer
from connectors.kafka.client.errors import ErrorTracker
from connectors.kafka.client.settings import Settings
from connectors.kafka.client.workarounds import Leak, make_client
from connectors.kafka.reader.fetcher import Fetcher
from discovery import Partition, Topics
from tests.connectors.kafka.workers import ALONE

NO_BROKER = {"group.id": "g", "log_level": 0}
FAILING_CALLS = {
    "committed": lambda consumer: consumer.committed([], 0),
    "list_topics": lambda consumer: consumer.list_topics("a", timeout=0),
    "offsets_for_times": lambda consumer: consumer.offsets_for_times([TopicPartition("a", 0)], 0),
}


@pytest.fixture
def dropped(monkeypatch):
    """Stands in for the freeing, and counts it."""
    calls = []
    monkeypatch.setattr("ctypes.pythonapi.Py_DecRef", lambda _: calls.append(1))
    return calls


def count_live(kind):
    gc.collect()
    return sum(type(each) is kind for each in gc.get_objects())


def test_rounds_of_discovery_leave_no_ids_behind(kafka, name):
    kafka.create_topic(name)
    with KafkaPartitionDiscoverer(kafka.config, Topics.named(name), ALONE) as discoverer:
        before = count_live(Uuid)
        for _ in range(200):
            discoverer.discover_changes()
        assert count_live(Uuid) <= before


def test_assigning_new_topics_leaves_no_errors_behind(kafka, name):
    settings = Settings(kafka.config)
    with closing(Fetcher(settings, ErrorTracker(settings))) as fetcher:
        before = count_live(KafkaError)
        for n in range(200):
            fetcher.assign({Partition(f"{name}-{n}", 0): 0})
        # Fewer than 32 are kept at any time, to find out whether the method leaks.
        assert count_live(KafkaError) < before + 32


def errors_left_by(consumer, call):
    with closing(consumer):
        before = count_live(KafkaError)
        for _ in range(100):
            with suppress(KafkaException):
                call(consumer)
    return count_live(KafkaError) - before


@pytest.mark.parametrize("method", FAILING_CALLS)
def test_a_failed_call_leaves_no_error_behind(method):
    assert errors_left_by(make_client(Consumer, NO_BROKER), FAILING_CALLS[method]) <= 0


@pytest.mark.parametrize("method", FAILING_CALLS)
def test_the_client_still_leaks_errors(method):
    left = errors_left_by(Consumer(NO_BROKER), FAILING_CALLS[method])
    assert left == 100, "drop the workaround once the lowest allowed version has this fix"


def test_the_client_still_leaks_ids(kafka, name):
    kafka.create_topic(name)
    admin, before = AdminClient(kafka.config), count_live(Uuid)
    for _ in range(20):
        admin.describe_topics(TopicCollection([name]))[name].result(30)
    left = count_live(Uuid) - before
    assert left == 20, "drop the workaround once the lowest allowed version has this fix"


def test_objects_that_were_not_leaked_lose_no_reference(dropped):
    id, error = Uuid(0, 1), KafkaError(KafkaError._TIMED_OUT)
    assert str(TopicDescription("a", id, False, []).topic_id) == str(Uuid(0, 1))
    with suppress(KafkaException):
        raise KafkaException(error)
    assert dropped == []


@pytest.mark.parametrize("remembered", [0, 1, 20, 300, None])
def test_a_client_that_holds_its_ids_honestly_loses_no_reference(monkeypatch, dropped, remembered):
    holder = deque(maxlen=remembered)

    def describe_topics(_):
        holder.append(id := Uuid(0, 1))
        answer = Future()
        answer.set_result(TopicDescription("a", id, False, []))
        return {"a": answer}

    monkeypatch.setattr(AdminClient, "describe_topics", describe_topics)
    admin, before = make_client(AdminClient, {"log_level": 0}), count_live(Uuid)
    for _ in range(3000):
        admin.describe_topics()
    assert dropped == []
    assert count_live(Uuid) - before <= len(holder) + 1024


def test_a_leak_is_found_even_if_the_first_thousands_are_still_in_use():
    leak, in_use, before = Leak(), [], count_live(Uuid)
    for count in range(10_000):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(id := Uuid(0, count)))
        in_use.append(id)
        leak.add(id)
        if count % 3000 == 2999:
            in_use.clear()
    assert count_live(Uuid) - before == len(in_use) == 1000
