"""A worker with no threads, whose loops a test steps on a fake clock."""

from contextlib import suppress
from itertools import count

from discovery import Shard, Start, Topics, Tuning, ownership
from discovery.testing import MemorySource
from discovery.worker.config import WorkerConfig
from discovery.worker.engine import Engine

_instances = count()


def run_inline(task):
    """Run a task to its end, with its slow calls on this thread."""
    steps = task()
    with suppress(StopIteration):
        while True:
            steps.send(None).run()


def step_control(engine):
    """Run the tasks that are due, and the calls that they wait for, until none is left."""
    context = engine.control.context
    queues = context.lookups.queued, context.callbacks.queued
    engine.control.step()
    while calls := [queue.get() for queue in queues for _ in range(queue.qsize())]:
        for call in calls:
            call()
        engine.control.step()


class Stepped:
    def __init__(self, cluster, clock, *, group="g", instance=None, pins=None, **changes):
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
        self.pin(pins or {})
        self.engine.control.open(run_inline)
        self.lookups_hang = False

    def step(self):
        self.step_control()
        self.engine.fetch.step(0)
        self.engine.watchdog.check()

    def step_control(self):
        if self.lookups_hang:
            self.engine.control.step()
        else:
            step_control(self.engine)

    def pause(self, targets, paused=True):
        self.engine.channel.set_paused(targets, paused)

    def pin(self, pins):
        self.pins = pins
        self.engine.control.reconciler.set_shards({self.engine.config.shard.index}, pins)

    def take(self, exclusive=False):
        """The next batch that can be had without time passing."""
        for _ in range(4):
            if batch := self.engine.take([], exclusive=exclusive):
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
        request = self.engine.control.commits.request()
        for _ in range(100):
            self.step()
            if request.error:
                raise request.error
            if request.is_done:
                return
            self.clock.advance(0.25)
        raise TimeoutError

    def close(self):
        run_inline(self.engine.control.commits.commit_for_the_last_time)

    def saw(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def held(self):
        return {owned.partition for owned in self.engine.assignment.snapshot()[0]}
