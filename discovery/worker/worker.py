"""The public face of a worker."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from types import TracebackType
from typing import Generic, Self

import tenacity

from discovery import ownership
from discovery.hints.options import Hints
from discovery.model.batch import Batch
from discovery.model.bounds import End, Start
from discovery.model.errors import ClosedError, CommitError
from discovery.model.events import Event
from discovery.model.partition import Partition
from discovery.model.record import R
from discovery.model.shard import Shard
from discovery.model.status import State, Status
from discovery.model.topics import Topics
from discovery.model.tuning import Tuning
from discovery.monitoring.monitor import Monitor
from discovery.monitoring.options import Monitoring
from discovery.source import Source
from discovery.worker.config import OnDataLoss, WorkerConfig
from discovery.worker.delivery.iterators import Iterators
from discovery.worker.delivery.thread_runner import ThreadRunner
from discovery.worker.engine import Engine
from discovery.worker.threads import Threads, require_native_threads

log = logging.getLogger("discovery")


class Worker(Generic[R]):
    """Reads `shard`'s share of `topics`, at least once and in partition order.

    Take batches in one way at a time: a `for` or `async for` loop, `poll`, or `run`. The other
    methods may be called from any thread, and `wakeup` and `stop` from a signal handler too.
    `on_event` runs on the thread that takes batches. An error on a background thread is raised
    by the next call.
    """

    def __init__(
        self,
        source: Source[R],
        topics: Topics,
        shard: Shard,
        *,
        rule: ownership.Rule = ownership.modulo,
        start: Start = Start.earliest(),
        end: End | None = None,
        on_event: Callable[[Event], object] | None = None,
        on_data_loss: OnDataLoss = "fail",
        discovery_interval: float = 1.0,
        hints: Hints | None = None,
        monitoring: Monitoring = Monitoring(),
        tuning: Tuning = Tuning(),
    ) -> None:
        config = WorkerConfig(
            source, topics, shard, rule, start, end, on_data_loss, discovery_interval, tuning
        )
        self._engine = Engine(config, on_event, hints=hints)
        self._monitor = Monitor(monitoring, self.status)
        self._threads: Threads[R] | None = None
        self._closed = self._has_said_how_it_closed = False
        self._iterators = Iterators(self._engine, self._require_open)

    def open(self) -> None:
        """Connect, and return once the start positions are fixed. A worker opens only once."""
        engine = self._engine
        if self._threads or self._closed:
            raise ClosedError("a worker opens only once: make a new one")
        engine.adopt()
        require_native_threads()
        self._monitor.open()
        threads = self._threads = Threads(engine)
        try:
            engine.wait_for(lambda: threads.opened or engine.stopped)
        except BaseException:
            self._close_quietly(timeout=0)
            raise

    def close(self, timeout: float = 10) -> None:
        """Commit what is finished, release the claims and disconnect, within `timeout` seconds.

        Raises `CommitError` if progress could not be stored, and any background error not yet
        raised. The worker is closed either way.
        """
        engine, self._closed = self._engine, True
        if self._has_said_how_it_closed or not self._threads or engine.channel.fork_guard.forked:
            return
        engine.stop()
        try:
            self._threads.close(timeout)
            self._has_said_how_it_closed = True
        except Exception:  # After a Ctrl-C, the next call takes over.
            self._has_said_how_it_closed = True
            raise
        finally:
            self._monitor.close()
        if engine.failure and not engine.failure_was_raised:
            engine.check()

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
        else:
            if not (self._engine.failure or self._engine.run_error):
                self._engine.note_error(error, self._iterators.in_hand)
            self._close_quietly()

    async def __aenter__(self) -> Self:
        from discovery.worker.delivery.async_runner import off_the_loop

        try:
            await off_the_loop(self.open)
        except BaseException:
            self._close_quietly(timeout=0)
            raise
        return self

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        from discovery.worker.delivery.async_runner import off_the_loop

        await off_the_loop(lambda: self.__exit__(kind, error, traceback))

    def __iter__(self) -> Iterator[Batch[R]]:
        """Asking for the next batch finishes this one. After a `break`, it comes again."""
        return self._iterators.iterate()

    def __aiter__(self) -> AsyncIterator[Batch[R]]:
        return self._iterators.iterate_async()

    def poll(self, timeout: float | None = None) -> Batch[R] | None:
        """The next batch, which you must `ack` or `rollback`; None on timeout or once `stopped`."""
        return self._iterators.poll(timeout)

    def run(
        self,
        handler: Callable[[Batch[R]], object],
        threads: int = 1,
        *,
        retry: tenacity.Retrying | None = None,
        dead_letter_topic: str | None = None,
    ) -> None:
        """Call `handler` on each batch until stopped, partitions side by side and each in order.

        An exception that outlasts `retry` is raised, with its batch unfinished. With
        `dead_letter_topic` the batch is instead tried record by record, and those that fail go
        there. On the main thread, SIGTERM and Ctrl-C stop it cleanly.
        """
        receipts = self._iterators.begin()
        try:
            ThreadRunner(self._engine, receipts, handler, threads, retry, dead_letter_topic).run()
        except BaseException as error:
            self._engine.note_end_of_run(error)
            raise

    async def run_async(
        self,
        handler: Callable[[Batch[R]], object],
        concurrency: int = 1,
        *,
        retry: tenacity.Retrying | None = None,
        dead_letter_topic: str | None = None,
    ) -> None:
        """Like `run`, for an async handler. Cancelling it loses nothing."""
        from discovery.worker.delivery.async_runner import AsyncRunner

        receipts = self._iterators.begin()
        try:
            await AsyncRunner(
                self._engine, receipts, handler, concurrency, retry, dead_letter_topic
            ).run()
        except BaseException as error:
            self._engine.note_end_of_run(error)
            raise

    def commit(self, timeout: float = 10) -> None:
        """Store the progress of the batches finished so far, now, or raise `CommitError`."""
        self._require_open()
        request = self._engine.control.commits.request()
        self._engine.wait_for(lambda: request.is_done or self._closed, timeout)
        if not request.is_done:
            raise CommitError(
                f"the commit was not confirmed within {timeout:g} s; the worker keeps trying"
            )
        if request.error:
            raise request.error

    async def commit_async(self, timeout: float = 10) -> None:
        from discovery.worker.delivery.async_runner import off_the_loop

        await off_the_loop(lambda: self.commit(timeout))

    def assignment(self) -> list[Partition]:
        """The partitions being read, sorted."""
        self._check_process()
        return [owned.partition for owned in self._engine.assignment.snapshot()[0]]

    def pause(self, *targets: Partition | str) -> None:
        """Hand out nothing more of these partitions or topics, known yet or not, until `resume`."""
        self._check_process()
        self._engine.channel.set_paused(targets, True)

    def resume(self, *targets: Partition | str) -> None:
        self._check_process()
        self._engine.channel.set_paused(targets, False)

    def status(self) -> Status:
        """A snapshot from memory; it never waits for the source."""
        self._check_process()
        return self._engine.status(self._state())

    def publish(self, name: str, value: str | float | None, *, append: bool = False) -> None:
        """Put a pair in the info file, in place of that name's or after them. None removes it."""
        self._check_process()
        self._monitor.published.put(name, value, append=append)

    @property
    def http_port(self) -> int | None:
        """The port of `Monitoring.http`, while the worker is open."""
        return self._monitor.http.port if self._monitor.http else None

    def wakeup(self) -> None:
        """End the blocking call in progress, or else the next one, with `WakeupError`."""
        self._engine.wakeup.set()

    def stop(self) -> None:
        """End the loop or `run` cleanly, once the batches in hand are done."""
        self._engine.stop()

    @property
    def stopped(self) -> bool:
        """True after `stop`, and once a bounded read has handed out its last batch."""
        return self._engine.stopped

    @property
    def completed(self) -> bool:
        """True once a bounded read has reached its end, rather than being stopped short of it."""
        return self._engine.completed

    def _require_open(self) -> None:
        if self._closed:
            raise ClosedError("the worker is closed: make a new one")
        if self._threads is None:
            raise ClosedError("the worker is not open: call open(), or use it in a with block")
        self._engine.channel.fork_guard.check()

    def _check_process(self) -> None:
        if self._threads:  # Until it is opened, any process may have it.
            self._engine.channel.fork_guard.check()

    def _close_quietly(self, timeout: float = 10) -> None:
        """Close without hiding the exception that is already on its way."""
        try:
            self.close(timeout)
        except Exception as error:
            log.error("%s", error)

    def _state(self) -> State:
        if self._closed:
            return "closed"
        if self._engine.failure or self._engine.run_error:
            return "failed"
        if self._engine.stopped:
            return "stopped"
        return "new" if not self._threads else "running" if self._threads.opened else "opening"
