"""`Worker.run`: a plain handler, on the caller's thread or on several."""

from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from discovery.channel import BufferedBatch
from discovery.model.batch import Batch
from discovery.model.record import R
from discovery.runtime.signals import stopping_on_signals
from discovery.runtime.waiting import in_background
from discovery.worker.delivery.runner import Runner


class ThreadRunner(Runner[R]):
    """Owns the handlers' threads, if there are several. On the thread that called `run`."""

    def run(self) -> None:
        with stopping_on_signals(self._engine.stop):
            if self._slots > 1:
                self._run_on_threads()
            else:
                while not isinstance(batch := self._notifier.wait_for(self._look), bool):
                    self._settle(batch)
                    self._receipts.clear()
        self._conclude()

    def _run_on_threads(self) -> None:
        tickets: SimpleQueue[object] = SimpleQueue()

        def serve() -> None:
            for ticket in iter(tickets.get, None):
                self._settle(self._running[ticket])
                self._vacate(ticket)

        for _ in range(self._slots + 1):
            in_background(serve, "handler")
        grace = self._engine.config.tuning.stop_grace
        try:
            while not isinstance(batch := self._notifier.wait_for(self._look), bool):
                self._running[ticket := object()] = batch
                tickets.put(ticket)
                self._receipts.clear()
        except KeyboardInterrupt:
            grace = 0
            raise
        finally:
            self._begin_ending()
            for _ in range(self._slots + 1):
                tickets.put(None)
            self._notifier.wait_for(self._is_idle, grace)

    def _settle(self, batch: BufferedBatch[R]) -> None:
        with suppress(StopIteration):
            self._policy.settle(batch).send(None)

    async def _call(self, batch: Batch[R]) -> object:
        return self._handler(batch)

    async def _wait_for(self, look: Callable[[], bool], seconds: float | None) -> None:
        self._notifier.wait_for(look, seconds)
