"""The choice of the claims that a heartbeat reads and renews."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from discovery import Partition
from discovery.worker.control.renewals import RenewalSchedule

STEP = 4.5


def some(count):
    return [Partition(f"t{n // 10}", n % 10) for n in range(count)]


class Beating:
    def __init__(self, heartbeat=5):
        self.schedule, self.now, self.deadlines = RenewalSchedule(heartbeat), 0.0, {}

    def beat(self, partitions, failing=(), notes=None):
        self.now += STEP
        notes = dict.fromkeys(partitions) | (notes or {})
        renewed = self.schedule.to_renew(notes, set(failing), self.now, self.now)
        for partition in renewed:
            if partition not in failing:
                self.schedule.note_stored(partition, notes[partition], self.now)
                self.deadlines[partition] = self.now + self.schedule.terms(partition)[0]
        return renewed


@pytest.mark.parametrize(("count", "heartbeat"), [(0, 5), (8, 5), (100, 3600)])
def test_few_or_rare_claims_are_all_renewed_every_time(count, heartbeat):
    worker, partitions = Beating(heartbeat), some(count)
    assert [worker.beat(partitions) for _ in range(2)] == [partitions] * 2
    assert worker.schedule.terms(Partition("t0", 0)) == (heartbeat, None)
    assert worker.schedule.to_read(partitions, worker.now) == []


@pytest.mark.parametrize(
    ("count", "interval", "most"), [(9, 25, 3), (200, 500, 3), (2000, 3600, 4)]
)
def test_a_heartbeat_renews_one_fixed_claim_and_the_oldest_others(count, interval, most):
    worker, partitions = Beating(), some(count)
    fixed, *others = worker.beat(partitions)
    assert sorted([fixed, *others]) == sorted(partitions)
    assert [worker.schedule.terms(p)[0] for p in (fixed, others[0])] == [5, interval]
    beats = [worker.beat(partitions) for _ in range(min(count, 120))]
    assert {(beat[0], len(beat)) for beat in beats} == {(fixed, most)}
    times = Counter(partition for beat in beats for partition in beat[1:])
    assert max(times.values()) - min(times[p] for p in others) <= 1


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 40)), max_size=6))
def test_no_claim_outlasts_the_interval_that_it_states(phases):
    worker = Beating()
    for count, beats in phases:
        for _ in range(beats):
            worker.beat(partitions := some(count))
            assert all(worker.deadlines[p] >= worker.now + STEP for p in partitions)


def test_every_claim_is_read_in_three_even_turns():
    worker, partitions = Beating(), some(999)
    fixed = worker.beat(partitions)[0]
    turns = []
    for _ in range(3):
        turns.append(worker.schedule.to_read(partitions, worker.now + STEP))
        worker.beat(partitions)
    assert Counter(p for turn in turns for p in turn) == Counter([*partitions, fixed, fixed])
    assert all(300 < len(turn) < 366 for turn in turns)


def test_news_of_a_partition_renews_only_its_own_claim():
    worker, partitions = Beating(), some(100)
    *_, changed, stalled = worker.beat(partitions)
    worker.schedule.forget(changed)
    new = Partition("new", 0)
    renewed = worker.beat([*partitions, new], notes={stalled: "stall"})
    assert (renewed[1:4], len(renewed)) == ([changed, stalled, new], 6)


@pytest.mark.parametrize("which", [0, 1], ids=["the-liveness-partition", "another"])
def test_a_claim_that_cannot_be_renewed_begins_one_new_epoch(which):
    worker, partitions = Beating(), some(100)
    failing = worker.beat(partitions)[which]
    before = worker.schedule.liveness
    assert [len(worker.beat(partitions, {failing})) for _ in range(3)] == [100, 4, 4]
    assert worker.schedule.liveness.epoch > before.epoch
    assert worker.schedule.liveness.partition != failing
    assert [len(worker.beat(partitions)) for _ in range(2)] == [4, 3]
