"""A worker's parts, wired together, with no threads: a test can step them one by one."""

import inspect
import os
import secrets
import socket
import time
from collections.abc import Callable
from copy import copy
from typing import Generic

from discovery import ownership
from discovery.channel import Channel, Notice, Parcel
from discovery.forks import ForkGuard
from discovery.model.errors import ConfigError
from discovery.model.events import Event
from discovery.model.record import R
from discovery.model.status import PartitionStatus, State, Status
from discovery.peers.hints import Hints
from discovery.waiting import Clock, Wakeup
from discovery.worker.control import END_OF_READ, Control
from discovery.worker.plan import Plan
from discovery.worker.pump import Pump

_MOST_PER_READ = 2000  # Enough to pay for a hand-over, and few enough for the processor's cache.


class Engine(Generic[R]):
    def __init__(
        self,
        plan: Plan[R],
        on_event: Callable[[Event], object] | None = None,
        *,
        hints: Hints | None = None,
        instance: str | None = None,
        clock: Clock = time.monotonic,
        wall_clock: Clock = time.time,
    ) -> None:
        if on_event and (not callable(on_event) or inspect.iscoroutinefunction(on_event)):
            raise ConfigError("on_event must be a plain function that takes an event")
        tuning = plan.tuning
        self.plan = plan
        self.instance = instance or _new_instance()
        self.connection = plan.source.connection(
            plan.topics, plan.shard, plan.rule, deletion_grace=tuning.deletion_grace, clock=clock
        )
        per_read = max(1, min(_MOST_PER_READ, tuning.channel_records // 4))
        self.channel = Channel[R](
            tuning.channel_records, tuning.channel_bytes, per_read, tuning.batch_size
        )
        me = plan.owner(self.instance)
        self.control = Control(plan, self.connection, self.channel, me, clock, wall_clock)
        self.pump = Pump(self.connection.reader, self.channel, self.control.call_attention, clock)
        self.hinting = None
        if hints is not None:
            from discovery.worker.hinting import Hinting

            self.hinting = Hinting(hints, plan, self.connection, self.control, clock, wall_clock)
        self.wakeup = Wakeup(self.channel.bell)
        self.stopped = False
        self.completed = False
        self.failure: BaseException | None = None
        self.failure_was_raised = False
        self.fork_guard = ForkGuard()
        self._on_event = on_event
        self._clock = clock

    def stop(self) -> None:
        self.stopped = True
        self.channel.bell.ring()

    def fail(self, error: BaseException) -> None:
        """Have the application's next call raise `error`."""
        self.failure = self.failure or error
        self.channel.bell.ring()

    def check(self) -> None:
        """Raise whatever jumps the queue."""
        self.fork_guard.check()
        if self.failure:
            self.failure_was_raised = True
            raise self.failure
        self.wakeup.check()

    def wait_for(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        def look() -> object:
            self.check()
            return condition()

        self.channel.bell.wait_for(look, timeout)

    def take(
        self,
        receipts: list[Parcel[R]] | None = None,
        *,
        exclusive: bool = False,
        except_topic: str | None = None,
    ) -> Parcel[R] | None:
        """The next batch, after passing on the events that precede it. Never waits."""
        notices: list[Notice] = []
        try:
            while True:
                self.check()
                if self.stopped:
                    return None
                taken = self.channel.take(
                    receipts, notices, exclusive=exclusive, except_topic=except_topic
                )
                if isinstance(taken, Notice):
                    self._announce(taken)
                    notices.clear()
                elif taken is not None or not self.pump.relay.accept():
                    return taken
        except BaseException:
            for notice in notices:
                self.channel.post(notice, again=True)  # Like a batch that was not finished.
            raise

    def status(self, state: State) -> Status:
        plan, control = self.plan, self.control
        holdings, waiting, missing = control.assignment.snapshot()
        lanes = [holding.lane for holding in holdings]
        positions = self.channel.progress(lanes)
        partitions = tuple(
            PartitionStatus(
                lane.partition,
                positions[lane],
                committed=stored.offset if (stored := holding.stored) else None,
                end=lane.end if lane.known_end is None else max(lane.known_end, lane.next_offset),
                paused=lane.paused,
                awaits_application=holding.awaits_application,
            )
            for holding, lane in zip(holdings, lanes, strict=True)
        )
        return Status(
            instance=self.instance,
            shard=plan.shard,
            rule=ownership.name_of(plan.rule),
            topics=plan.topics,
            group=plan.source.group,
            state=state,
            error=type(self.failure).__name__ if self.failure else None,
            connected=control.cut_off_since is None,
            partitions=partitions,
            waiting=tuple(waiting),
            missing=tuple(missing),
            unreadable=control.scout.unreadable,
            channel=self.channel.status(),
            counters=copy(control.counters),
            step_seconds=max(0.0, self._clock() - min(control.step_began, self.pump.step_began)),
            hints=self.hinting.status() if self.hinting else None,
        )

    def _announce(self, notice: Notice) -> None:
        message = notice.message
        if message is END_OF_READ:
            self._end_read(notice)
        elif isinstance(message, BaseException):
            self.fail(message)
        elif self._on_event and isinstance(message, Event):
            self._on_event(message)
        self.channel.open(notice.opens)

    def _end_read(self, notice: Notice) -> None:
        if all(lane.at_end and not lane.retired for lane in notice.after):
            self.completed = True
            self.stop()
        else:  # A pause, a backlog or a reset has moved a lane back since.
            self.control.reopen_read()


def _new_instance() -> str:
    host = "".join(c for c in socket.gethostname().split(".")[0] if c.isalnum() or c == "-")
    return f"{host[:63]}-{os.getpid()}-{secrets.token_hex(3)}"
