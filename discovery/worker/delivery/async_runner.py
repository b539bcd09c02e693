"""Taking from the channel on an event loop. Imported on first use, as asyncio is slow to load."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from discovery.model.batch import Batch
from discovery.model.record import R
from discovery.runtime.signals import stopping_on_signals
from discovery.runtime.waiting import Notifier, in_background
from discovery.worker.delivery.retry_policy import Abandoned
from discovery.worker.delivery.runner import Runner

T = TypeVar("T")


async def wait_for(notifier: Notifier, look: Callable[[], T]) -> T:
    """Like `Notifier.wait_for`. Cancellation can only come before a look, so it loses nothing."""
    await asyncio.sleep(0)  # A backlog must not keep the loop from its other tasks.
    if found := look():
        return found
    loop, notified = asyncio.get_running_loop(), asyncio.Event()

    def notify() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(notified.set)

    with notifier.listening(notify):
        while not (found := look()):
            await notified.wait()
            notified.clear()
    return found


async def off_the_loop(function: Callable[[], T]) -> T:
    """Run `function` on a thread. If this is cancelled, it still runs to its end."""
    return await asyncio.wrap_future(in_background(function))


async def _tick(notifier: Notifier) -> None:
    """Look now and then, for a stuck topic or a signal that has reached another thread."""
    while True:
        await asyncio.sleep(0.5)
        notifier.notify()


class AsyncRunner(Runner[R]):
    """Owns the handlers' tasks. On the event loop that awaits `run_async`."""

    _cancelling = False

    async def run(self) -> None:
        grace = self._engine.config.tuning.stop_grace
        ticking = asyncio.create_task(_tick(self._notifier))
        try:
            with stopping_on_signals(self._engine.stop):
                while not isinstance(batch := await wait_for(self._notifier, self._look), bool):
                    task = asyncio.create_task(self._policy.settle(batch))
                    self._running[task] = batch
                    task.add_done_callback(self._collect)
                    self._receipts.clear()
        except asyncio.CancelledError:
            grace = 0
            raise
        finally:
            ticking.cancel()
            await self._wind_down(grace)
        self._conclude()

    def _collect(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():  # Before it started, so it could not do this itself.
            self._running[task].rollback()
        self._vacate(task)

    async def _wind_down(self, grace: float) -> None:
        self._begin_ending()
        tasks = [task for task in self._running if isinstance(task, asyncio.Task)]
        if not tasks:
            return
        try:
            await asyncio.wait(tasks, timeout=grace)
        finally:
            self._cancelling = True
            for task in tasks:
                task.cancel()
        await asyncio.wait(tasks, timeout=self._engine.config.tuning.stop_grace)

    async def _call(self, batch: Batch[R]) -> object:
        try:
            result = self._handler(batch)
            return await result if inspect.isawaitable(result) else result
        finally:
            # A cancelled handler may return, or raise anything: neither speaks of its records.
            if self._cancelling:
                raise Abandoned

    async def _wait_for(self, look: Callable[[], bool], seconds: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await wait_for(self._notifier, look)
