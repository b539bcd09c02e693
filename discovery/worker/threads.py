"""The threads that drive an engine, from open to close."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Generic

import tenacity

from discovery.model.errors import (
    CommitError,
    FencedError,
    SourceError,
    TransientError,
    WakeupError,
)
from discovery.model.partition import name_some
from discovery.model.record import R
from discovery.runtime.waiting import RETRY, Notifier, in_background
from discovery.worker.engine import Engine
from discovery.worker.stalls import CHECK_INTERVAL

log = logging.getLogger("discovery")

_READ_SLICE = 0.02  # The client cannot be woken, so this is how late the reader sees a change.


class Threads(Generic[R]):
    """Daemon threads own every call to the source, so the caller can always walk away."""

    def __init__(self, engine: Engine[R]) -> None:
        self.opened = False
        self._engine = engine
        self._deadline: float | None = None
        self._closing = Notifier()
        self._last_failure: Exception | None = None
        self._committed = False
        self._reader: Future[None] | None = None
        self._control = in_background(self._run_control, "control")

    def close(self, timeout: float) -> None:
        """Commit, release the claims and disconnect, giving up after `timeout` seconds."""
        engine = self._engine
        self._deadline = time.monotonic() + timeout
        self._closing.notify()
        engine.control.schedule.notifier.notify()
        engine.connection.discoverer.wakeup()
        if engine.hinting:
            engine.hinting.close(timeout)
        wait([self._control, *filter(None, [self._reader])], self._deadline - time.monotonic())
        if self._control.done():
            self._control.result()
        if not self.opened or self._committed:
            return
        fenced = engine.control.committer.fenced
        cause = fenced or self._last_failure or f"the source did not answer within {timeout:g} s"
        if (unsaved := engine.control.committer.unsaved()) or engine.channel.outbox():
            raise (FencedError if fenced else CommitError)(
                f"closed without committing {name_some(unsaved) or 'what was sent'}, "
                f"so finished records will be read again: {cause}"
            )
        if engine.connection.store and not fenced:
            log.warning("closed without releasing the claims, which will time out: %s", cause)

    def _run_control(self) -> None:
        engine, control = self._engine, self._engine.control
        try:
            self._guarded(self._serve)
            self._closing.wait_for(self._is_closing)
            if self.opened and not control.committer.fenced:
                try:
                    self._retrying(self._time_is_up)(self._commit_for_the_last_time)
                except (TransientError, SourceError) as error:
                    self._last_failure = error  # `close` knows whether anything was at stake.
        finally:
            if engine.connection.store:
                engine.connection.store.close()
            engine.connection.discoverer.close()

    def _serve(self) -> None:
        engine, control = self._engine, self._engine.control
        retrying = self._retrying(
            tenacity.stop_any(
                tenacity.stop_after_delay(engine.plan.tuning.open_timeout),
                lambda _: self._is_closing(),  # type: ignore[arg-type]
            )
        )
        if engine.hinting:
            engine.hinting.open()
        try:
            control.open(retrying)
        except TransientError as error:
            raise SourceError(f"cannot open the worker: {error}") from None
        self._reader = in_background(self._run_reader, "reader")
        in_background(partial(self._guarded, self._watch_for_stalls), "stalls")
        self.opened = True
        engine.channel.notifier.notify()
        while not self._is_closing():
            control.step()
            control.schedule.rest(until=self._is_closing)

    def _run_reader(self) -> None:
        def read() -> None:
            step = self._engine.pump.step
            while self._deadline is None:
                step(_READ_SLICE)

        try:
            self._guarded(lambda: self._retrying(lambda _: self._is_closing())(read))
        finally:
            self._engine.connection.reader.close()

    def _watch_for_stalls(self) -> None:
        while not self._closing.wait_for(self._is_closing, CHECK_INTERVAL):
            self._engine.stall_watch.check()

    def _commit_for_the_last_time(self) -> None:
        try:
            self._engine.control.commit_for_the_last_time()
        except WakeupError:  # Left over from `close`, which found no round to end.
            self._engine.control.commit_for_the_last_time()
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
