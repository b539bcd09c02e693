"""Batches follow the handler's time, and a small tenant does not wait for a round of them."""

import random

import pytest

from discovery import Topics, Tuning
from discovery.channel.buffer import Size
from discovery.testing import MemoryCluster
from discovery.worker.batch_sizer import BatchSizer
from discovery.worker.fetch.refetching import RefetchAllowance
from tests.support import FakeClock
from tests.worker.stepping import Stepped
from tests.worker.stores import Faults, FaultySource


class Tenant:
    """A partition with a backlog."""

    def __init__(self, sizer=None):
        self.sizer = sizer or BatchSizer(most=1000, seconds=0.1, output_bytes=10**6)
        self.sizer.begin()
        self._last, self._rng = None, random.Random(0)

    def note(self, *batch):
        self._last = self.sizer.note(self._last, *batch)

    def handle(self, fixed, each, batches=200):
        """Give each batch's records and seconds."""
        handled = []
        for _ in range(batches):
            records = self._last.next_limit if self._last else self.sizer.limit
            handled.append((records, (fixed + each * records) * self._rng.gauss(1, 0.1)))
            self.note(*handled[-1])
        return handled


def rate(handled):
    return sum(records for records, _ in handled) / sum(seconds for _, seconds in handled)


def test_a_quick_handler_gets_full_batches_after_the_first():
    assert [records for records, _ in Tenant().handle(0, 1e-6, 3)] == [100, 1000, 1000]


@pytest.mark.parametrize("each", [0.0004, 0.002])
def test_a_slow_handlers_batches_take_about_a_tenth_of_a_second(each):
    tenant = Tenant()
    times = sorted(seconds for _, seconds in tenant.handle(0, each))
    assert 0.08 < times[len(times) // 2] < 0.12
    assert times[-1] < 0.3
    assert tenant.sizer.demand == pytest.approx(1 / each, rel=0.1)


@pytest.mark.parametrize("each", [0, 0.0001, 0.002])
@pytest.mark.parametrize("fixed", [0.02, 0.1, 0.5, 5])
def test_a_cost_for_each_batch_is_not_multiplied_by_small_batches(fixed, each):
    assert rate(Tenant().handle(fixed, each)) > 0.75 * 1000 / (fixed + 1000 * each)


def test_batches_grow_again_after_a_trickle_of_slow_single_records():
    tenant = Tenant()
    for _ in range(100):
        tenant.note(1, 0.3)
    assert tenant.handle(0.3, 0, 20)[-1][0] == 1000


def test_it_follows_a_handler_that_slows_down_and_recovers():
    tenant = Tenant()
    tenant.handle(0, 1e-6)
    assert all(seconds < 0.3 for _, seconds in tenant.handle(0, 0.002)[1:])
    assert tenant.handle(0, 1e-6, 3)[-1][0] == 1000


def test_a_quick_tenant_does_not_enlarge_a_slow_ones_batches():
    slow = Tenant()
    quick = Tenant(slow.sizer)
    turns = [(*slow.handle(0, 0.002, 1), *quick.handle(0, 1e-6, 1)) for _ in range(100)]
    assert max(seconds for (_, seconds), _ in turns) < 0.3
    assert turns[-1][1][0] == 1000


def test_a_batch_sends_no_more_than_its_share_of_the_channel():
    tenant = Tenant()
    tenant.note(100, 1e-4, 100 * 20_000)
    assert tenant.sizer.limit == 50


def tenants(count, records, **options):
    cluster = MemoryCluster()
    for name in ["out", "t-small", *(f"t-{number}" for number in range(count))]:
        cluster.create_topic(name)
    for number in range(count):
        cluster.produce(f"t-{number}", ["x"] * records)
    source = FaultySource(cluster, Faults(), **options)
    tuning = Tuning(batch_size=10, channel_bytes=10**6)
    reader = Stepped(
        cluster, FakeClock(), source=source, topics=Topics.matching("t-.*"), tuning=tuning
    )
    reader.take().ack()
    for _ in range(count):
        reader.step()
    return cluster, reader


def test_a_small_tenant_goes_before_the_next_backlog_and_starves_none():
    cluster, reader = tenants(20, 500)
    reader.take().ack()
    topics = []
    for _ in range(80):
        cluster.produce("t-small", ["x"])
        reader.step()
        topics.append((batch := reader.take()).partition.topic)
        batch.ack()
    assert topics[::2] == ["t-small"] * 40
    assert len(set(topics[1::2]) - {"t-small"}) == 20


def test_many_small_tenants_leave_a_backlog_its_turn():
    cluster, reader = tenants(1, 500)
    small = [f"t-small-{number}" for number in range(10)]
    for topic in small:
        cluster.create_topic(topic)
    reader.clock.advance(2)
    reader.take().ack()
    topics = []
    for _ in range(110):
        for topic in small:
            cluster.produce(topic, ["x"])
        reader.step()
        topics.append((batch := reader.take()).partition.topic)
        batch.ack()
    assert 9 <= topics.count("t-0") <= 20


@pytest.mark.parametrize("transactional", [False, True])
def test_no_batch_is_handed_out_while_outputs_fill_half_the_channel(transactional):
    _, reader = tenants(1, 500, transactional=transactional)
    handled = 0
    while batch := reader.engine.take([]):
        batch.send("out", bytes(150_000))
        batch.ack()
        handled += 1
    assert handled == 4
    assert len(reader.read()) == 450


def test_outputs_behind_a_rolled_back_batch_do_not_keep_it_from_coming_again():
    _, reader = tenants(1, 500, transactional=True)
    first, second = reader.take(), reader.take()
    second.send("out", bytes(2 * 10**6))
    second.ack()
    first.rollback()
    assert reader.take().first_offset == first.first_offset


def test_records_are_dropped_once_for_ten_channels_handled_or_when_nothing_moves():
    allowance = RefetchAllowance(Size(1000, 10**9))
    drops = [n for n in range(1, 101) if allowance.spend(Size(250 * n, n), now=n)]
    assert drops == pytest.approx([1, 40, 80], abs=1)
    assert [allowance.spend(Size(25_000, 100), now) for now in (100.1, 100.3)] == [False, True]
