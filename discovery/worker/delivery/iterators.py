"""`for`, `async for` and `poll`: the ways in which the application takes batches itself."""

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Generic

from discovery.channel import BufferedBatch
from discovery.model.batch import Batch
from discovery.model.errors import ChannelFullError
from discovery.model.record import R
from discovery.worker.engine import Engine


class Iterators(Generic[R]):
    """Owns the batch that a loop's body has. On the application's thread."""

    def __init__(self, engine: Engine[R], require_open: Callable[[], None]) -> None:
        self._engine = engine
        self._notifier = engine.notifier
        self._require_open = require_open
        self._receipts: list[BufferedBatch[R]] = []
        self._polled: tuple[BufferedBatch[R], float] | None = None  # And when it was handed out.

    @property
    def in_hand(self) -> BufferedBatch[R] | None:
        """The batch that a loop's body has, or had when it raised."""
        return self._receipts[-1] if self._receipts else None

    def begin(self) -> list[BufferedBatch[R]]:
        """Take back what an earlier loop left unfinished, and give the list for a new one's."""
        self._require_open()
        self._engine.clear_run_error()
        self._engine.batch_sizer.begin()
        # Not left to the generator's clean-up, which for `async for` comes late.
        _roll_back(self._receipts)
        receipts = self._receipts = []
        return receipts

    def iterate(self) -> Iterator[Batch[R]]:
        receipts = self.begin()
        look = partial(self._look, receipts)
        while not isinstance(batch := self._notifier.wait_for(look), bool):
            began = self._engine.clock()
            yield batch
            self._finish(batch, began, receipts)

    async def iterate_async(self) -> AsyncIterator[Batch[R]]:
        from discovery.worker.delivery.async_runner import wait_for

        receipts = self.begin()
        look = partial(self._look, receipts)
        while not isinstance(batch := await wait_for(self._notifier, look), bool):
            began = self._engine.clock()
            yield batch
            self._finish(batch, began, receipts)

    def poll(self, timeout: float | None) -> Batch[R] | None:
        self.begin()
        polled, self._polled = self._polled, None
        if polled:  # Not up to its `ack`, which may wait for other batches.
            self._engine.note_handled(*polled)
        taken: list[BufferedBatch[R]] = []
        try:
            self._notifier.wait_for(partial(self._look, taken), timeout)
            if taken:
                self._polled = taken[0], self._engine.clock()
        except BaseException:
            _roll_back(taken)
            raise
        return taken[0] if taken else None

    def _look(self, receipts: list[BufferedBatch[R]]) -> BufferedBatch[R] | bool:
        """A batch, True at the end, or False for "not yet"."""
        engine = self._engine
        if batch := engine.take(receipts):
            return batch
        if not engine.stopped and engine.channel.is_full_of_unfinished_batches:
            raise ChannelFullError(
                "batches that you have not finished fill the channel: call ack() or rollback() "
                "on each, or raise Tuning.channel_records and channel_bytes"
            )
        return engine.stopped

    def _finish(
        self, batch: BufferedBatch[R], began: float, receipts: list[BufferedBatch[R]]
    ) -> None:
        batch.ack()
        receipts.clear()
        self._engine.note_handled(batch, began)


def _roll_back(batches: list[BufferedBatch[R]]) -> None:
    for batch in batches:
        batch.rollback()
