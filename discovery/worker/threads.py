"""The threads that drive an engine, from open to close."""

import logging
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Generic

import tenacity

from discovery.model.errors import (
    CommitError,
    ConfigError,
    FencedError,
    SourceError,
    TransientError,
    WakeupError,
)
from discovery.model.partition import name_some
from discovery.model.record import R
from discovery.runtime.scheduler import run_to_end
from discovery.runtime.waiting import RETRY, Notifier, in_background
from discovery.worker.engine import Engine
from discovery.worker.stalls import CHECK_INTERVAL

log = logging.getLogger("discovery")

_READ_SLICE = 0.02  # The client cannot be woken, so this is how late the reader sees a change.
_IDLE_READ_SLICE, _IDLE_AFTER = 0.1, 3.0  # Without hints, discovery takes far longer anyway.
_STARVED_AFTER = 0.1


class Threads(Generic[R]):
    """Daemon threads make every call to the source, so the caller can always walk away.

    The application's thread makes this and calls `close`. The control thread starts the others.
    """

    def __init__(self, engine: Engine[R]) -> None:
        self.opened = False
        self._engine, self._context = engine, engine.control.context
        self._deadline: float | None = None
        self._closing = Notifier()
        self._last_failure: Exception | None = None
        self._committed = False
        self._awaited: dict[str, None] = {}  # The threads that `close` waits for.
        self._close_error: BaseException | None = None
        self._start(self._run_control, "control")

    def close(self, timeout: float) -> None:
        """Commit, release the claims and disconnect, within `timeout`. It can be called again."""
        engine, control = self._engine, self._engine.control
        self._deadline = time.monotonic() + timeout
        self._closing.notify()
        self._context.scheduler.notifier.notify()
        engine.connection.discoverer.wakeup()
        if control.hints:
            control.hints.close(timeout)
        self._closing.wait_for(lambda: not self._awaited, self._deadline - time.monotonic())
        if self._close_error:
            raise self._close_error
        if not self.opened or self._committed:
            return
        fenced = control.claims.fenced
        cause = fenced or self._last_failure or f"the source did not answer within {timeout:g} s"
        if (unsaved := control.commits.committer.unsaved()) or engine.channel.pending_outputs():
            raise (FencedError if fenced else CommitError)(
                f"closed without committing {name_some(unsaved) or 'what was sent'}, "
                f"so finished records will be read again: {cause}"
            )
        if engine.connection.store and not fenced:
            log.warning("closed without releasing the claims, which will time out: %s", cause)

    def _start(self, loop: Callable[[], None], name: str) -> None:
        def run() -> None:
            try:
                loop()
            except BaseException as error:
                self._close_error = self._close_error or error
            del self._awaited[name]
            self._closing.notify()

        self._awaited[name] = None
        in_background(run, name)

    def _run_control(self) -> None:
        context, connection = self._context, self._engine.connection
        in_background(context.lookups.serve, "lookup")
        if context.config.start.function:
            in_background(context.callbacks.serve, "callback")
        try:
            self._guarded(self._serve)
            self._closing.wait_for(self._is_closing)
            if self.opened and not self._engine.control.claims.fenced:
                try:
                    self._retrying(self._time_is_up)(self._commit_for_the_last_time)
                except (TransientError, SourceError) as error:
                    self._last_failure = error  # `close` knows whether anything was at stake.
        finally:
            context.callbacks.stop()
            if connection.store:
                connection.store.close()
            try:
                run_to_end(self._disconnect())
            finally:
                context.lookups.stop()

    async def _disconnect(self) -> None:
        await self._context.lookups.call(self._engine.connection.discoverer.close)

    def _serve(self) -> None:
        engine, control = self._engine, self._engine.control
        timeout = engine.config.tuning.open_timeout
        retrying = self._retrying(
            lambda state: self._is_closing() or (state.seconds_since_start or 0) >= timeout
        )
        try:
            control.open(lambda step: retrying(lambda: run_to_end(step())))
        except TransientError as error:
            raise SourceError(f"cannot open the worker: {error}") from None
        self._start(self._run_fetch, "fetch")
        in_background(partial(self._guarded, self._run_watchdog), "watchdog")
        self.opened = True
        engine.notifier.notify()
        while not self._is_closing():
            control.step()
            self._context.scheduler.rest(until=self._is_closing)

    def _run_fetch(self) -> None:
        def fetch() -> None:
            loop, has_hints = self._engine.fetch, self._engine.control.hints is not None
            while self._deadline is None:
                is_idle = not has_hints and time.monotonic() - loop.active_at > _IDLE_AFTER
                loop.step(_IDLE_READ_SLICE if is_idle else _READ_SLICE)

        try:
            self._guarded(lambda: self._retrying(lambda _: self._is_closing())(fetch))
        finally:
            self._guarded(self._engine.connection.reader.close)

    def _run_watchdog(self) -> None:
        engine = self._engine
        while True:
            due = time.monotonic() + CHECK_INTERVAL
            if self._closing.wait_for(self._is_closing, CHECK_INTERVAL):
                return
            engine.is_starved = time.monotonic() - due > _STARVED_AFTER
            engine.notifier.notify()
            engine.watchdog.check()

    def _commit_for_the_last_time(self) -> None:
        commit = self._engine.control.commits.commit_for_the_last_time
        try:
            run_to_end(commit())
        except WakeupError:  # Left over from `close`, which found no round to end.
            run_to_end(commit())
        self._committed = True

    def _guarded(self, loop: Callable[[], None]) -> None:
        """Pass any error on to the application, unless it only comes of closing."""
        try:
            loop()
        except BaseException as error:
            if not (self._is_closing() and isinstance(error, WakeupError | TransientError)):
                self._engine.fail(error)

    def _retrying(self, stop: Callable[[tenacity.RetryCallState], bool]) -> tenacity.Retrying:
        return RETRY.copy(stop=stop, after=self._remember_failure)

    def _remember_failure(self, state: tenacity.RetryCallState) -> None:
        if state.outcome and isinstance(failure := state.outcome.exception(), TransientError):
            self._last_failure = failure

    def _is_closing(self) -> bool:
        return self._deadline is not None

    def _time_is_up(self, _: tenacity.RetryCallState) -> bool:
        return time.monotonic() >= (self._deadline or 0)


def require_native_threads() -> None:
    """A source's blocking call would freeze every green thread, and their queues lose wake-ups."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and any(map(gevent.is_module_patched, ("threading", "queue"))):
        library, call = "gevent", "gevent.monkey.patch_all(thread=False, queue=False)"
    elif eventlet and eventlet.is_monkey_patched("thread"):
        library, call = "eventlet", "eventlet.monkey_patch(thread=False)"
    else:
        return
    raise ConfigError(
        f"a worker needs real threads and queues, and would hang with those of {library}: "
        f"call {call} instead, or run the worker in a process of its own"
    )
