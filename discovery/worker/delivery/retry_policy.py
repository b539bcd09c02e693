"""Giving a batch to a handler: retries, and dead letters for the records that keep failing.

This is written once, as coroutines. A plain handler never suspends them, so one `send` runs
them to their end with no event loop.
"""

import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic

import tenacity

from discovery.channel import BufferedBatch, PartitionQueue
from discovery.model.batch import Batch
from discovery.model.errors import ClosedError, ConfigError, DiscoveryError
from discovery.model.record import Output, R
from discovery.runtime.forks import ForkGuard
from discovery.worker.delivery.dead_letters import dead_letter
from discovery.worker.engine import Engine

log = logging.getLogger("discovery")

_NOT_RUN = (
    "the handler returned a coroutine or a generator, so its body never ran: "
    "use run_async for an async handler, and no yield"
)


class Abandoned(BaseException):
    """The batch was given back, passed over by a reset, or left by a run that ended."""


class Misuse(BaseException):
    """The handler is wrong whatever its records. No policy may retry this or dead-letter for it."""


class HandlerBatch(Batch[R]):
    """What one call of a handler gets. Its `ack` or `rollback` counts once that call returns.

    Any sooner, and the partition's next batch would start beside it.
    """

    __slots__ = ("_decided", "_send_refusal", "fork_guard", "refused", "returned", "rolled_back")

    def __init__(self, batch: Batch[R], send_refusal: str | None) -> None:
        super().__init__(batch.partition, batch[:], batch.next_offset)
        self._send_refusal = send_refusal
        self._decided = self.rolled_back = self.refused = self.returned = False
        self.fork_guard = ForkGuard()

    def ack(self) -> None:
        self._decided = True

    def rollback(self) -> None:
        if not self._decided:
            self._decided = self.rolled_back = True

    def _check_in_hand(self) -> None:
        self.fork_guard.check()
        if self._send_refusal:
            self.refused = True
            raise ConfigError(self._send_refusal)
        if self.returned:
            raise ClosedError("the handler of this batch has returned: send before it does")


@dataclass(frozen=True)
class RetryPolicy(Generic[R]):
    """Runs on the thread or task of the handler, and owns the errors that end a run."""

    engine: Engine[R]
    call: Callable[[Batch[R]], Awaitable[Any]]
    wait: Callable[[Callable[[], bool], float | None], Awaitable[None]]
    """Waits for a condition, or so many seconds. Raises `Abandoned` if the run ends meanwhile."""
    retry: tenacity.Retrying | None
    dead_letter_topic: str | None
    errors: list[BaseException] = field(default_factory=list)

    async def settle(self, batch: BufferedBatch[R]) -> None:
        """Finish `batch`, or note the error and roll it back."""
        began = self.engine.clock()
        try:
            batch.outputs = await self._handle(batch)
        except Abandoned:
            batch.rollback()
        except BaseException as raised:
            error = ConfigError(str(raised)) if isinstance(raised, Misuse) else raised
            with suppress(AttributeError):  # A frozen dataclass takes no note.
                error.add_note(f"raised by the handler of {batch!r}, which stays unfinished")
            if not self.errors:
                self.engine.note_error(error, batch)
            # Noted first, so that whoever the rollback wakes does not run the batch again.
            self.errors.append(error)
            batch.rollback()
        else:
            batch.ack()
            self.engine.note_handled(batch, began)
        finally:
            batch.queue.retried_for = None

    async def _handle(self, batch: BufferedBatch[R]) -> list[Output]:
        if self.dead_letter_topic is None:
            return await self._call_with_retries(batch, batch.queue)
        if len(batch) > 1:
            try:
                return await self._call_with_retries(batch, batch.queue)
            except Exception as error:
                if _is_the_workers(error):
                    raise
        return await self._isolate_failures(batch, self.dead_letter_topic)

    async def _isolate_failures(
        self, batch: BufferedBatch[R], dead_letter_topic: str
    ) -> list[Output]:
        """Handle the records one by one, with a dead letter for each that fails."""
        outputs: list[Output] = []
        failures: list[str] = []
        # Offsets need not be consecutive, and a handler may store `next_offset`.
        ends = [*(record.offset() for record in batch[1:]), batch.next_offset]
        for record, end in zip(batch, ends, strict=True):
            try:
                outputs += await self._call_with_retries(
                    Batch(batch.partition, [record], end), batch.queue
                )
                continue
            except Exception as error:
                if _is_the_workers(error):
                    raise
                letter = dead_letter(dead_letter_topic, batch.partition, record, error)
                failures.append(f"offset {record.offset()} ({type(error).__qualname__})")
            if self.engine.config.start.function:
                await self._deliver(letter)
            else:
                outputs.append(letter)
        if failures:
            log.warning(
                "%d of the records of %s failed and go to %r; the first is at %s",
                *(len(failures), batch.partition, dead_letter_topic, failures[0]),
            )
        return outputs

    async def _deliver(self, letter: Output) -> None:
        """Wait for the broker to have it, as the user's store will pass it with the next record."""
        self.engine.control.commits.send_ahead(letter)
        await self.wait(lambda: letter.delivered, None)

    async def _call_with_retries(self, batch: Batch[R], queue: PartitionQueue[R]) -> list[Output]:
        if self.retry is None:
            return await self._call_once(batch)

        # The policy only decides: its waits are noted here, and then spent where stop ends them.
        waits: list[float] = []
        for attempt in self.retry.copy(sleep=waits.append, reraise=True, retry_error_callback=None):
            if waits:
                await self.wait(lambda: queue.is_discarded, waits.pop())
            if queue.is_discarded:
                raise Abandoned
            try:
                return await self._call_once(batch)
            except Exception as error:
                queue.retried_for = type(error).__name__
                with attempt:
                    raise
        raise AssertionError("a policy that gives up raises the last error")

    async def _call_once(self, batch: Batch[R]) -> list[Output]:
        refusal = self.engine.channel.send_refusal
        given = HandlerBatch(batch, refusal)
        try:
            with given.fork_guard:
                result = await self.call(given)
        finally:
            given.returned = True
            if given.refused:
                raise Misuse(refusal)
        if result is not None:
            _require_done(result)
        if given.rolled_back:
            raise Abandoned
        return given.outputs


def _require_done(result: object) -> None:
    if inspect.iscoroutine(result):
        result.close()
        raise Misuse(_NOT_RUN)
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise Misuse(_NOT_RUN)


def _is_the_workers(error: Exception) -> bool:
    """Whether it came from a call such as `worker.commit()`, and so says nothing of a record."""
    return isinstance(error, DiscoveryError) and not isinstance(error, ConfigError)
