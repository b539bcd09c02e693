"""A worker's parts, wired together, with no threads: a test can step them one by one."""

import inspect
import logging
import os
import secrets
import socket
import time
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Generic

from discovery import ownership
from discovery.channel import BufferedBatch, Channel, PendingOutputs
from discovery.channel.buffer import Size
from discovery.hints.options import Hints
from discovery.model.errors import ConfigError, DiscoveryError, WakeupError
from discovery.model.events import Event
from discovery.model.record import R
from discovery.model.status import PartitionStatus, State, Status
from discovery.runtime.forks import ForkGuard
from discovery.runtime.scheduler import Scheduler
from discovery.runtime.waiting import Clock, Wakeup
from discovery.worker.batch_sizer import BatchSizer
from discovery.worker.config import WorkerConfig
from discovery.worker.control.assignment import Assignment, OwnedPartition
from discovery.worker.control.bounded_read import EndOfRead
from discovery.worker.control.context import Context
from discovery.worker.control.loop import ControlLoop
from discovery.worker.fetch.loop import FetchLoop
from discovery.worker.fetch.retrying_reader import RetryingReader
from discovery.worker.stalls import StallWatchdog

log = logging.getLogger("discovery")

_MOST_OUTPUTS = 0.5  # Of the channel. No batch is handed out beyond it, as it would add to them.
_NO_SENDS = (
    "batch.send cannot be used with Start.offsets(function): your store would take the offset "
    "before the broker has the record, and a crash between the two would lose it. Keep offsets in "
    "the group, or write the record with a producer of your own and flush it before you store one"
)


