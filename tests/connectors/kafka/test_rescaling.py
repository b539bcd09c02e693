"""Changing the number of workers, or the rule."""

import time
from contextlib import ExitStack

import pytest

from discovery import Partition, Shard, Topics, Tuning, WaitingForOwner, ownership
from tests.connectors.kafka.workers import Application, claims_of, source_for
from tests.support import wait_until

PARTITIONS = 6


class Fleet:
    def __init__(self, kafka, topic, stack):
        self.members, self.written = [], []
        self._kafka, self._topic, self._stack = kafka, topic, stack

    def start(self, index, count, **options):
        source, topics = source_for(self._kafka, self._topic), Topics.named(self._topic)
        app = Application(source, topics, Shard(index, count), **options)
        self.members.append(self._stack.enter_context(app))
        return app

    def write(self):
        for id in range(PARTITIONS):
            self.written.append(f"record{len(self.written)}")
            self._kafka.produce(self._topic, self.written[-1:], id)

    def assert_has_read_everything_once(self):
        def values():
            return [value for app in self.members for value in app.values]

        wait_until(lambda: set(values()) == set(self.written))
        assert sorted(values()) == sorted(self.written)


@pytest.fixture
def fleet(kafka, name):
    kafka.create_topic(name, PARTITIONS)
    with ExitStack() as stack:
        yield Fleet(kafka, name, stack)


def test_stopping_all_and_starting_another_count_repeats_nothing(fleet):
    for count in 2, 3, 1:
        fleet.write()
        apps = [fleet.start(index, count) for index in range(count)]
        fleet.assert_has_read_everything_once()
        for app in apps:
            app.close()
            assert app.events(WaitingForOwner) == []


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2)])
def test_a_rolling_change_of_count_fences_nobody_and_repeats_nothing(fleet, before, after):
    old = [fleet.start(index, before) for index in range(before)]
    new = []
    for index in reversed(range(max(before, after))):  # In the order of a StatefulSet.
        fleet.write()
        if index < before:
            old[index].close()
        if index < after:
            new.append(fleet.start(index, after))
    fleet.write()
    fleet.assert_has_read_everything_once()
    assert new[0].events(WaitingForOwner)
    assert [len(app.worker.assignment()) for app in new] == [PARTITIONS // after] * after


def test_a_live_worker_with_another_count_keeps_its_partitions_and_is_named(fleet, name):
    first = fleet.start(0, 2, tuning=Tuning(heartbeat_interval=1.5))
    second = fleet.start(1, 3)
    disputed = Partition(name, 4)
    event = second.until_event(WaitingForOwner)
    assert event == WaitingForOwner((disputed,), first.instance, Shard(0, 2), "modulo")
    time.sleep(6)  # More than three heartbeats.
    assert second.worker.status().waiting == (disputed,)
    assert second.worker.assignment() == [Partition(name, 1)]
    assert disputed in first.worker.assignment()
    assert second.events(WaitingForOwner) == [event]


def test_a_worker_with_another_rule_waits_for_the_release(kafka, fleet, name):
    first = fleet.start(0, 1)
    second = fleet.start(0, 1, rule=ownership.spread)
    assert second.until_event(WaitingForOwner).rule == "modulo"
    fleet.write()
    fleet.assert_has_read_everything_once()
    assert second.values == []
    first.close()
    fleet.write()
    fleet.assert_has_read_everything_once()
    second.worker.commit()
    assert {claim.owner.rule for claim in claims_of(kafka, name).values()} == {"spread"}
