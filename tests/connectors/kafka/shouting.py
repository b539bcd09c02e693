"""The two topics of `shouter.py`, its processes, and the check that each result came once."""

import os
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.connectors.kafka.applications import offsets, read_topic, running, trickling, values
from tests.support import wait_until

PARTITIONS = 6


def wait_until_stopped(process):
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])


class Shouting(ExitStack):
    def __init__(self, kafka, name):
        super().__init__()
        self.kafka, self.name = kafka, name
        kafka.create_topic(f"{name}-in", PARTITIONS)
        kafka.create_topic(f"{name}-out")

    def traffic(self):
        return trickling(self.kafka, f"{self.name}-in", PARTITIONS)

    def start(self, shard="0/1", *halt):
        program = Path(__file__).with_name("shouter.py")
        return self.enter_context(running(program, self.name, shard, *halt, kafka=self.kafka))

    def progress(self):
        return sum(offsets(self.kafka, self.name).values())

    def wait_for_progress(self):
        before = self.progress()
        wait_until(lambda: self.progress() > before, 60)

    def results(self, isolation="read_committed"):
        return values(read_topic(self.kafka, f"{self.name}-out", isolation))

    def _has_committed(self, worker):
        claims = [metadata for _, metadata in self.kafka.committed(self.name).values()]
        return any(f"-{worker.pid}-" in claim for claim in claims)

    def check(self, written, *workers):
        """Let `workers` finish and stop them; each result must be there once, and in order."""
        wait_until(lambda: self.progress() == len(written) or any(w.poll() for w in workers), 60)
        wait_until(lambda: all(w.poll() or self._has_committed(w) for w in workers), 60)
        for worker in workers:
            worker.terminate()
        assert [worker.wait(30) for worker in workers] == [0] * len(workers)
        # An open transaction of a killed worker hides what follows it, until it times out.
        wait_until(lambda: len(self.results()) >= len(written), 60)
        results = self.results()
        assert Counter(results) == Counter(value.upper() for value in written)
        by_partition = sorted((int(r.split()[1]) for r in results), key=lambda n: n % PARTITIONS)
        assert by_partition == sorted(range(len(written)), key=lambda n: n % PARTITIONS)
