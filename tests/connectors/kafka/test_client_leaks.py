"""The client leaks references, and the connector drops them."""

import gc
from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, Uuid
from confluent_kafka.admin import TopicDescription

from connectors.kafka import KafkaPartitionDiscoverer
from connectors.kafka.leaks import expected_to_fail, take_id
from connectors.kafka.reading.fetcher import Fetcher
from connectors.kafka.settings import Settings
from discovery import Partition, Topics
from tests.connectors.kafka.workers import ALONE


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
    with closing(Fetcher(Settings(kafka.config), {})) as fetcher:
        before = count_live(KafkaError)
        for n in range(50):
            fetcher.assign({Partition(f"{name}-{n}", 0): 0})
        assert count_live(KafkaError) <= before


def test_objects_that_were_not_leaked_lose_no_reference(monkeypatch):
    dropped = []
    monkeypatch.setattr("ctypes.pythonapi.Py_DecRef", dropped.append)
    description = TopicDescription("a", Uuid(0, 1), False, [])
    assert take_id(description) == str(Uuid(0, 1))
    with expected_to_fail():
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
    assert dropped == []
