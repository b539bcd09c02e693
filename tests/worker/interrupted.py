"""Sends this process real SIGINTs at random moments of a loop over a backlog.

    python -m tests.worker.interrupted for|poll|close COUNT

With `for` one worker carries on after each. With `poll` and `close` the worker is closed,
and a new worker takes over. It fails on a hang, a lost record, or a commit past an unhandled one.
"""

import faulthandler
import os
import random
import signal
import sys
import threading
import time
from queue import SimpleQueue

from discovery import Monitoring, PlainRecord, Shard, Topics, Tuning, Worker
from discovery.testing import MemoryCluster, MemorySource

PARTITIONS = 3
HANG = 30


class Endless(MemorySource):
    def offset_range(self, partition):
        return range(2**40)

    def read(self, partition, offset, limit):
        return [PlainRecord(partition, at, b"x") for at in range(offset, offset + min(limit, 50))]


class Program:
    def __init__(self):
        self.cluster, self.handled = MemoryCluster(), [0] * PARTITIONS
        self.cluster.create_topic("a", PARTITIONS)
        self.random = random.Random(0)
        self._delays = SimpleQueue()
        threading.Thread(target=self._send_signals, daemon=True).start()

    def worker(self):
        tuning = Tuning(batch_size=self.random.choice([1, 1, 7]), channel_records=400)
        source, quiet = Endless(self.cluster, "g"), Monitoring(info_file=False)
        return Worker(source, Topics.named("a"), Shard(0, 1), tuning=tuning, monitoring=quiet)

    def expect_interrupt(self):
        faulthandler.dump_traceback_later(HANG, exit=True)
        self._delays.put(self.random.uniform(0, 0.02))

    def handle(self, worker, batch):
        id = batch.partition.id
        assert batch.first_offset <= self.handled[id], f"records were skipped before {batch}"
        self.handled[id] = max(self.handled[id], batch.next_offset)
        if (luck := self.random.random()) < 0.02:
            worker.status()
        elif luck < 0.04:
            worker.pause(batch.partition)
            worker.resume(batch.partition)
        elif luck < 0.042:
            worker.commit()

    def loop(self, worker):
        self.expect_interrupt()
        for batch in worker:
            self.handle(worker, batch)

    def poll(self, worker):
        self.expect_interrupt()
        while True:
            batch = worker.poll()
            self.handle(worker, batch)
            batch.ack()

    def check_commits(self, *, exactly=False):
        for (_, id), offset in self.cluster.committed("g").items():
            assert offset == self.handled[id] if exactly else offset <= self.handled[id]

    def _send_signals(self):
        while True:
            time.sleep(self._delays.get())
            os.kill(os.getpid(), signal.SIGINT)


def carry_on(program, count):
    with program.worker() as worker:
        for _ in range(count):
            try:
                program.loop(worker)
            except KeyboardInterrupt:
                worker.resume("a")
            program.check_commits()
        # Every partition must still flow, and then commit all that it has handled.
        goals = [offset + 1000 for offset in program.handled]
        for batch in worker:
            program.handle(worker, batch)
            if all(map(int.__ge__, program.handled, goals)):
                worker.stop()
    program.check_commits(exactly=True)


def close_each_time(program, count, read):
    for _ in range(count):
        worker = program.worker()
        worker.open()
        try:
            read(worker)
        except KeyboardInterrupt:
            began = time.monotonic()
            worker.close(timeout=HANG)
            assert time.monotonic() - began < HANG / 2, "close() has hung"
        program.check_commits()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setswitchinterval(0.0002)  # Or the signal would mostly be sent while the loop waits.
    way, count, program = sys.argv[1], int(sys.argv[2]), Program()
    if way == "for":
        carry_on(program, count)
    else:
        close_each_time(program, count, program.poll if way == "poll" else program.loop)
    assert all(program.cluster.committed("g").values())
    print(f"{sys.version.split()[0]} {way}: {count} interrupts, {sum(program.handled)} records")