class Engine(Generic[R]):
    """Owns the flags that stop or fail a worker, which any thread may set.

    The application's thread takes batches and events from it, and never calls the source.
    """

    def __init__(
        self,
        config: WorkerConfig[R],
        on_event: Callable[[Event], object] | None = None,
        *,
        hints: Hints | None = None,
        instance: str | None = None,
        clock: Clock = time.monotonic,
        wall_clock: Clock = time.time,
    ) -> None:
        if on_event and (not callable(on_event) or inspect.iscoroutinefunction(on_event)):
            raise ConfigError("on_event must be a plain function that takes an event")
        self.config, tuning, self.clock = config, config.tuning, clock
        self.connection = connection = config.source.connection(
            *(config.topics, config.shard, config.rule),
            deletion_grace=tuning.deletion_grace,
            clock=clock,
        )
        capacity = Size(tuning.channel_records, tuning.channel_bytes)
        self.channel = channel = Channel[R](capacity, tuning.batch_size)
        self.batch_sizer = BatchSizer(tuning.batch_size, tuning.batch_seconds, capacity.bytes // 16)
        has_own_offsets = config.start.function is not None
        channel.holds_outputs_back = bool(connection.store and connection.store.is_transactional)
        # There, reading a recreated topic's records twice would double their results.
        channel.checks_topic_ids = has_own_offsets or channel.holds_outputs_back
        channel.send_refusal = _NO_SENDS if has_own_offsets else None
        self.assignment = assignment = Assignment(channel, clock)
        context = Context(
            config, connection, channel, assignment, Scheduler(clock), clock, wall_clock
        )
        me, reader = (
            config.owner(instance or _new_instance()),
            RetryingReader(connection.reader, clock),
        )
        self.control = control = ControlLoop(context, me, hints, reader.reading)
        self.fetch = FetchLoop(
            reader,
            channel,
            self.batch_sizer,
            control.request_examination,
            control.request_check,
            clock,
        )
        self.watchdog = StallWatchdog(control, self.fetch)
        self.notifier = channel.for_application
        self.wakeup = Wakeup(self.notifier)
        self.stopped = self.completed = False
        self.failure: BaseException | None = None
        self.failure_was_raised = False
        self.run_error: BaseException | None = None
        """What ended the last `run`, until batches are taken again."""
        self.is_starved = False
        """Whether the background threads get to run only late, as when a handler holds the GIL."""
        self._on_event = on_event

    def adopt(self) -> None:
        """Make a worker that was never opened this process's own, if it was made before a fork."""
        if self.channel.fork_guard.forked:
            self.channel.fork_guard = ForkGuard()
            self.control.claims.me = replace(self.control.claims.me, instance=_new_instance())

    def stop(self) -> None:
        self.stopped = True
        self.notifier.notify()

    def fail(self, error: BaseException) -> None:
        """Have the application's next call raise `error`."""
        self.failure = self.failure or error
        self.note_error(self.failure)
        self.notifier.notify()

    def note_error(
        self, error: BaseException | None, batch: BufferedBatch[R] | None = None
    ) -> None:
        """Have the claims say why the worker ends."""
        text = None
        if isinstance(error, Exception) and not isinstance(error, WakeupError):
            # The text of another's exception may quote a secret, and the whole group reads claims.
            text = type(error).__name__ + (
                f": {error}" if isinstance(error, DiscoveryError) else ""
            )
            if batch:
                text = f"in the batch of {batch.partition} at offset {batch.first_offset}, {text}"
        self.control.claims.error = text
        self.control.commits.request_soon()

    def note_end_of_run(self, error: BaseException) -> None:
        """Whoever started a `run` in the background may never ask how it ended."""
        self.run_error, is_fault = error, isinstance(error, Exception)
        if not self.control.claims.error:
            self.note_error(error)
        if is_fault or not self.stopped:
            log.log(
                logging.ERROR if is_fault else logging.WARNING,
                "the run has ended with %s, and no batches are handled",
                type(error).__name__,
                exc_info=error if is_fault and not isinstance(error, DiscoveryError) else None,
            )

    def clear_run_error(self) -> None:
        if self.run_error:
            self.run_error = None
            self.note_error(self.failure)

    def check(self) -> None:
        """Raise what comes before any batch: a fork, a background error or a wakeup."""
        self.channel.fork_guard.check()
        if self.failure:
            self.failure_was_raised = True
            raise self.failure
        self.wakeup.check()

    def wait_for(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        def look() -> object:
            self.check()
            return condition()

        self.notifier.wait_for(look, timeout)

    def take(
        self,
        receipts: list[BufferedBatch[R]],
        *,
        exclusive: bool = False,
        except_topic: str | None = None,
    ) -> BufferedBatch[R] | None:
        """The next batch, after passing on the events that precede it. Never waits."""
        self.check()
        if self.channel.events.queued and not self.stopped:
            self.channel.events.deliver(self._receive, after_finished=exclusive)
            self.check()
        # Each step of a starved commit waits for a whole batch, and the claims would expire.
        if self.stopped or (self.is_starved and self.control.commits.is_heartbeat_overdue):
            return None
        if self.channel.has_outputs_to_write(_MOST_OUTPUTS):
            return None
        return self.channel.take(
            receipts,
            exclusive=exclusive,
            except_topic=except_topic,
            first_batch=self.batch_sizer.limit,
        )

    def note_handled(self, batch: BufferedBatch[R], began: float) -> None:
        """The application has had `batch` since that time by `clock`. From any thread."""
        queue, outcome, seconds = batch.queue, batch.outcome.value, self.clock() - began
        sent = outcome.size.bytes if isinstance(outcome, PendingOutputs) else 0
        queue.last_batch = self.batch_sizer.note(queue.last_batch, len(batch), seconds, sent)

    def status(self, state: State) -> Status:
        config, control = self.config, self.control
        claimed, unclaimed = self.assignment.snapshot()
        step_began = min(control.context.scheduler.busy_since, self.fetch.step_began)
        return Status(
            instance=control.claims.me.instance,
            shard=config.shard,
            rule=ownership.name_of(config.rule),
            topics=config.topics,
            group=config.source.group,
            state=state,
            error=type(error).__name__ if (error := self.failure or self.run_error) else None,
            connected=control.outage is None,
            partitions=tuple(map(_status_of, claimed)),
            waiting=tuple(owned.partition for owned in unclaimed),
            missing=tuple(sorted(self.assignment.missing)),
            unreadable=tuple(control.discovery.unreadable.values()),
            channel=self.channel.status(),
            counters=copy(control.context.counters),
            step_seconds=max(0.0, control.context.clock() - step_began),
            stalls=self.watchdog.stalls,
            hints=control.hints.status() if control.hints else None,
        )

    def _receive(self, message: object) -> bool:
        """Act on a queued event, and say whether more may follow."""
        if isinstance(message, EndOfRead) and message.confirm():
            self.completed = True
            self.stop()
        elif isinstance(message, BaseException):
            self.fail(message)
        elif self._on_event and isinstance(message, Event):
            self._on_event(message)
        return not (self.stopped or self.failure or self.wakeup.is_set)


def _status_of(owned: OwnedPartition[R]) -> PartitionStatus:
    queue, stored = owned.queue, owned.stored
    # A gated queue is not even fetched until the application takes something.
    has_work = not queue.is_drained or (queue.is_gated and bool(queue.unfetched))
    return PartitionStatus(
        owned.partition,
        queue.position,
        committed=stored.offset if stored else None,
        end=queue.reported_end,
        paused=queue.is_paused,
        awaits_application=has_work and not queue.is_paused,
    )


def _new_instance() -> str:
    host = "".join(c for c in socket.gethostname().split(".")[0] if c.isalnum() or c == "-")
    return f"{host[:63]}-{os.getpid()}-{secrets.token_hex(3)}"
