"""A Ctrl-C at any point while taking leaves the worker able to go on, with its accounts right."""

from functools import partial
from itertools import count

from discovery import End, PartitionsAdded, Tuning
from discovery.testing import MemoryCluster
from tests.support import FakeClock, is_interrupted
from tests.worker.stepping import Stepped


def settle_everything(engine, receipts, finished):
    """Each batch is rolled back once, and then finished."""
    while batch := engine.take(receipts):
        batch.rollback()
        batch = engine.take(receipts)
        finished.add(batch.first_offset)
        batch.ack()


def test_no_batch_or_event_is_lost_and_no_room_leaks():
    for nth in count():
        cluster = MemoryCluster()
        cluster.create_topic("a")
        cluster.produce("a", ["x", "y"])
        worker = Stepped(cluster, FakeClock(), end=End.latest(), tuning=Tuning(batch_size=1))
        engine, receipts, finished, hits = worker.engine, [], set(), 0
        for _ in range(6):
            worker.step()
            settle = partial(settle_everything, engine, receipts, finished)
            hits += is_interrupted(settle, nth)
            for batch in receipts:
                batch.rollback()
            settle()
        channel = engine.channel.status()
        assert (engine.completed, finished) == (True, {0, 1}), nth
        assert (channel.size, channel.in_flight, channel.held_bytes) == (0, 0, 0), nth
        assert worker.saw(PartitionsAdded), nth
        if not hits:
            break
    assert nth > 50
