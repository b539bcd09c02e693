"""Kafka drops the offsets of a group with no members, one by one, as they grow old."""

import time

import pytest

from discovery import Topics
from tests.brokers import start_cluster
from tests.conftest import _run_or_skip
from tests.connectors.kafka.workers import (
    Application,
    commit_as_a_tool,
    numbered,
    offsets_of,
    source_for,
)


@pytest.fixture
def forgetful_kafka():
    settings = {"offsets.retention.minutes": 1, "offsets.retention.check.interval.ms": 500}
    yield from _run_or_skip(start_cluster(settings=settings))


def test_an_idle_workers_offsets_outlive_the_retention(forgetful_kafka, name):
    kafka = forgetful_kafka
    kafka.create_topic(name)
    kafka.produce(name, numbered("a", 10))
    with Application(source_for(kafka, name), Topics.named(name), defaults=True) as app:
        app.until(lambda: offsets_of(kafka, name) == {(name, 0): 10})
        commit_as_a_tool(kafka, "younger", (name, 0, 10))
        while offsets_of(kafka, "younger"):
            time.sleep(1)
            # Checked while it runs, since the commit at close would hide an expiry.
            assert offsets_of(kafka, name) == {(name, 0): 10}
    kafka.produce(name, ["next"])
    with Application(source_for(kafka, name), Topics.named(name)) as restarted:
        restarted.until_read("next")
    assert restarted.values == ["next"]
