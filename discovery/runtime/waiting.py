"""Waiting that a signal handler can end.

A handler runs between two steps of the main thread, perhaps while that thread holds a lock, so
`threading.Event.set` can deadlock in one. Nothing here takes a lock.
"""

import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import ParamSpec, TypeVar

import tenacity

from discovery.model.errors import TransientError, WakeupError

P = ParamSpec("P")
T = TypeVar("T")
Clock = Callable[[], float]

JITTER = random.Random()  # Its own, so as not to disturb an application that seeds `random`.

RETRY = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(TransientError),
    wait=tenacity.wait_random_exponential(multiplier=0.02, min=0.01, max=2),
    reraise=True,
)
"""The default policy for transient failures: without end, and at most 2 s apart."""


def retry_for(seconds: float) -> tenacity.Retrying:
    return RETRY.copy(stop=tenacity.stop_after_delay(seconds))


class Notifier:
    """Tells whoever waits to look again."""

    def __init__(self) -> None:
        self._listeners: set[Callable[[], object]] = set()

    def notify(self) -> None:
        if self._listeners:
            for listener in self._listeners.copy():
                listener()

    @contextmanager
    def listening(self, listener: Callable[[], object]) -> Iterator[None]:
        self._listeners.add(listener)
        try:
            yield
        finally:
            self._listeners.discard(listener)

    def wait_for(self, look: Callable[[], T], timeout: float | None = None) -> T:
        """Call `look` now and after each `notify`, until it gives a true value or time is up."""
        if (found := look()) or (timeout is not None and timeout <= 0):
            return found
        deadline = time.monotonic() + (threading.TIMEOUT_MAX if timeout is None else timeout)
        notified: SimpleQueue[None] = SimpleQueue()
        with self.listening(lambda: notified.put(None) if notified.empty() else None):
            while not (found := look()) and (left := deadline - time.monotonic()) > 0:
                with suppress(Empty):
                    # A signal that reaches another thread is handled only once this returns.
                    notified.get(timeout=min(left, 0.5))
        return found


class Wakeup:
    """A sticky, one-shot request to end a blocking call with `WakeupError`."""

    def __init__(self, notifier: Notifier | None = None) -> None:
        self._notifier = notifier or Notifier()
        self.is_set = False

    def set(self) -> None:
        self.is_set = True
        self._notifier.notify()

    def check(self) -> None:
        """Raise `WakeupError` if set, using the request up."""
        if self.is_set:
            self.is_set = False
            raise WakeupError("woken by wakeup()")

    def sleep(self, seconds: float) -> None:
        self._notifier.wait_for(self.check, seconds)

    def result(self, future: Future[T], timeout: float | None = None) -> T:
        """Wait for `future`; raises `TimeoutError` if time runs out first."""
        future.add_done_callback(lambda _: self._notifier.notify())
        self._notifier.wait_for(lambda: self.is_set or future.done(), timeout)
        self.check()
        return future.result(timeout=0)

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a blocking call interruptible. Once woken, it is left to end on its own thread."""

        def timed() -> tuple[T, float]:
            return function(*args, **kwargs), time.thread_time()

        result, spent = self.result(in_background(timed))
        _delegated.seconds += spent
        return result


class _Delegated(threading.local):
    seconds = 0.0


_delegated = _Delegated()


def cpu_time() -> float:
    """The CPU seconds of this thread, and of the calls that it has made through `Wakeup.call`."""
    return time.thread_time() + _delegated.seconds


def in_background(function: Callable[[], T], name: str = "call") -> Future[T]:
    """Run `function` on a daemon thread: unlike an executor's, it cannot hold up the exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=f"partition-discovery-{name}", daemon=True).start()
    return future
