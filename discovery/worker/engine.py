"""A worker's parts, wired together, with no threads: a test can step them one by one."""

import inspect
import logging
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Generic

from discovery import ownership
from discovery.channel import BufferedBatch, Channel, Notice
from discovery.hints.options import Hints
from discovery.model.errors import ConfigError, DiscoveryError, WakeupError
from discovery.model.events import Event
from discovery.model.record import R
from discovery.model.status import PartitionStatus, State, Status
from discovery.runtime.forks import ForkGuard
from discovery.runtime.waiting import Clock, Wakeup
from discovery.worker.config import WorkerConfig
from discovery.worker.control.loop import END_OF_READ, ControlLoop
from discovery.worker.fetch.loop import FetchLoop
from discovery.worker.stalls import StallWatch

log = logging.getLogger("discovery")

_MOST_PER_READ = 2000  # Enough to pay for a hand-over, and few enough for the processor's cache.
_NO_SENDS = (
    "batch.send cannot be used with Start.offsets(function): your store would take the offset "
    "before the broker has the record, and a crash between the two would lose it. Keep offsets in "
    "the group, or write the record with a producer of your own and flush it before you store one"
)


class Engine(Generic[R]):
    def __init__(
        self,
        plan: WorkerConfig[R],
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
        store, own_offsets = self.connection.store, plan.start.function is not None
        self.channel.holds_outputs_back = bool(store and store.is_transactional)
        # There, reading a recreated topic's records twice would double their results.
        self.channel.checks_topic_ids = own_offsets or self.channel.holds_outputs_back
        self.channel.send_refusal = _NO_SENDS if own_offsets else None
        me = plan.owner(self.instance)
        self.control = control = ControlLoop(
            plan, self.connection, self.channel, me, clock, wall_clock
        )
        self.pump = FetchLoop(
            self.connection.reader,
            self.channel,
            control.call_attention,
            control.request_check,
            clock,
        )
        control.reader_backoff = self.pump.reader.reading
        self.stall_watch = StallWatch(
            self.connection, control, self.pump, self.channel, tuning.commit_interval, clock
        )
        self.hinting = None
        if hints is not None:
            from discovery.worker.control.hint_exchange import HintExchange

            self.hinting = HintExchange(
                hints, plan, self.connection, self.control, clock, wall_clock
            )
        self.wakeup = Wakeup(self.channel.notifier)
        self.stopped = False
        self.completed = False
        self.failure: BaseException | None = None
        self.failure_was_raised = False
        self.run_error: BaseException | None = None
        """What ended the last `run`, until batches are taken again."""
        self.fork_guard = ForkGuard()
        self._on_event = on_event
        self._clock = clock

    def adopt(self) -> None:
        """Make a worker that was never opened this process's own, if it was made before a fork."""
        if self.fork_guard.forked:
            self.fork_guard = self.channel.fork_guard = ForkGuard()
            self.instance = _new_instance()
            self.control.committer.me = replace(self.control.committer.me, instance=self.instance)

    def stop(self) -> None:
        self.stopped = True
        self.channel.notifier.notify()

    def fail(self, error: BaseException) -> None:
        """Have the application's next call raise `error`."""
        self.failure = self.failure or error
        self.note_error(self.failure)
        self.channel.notifier.notify()

    def note_error(
        self, error: BaseException | None, batch: BufferedBatch[R] | None = None
    ) -> None:
        """Have the claims say why the worker ends."""
        if not isinstance(error, Exception) or isinstance(error, WakeupError):
            self.control.note_error(None)
            return
        # The text of another's exception may quote a secret, and the whole group can read claims.
        text = type(error).__name__ + (f": {error}" if isinstance(error, DiscoveryError) else "")
        place = (
            f"in the batch of {batch.partition} at offset {batch.first_offset}, " if batch else ""
        )
        self.control.note_error(place + text)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around a `run`. Whoever started it in the background may never ask how it ended."""
        try:
            yield
        except BaseException as error:
            self.run_error = error
            if not self.control.committer.error:
                self.note_error(error)
            is_expected = isinstance(error, DiscoveryError) or not isinstance(error, Exception)
            if not (self.stopped and not isinstance(error, Exception)):
                log.log(
                    logging.ERROR if isinstance(error, Exception) else logging.WARNING,
                    "the run has ended with %s, and no batches are handled",
                    type(error).__name__,
                    exc_info=None if is_expected else error,
                )
            raise

    def clear_run_error(self) -> None:
        if self.run_error:
            self.run_error = None
            self.note_error(self.failure)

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

        self.channel.notifier.wait_for(look, timeout)

    def take(
        self,
        receipts: list[BufferedBatch[R]] | None = None,
        *,
        exclusive: bool = False,
        except_topic: str | None = None,
    ) -> BufferedBatch[R] | None:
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
                end=lane.reported_end,
                paused=lane.paused,
                awaits_application=holding.awaits_application,
            )
            for holding, lane in zip(holdings, lanes, strict=True)
        )
        step_began = min(control.schedule.chore_began, self.pump.step_began)
        return Status(
            instance=self.instance,
            shard=plan.shard,
            rule=ownership.name_of(plan.rule),
            topics=plan.topics,
            group=plan.source.group,
            state=state,
            error=type(error).__name__ if (error := self.failure or self.run_error) else None,
            connected=control.outage is None,
            partitions=partitions,
            waiting=tuple(waiting),
            missing=tuple(missing),
            unreadable=control.scout.unreadable,
            channel=self.channel.status(),
            counters=copy(control.counters),
            step_seconds=max(0.0, self._clock() - step_began),
            stalls=self.stall_watch.stalls,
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
