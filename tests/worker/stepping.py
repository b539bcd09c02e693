"""A worker with no threads, whose loops a test steps on a fake clock."""

from itertools import count

from discovery import Shard, Start, Topics, Tuning, ownership
from discovery.testing import MemorySource
from discovery.worker.config import WorkerConfig
from discovery.worker.engine import Engine

_instances = count()


class Stepped:
    def __init__(self, cluster, clock, *, group="g", instance=None, **changes):
        plan = {
            "source": MemorySource(cluster, group),
            "topics": Topics.matching(".*"),
            "shard": Shard(0, 1),
            "rule": ownership.modulo,
            "start": Start.earliest(),
            "end": None,
            "on_data_loss": "fail",
            "discovery_interval": 1.0,
            "tuning": Tuning(),
        }
        self.clock, self.events = clock, []
        self.engine = Engine(
            WorkerConfig(**plan | changes),
            self.events.append,
            instance=instance or f"worker-{next(_instances):09}",
            clock=clock,
            wall_clock=clock,
        )
        self.engine.control.open(patiently=lambda step: step())

    def step(self):
        self.engine.control.step()
        self.engine.pump.step(0)
        self.engine.stall_watch.check()

    def take(self, exclusive=False):
        """The next batch that can be had without time passing."""
        for _ in range(4):
            if batch := self.engine.take(exclusive=exclusive):
                return batch
            self.step()
        return None

    def read(self, seconds=0):
        """Finish every batch that comes within `seconds`, and give the values as text."""
        values, end = [], self.clock() + seconds
        while True:
            for batch in iter(self.take, None):
                values += [record.value().decode() for record in batch]
                batch.ack()
            if self.clock() >= end:
                return values
            self.clock.advance(0.25)

    def commit(self):
        request = self.engine.control.request_commit()
        for _ in range(100):
            self.step()
            if request.done():
                break
            self.clock.advance(0.25)
        request.result(timeout=0)

    def close(self):
        self.engine.control.commit_for_the_last_time()

    def saw(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def held(self):
        return set(self.engine.control.assignment.held)
