"""A Ctrl-C at any point leaves the worker able to go on, with nothing lost and no room leaked."""

import subprocess
import sys
from functools import partial
from itertools import count

import pytest

from discovery import End, PartitionsAdded, Tuning
from discovery.testing import MemoryCluster
from tests.support import FakeClock, is_interrupted
from tests.worker.stepping import Stepped


def settle_everything(engine, receipts, rolled_back):
    """Each batch is rolled back once, around a pause, and then finished."""
    while batch := engine.take(receipts):
        batch.send("out", str(batch.first_offset))
        if batch.first_offset in rolled_back:
            batch.ack()
        else:
            rolled_back.add(batch.first_offset)
            engine.channel.set_paused(["a"], True)
            batch.rollback()
            engine.channel.set_paused(["a"], False)


@pytest.mark.slow
def test_before_any_instruction():
    for nth in count():
        cluster = MemoryCluster()
        cluster.create_topic("a")
        cluster.create_topic("out")
        cluster.produce("a", ["x"])
        worker = Stepped(cluster, FakeClock(), end=End.latest(), tuning=Tuning(batch_size=1))
        engine, receipts, rolled_back, hits = worker.engine, [], set(), 0
        # The end is held back, so that it comes only after the batch is finished.
        for step in (lambda: None, partial(engine.fetch.step, 0), worker.step):
            step()
            settle = partial(settle_everything, engine, receipts, rolled_back)
            hits += is_interrupted(settle, nth)
            for batch in receipts:
                batch.rollback()
            engine.channel.set_paused(["a"], False)
            settle()
        worker.close()
        worker.clock.advance(1)
        engine.fetch.step(0)
        assert (engine.completed, cluster.committed("g")["a", 0]) == (True, 1), nth
        assert [record.value() for record in cluster.records("out")] == [b"0"], nth
        assert (engine.channel.occupied, engine.channel.status().held_bytes) == ({}, 0), nth
        assert worker.saw(PartitionsAdded), nth
        if not hits:
            break
    assert nth > 1000


@pytest.mark.parametrize("way", ["for", "poll", "close"])
def test_with_real_signals(way):
    """`make test-interrupts` runs the same program 1,000 times on each version of Python."""
    command = [sys.executable, "-m", "tests.worker.interrupted", way, "100"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert (done.returncode, done.stderr) == (0, "")
    assert "100 interrupts" in done.stdout
