"""Taking from the channel on an event loop. Imported on first use, as asyncio is slow to load."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from discovery.model.batch import Batch
from discovery.model.record import R
from discovery.waiting import Bell, in_background
from discovery.worker.attempts import Abandoned
from discovery.worker.dispatch import Dispatch
from discovery.worker.signals import stopping_on_signals

T = TypeVar("T")


async def wait_for(bell: Bell, look: Callable[[], T]) -> T:
    """Like `Bell.wait_for`. Cancellation can only come before a look, so it loses nothing."""
    await asyncio.sleep(0)  # A backlog must not keep the loop from its other tasks.
    if found := look():
        return found
    loop, rung = asyncio.get_running_loop(), asyncio.Event()

    def ring() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(rung.set)

    with bell.listening(ring):
        while not (found := look()):
            await rung.wait()
            rung.clear()
    return found


async def off_the_loop(function: Callable[[], T]) -> T:
    """Run `function` on a thread. If this is cancelled, it still runs to its end."""
    return await asyncio.wrap_future(in_background(function))


class AsyncRun(Dispatch[R]):
    async def run(self) -> None:
        grace = self._engine.plan.tuning.stop_grace
        try:
            with stopping_on_signals(self._engine.stop):
                while not isinstance(batch := await wait_for(self._bell, self._look), bool):
                    task = asyncio.create_task(self._attempts.settle(batch))
                    self._running[task] = batch
                    task.add_done_callback(self._vacate)
        except asyncio.CancelledError:
            grace = 0
            raise
        finally:
            await self._wind_down(grace)
        self._conclude()

    async def _wind_down(self, grace: float) -> None:
        self._begin_ending()
        tasks = {t: batch for t, batch in self._running.items() if isinstance(t, asyncio.Task)}
        if not tasks:
            return
        try:
            await asyncio.wait(tasks, timeout=grace)
        finally:
            for task, batch in tasks.items():
                if task.cancel():
                    batch.rollback()  # A task that is cancelled before it starts cannot do this.
        await asyncio.wait(tasks, timeout=self._engine.plan.tuning.stop_grace)

    async def _call(self, batch: Batch[R]) -> object:
        result = self._handler(batch)
        try:
            return await result if inspect.isawaitable(result) else result
        except asyncio.CancelledError:
            if self._ending:
                raise Abandoned from None
            raise

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError, asyncio.CancelledError):
            await asyncio.wait_for(wait_for(self._bell, self._is_ending), seconds)
        if self._is_ending():
            raise Abandoned
