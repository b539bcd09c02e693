"""No partition, whatever the application does with it, keeps the others out of the channel."""

from collections import defaultdict

import pytest

from discovery import Start, Topics, Tuning
from discovery.testing import MemoryCluster
from tests.support import FakeClock
from tests.worker.stepping import Stepped
from tests.worker.stores import Faults, FaultySource

TUNING = Tuning(batch_size=10, channel_records=200)


@pytest.mark.parametrize("mode", ["plain", "transactional", "own offsets"])
@pytest.mark.parametrize(
    ("habit", "tenants"),
    [("pauses", 50), ("pauses", 500), ("rolls back for ever", 50), ("finishes the second", 50)],
)
def test_tenants_that_are_put_off_hold_up_no_other_and_lose_nothing(mode, habit, tenants):
    cluster, seen = MemoryCluster(), defaultdict(list)
    names = [f"t-{number}" for number in range(tenants)]
    for name in [*names, "t-well", "out"]:
        cluster.create_topic(name)
    for name in names:
        cluster.produce(name, map(str, range(30)))
    reader = Stepped(
        cluster,
        FakeClock(),
        source=FaultySource(cluster, Faults(), transactional=mode == "transactional"),
        topics=Topics.matching("t-.*"),
        start=Start.offsets(lambda _: None) if mode == "own offsets" else Start.earliest(),
        tuning=TUNING,
    )
    first, most = {}, TUNING.channel_records
    if habit == "finishes the second":  # The first cannot be dropped then.
        most += tenants * TUNING.batch_size

    def finish(batch):
        seen[batch.partition.topic] += [record.offset() for record in batch]
        if mode != "own offsets":
            batch.send("out", "")
        batch.ack()

    def put_off(batch):
        if habit == "finishes the second":
            if first.setdefault(batch.partition, batch) is batch:
                return
            finish(batch)
            batch = first[batch.partition]
        if habit != "rolls back for ever":
            reader.pause([batch.partition])
        batch.rollback()

    def work(until, handle):
        for _ in range(20 * tenants):
            reader.clock.advance(0.05)
            reader.step_control()
            reader.engine.fetch.step(0)
            for _ in range(5):
                if batch := reader.engine.take([]):
                    (finish if batch.partition.topic == "t-well" else handle)(batch)
            channel = reader.engine.channel.status()
            assert channel.size + channel.in_flight <= most
            if until():
                return
        pytest.fail(f"stuck with {channel}")

    work(lambda: reader.engine.channel.status().rollbacks >= tenants, put_off)
    cluster.produce("t-well", map(str, range(300)))
    work(lambda: len(seen["t-well"]) == 300, put_off)
    reader.pause(names, False)
    work(lambda: sum(map(len, seen.values())) >= 300 + 30 * tenants, finish)
    reader.commit()
    assert all(sorted(seen[name]) == list(range(30)) for name in names)
    assert all(cluster.committed("g")[name, 0] == 30 for name in names)


def test_a_slow_handler_gets_full_batches_from_a_trickle_that_is_checked_bit_by_bit():
    cluster = MemoryCluster()
    cluster.create_topic("a")
    reader = Stepped(cluster, FakeClock(), start=Start.offsets(lambda _: None))
    reader.take()
    for _ in range(600):
        cluster.produce("a", ["x"])
        reader.step()
    reader.step()
    assert len(reader.take()) == 600
