"""Giving a batch to a handler: retries, and dead letters for the records that keep failing.

This is written once, as coroutines. A plain handler never suspends them, so one `send` runs
them to their end with no event loop.
"""

import inspect
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic

import tenacity

from discovery.model.batch import Batch
from discovery.model.errors import ClosedError, ConfigError, DiscoveryError
from discovery.model.partition import Partition
from discovery.model.record import Output, R
from discovery.worker.dead_letters import dead_letter

log = logging.getLogger("discovery")

_NOT_RUN = (
    "the handler returned a coroutine or a generator, so its body never ran: "
    "use run_async for an async handler, and no yield"
)


class Abandoned(BaseException):
    """The batch is to come again: the handler gave it back, or the run ended under it."""


class NotRun(BaseException):
    """The handler returned its work undone. No policy may retry this or dead-letter for it."""


class Loan(Batch[R]):
    """What one call of a handler gets. Its `ack` or `rollback` counts once that call returns.

    Any sooner, and the partition's next batch would start beside it.
    """

    __slots__ = ("_decided", "given_back", "returned")

    def __init__(self, partition: Partition, records: list[R], next_offset: int) -> None:
        super().__init__(partition, records, next_offset)
        self._decided = self.given_back = self.returned = False

    def ack(self) -> None:
        self._decided = True

    def rollback(self) -> None:
        if not self._decided:
            self._decided = self.given_back = True

    def _check_in_hand(self) -> None:
        if self.returned:
            raise ClosedError("the handler of this batch has returned: send before it does")


@dataclass(frozen=True)
class Attempts(Generic[R]):
    call: Callable[[Batch[R]], Awaitable[Any]]
    sleep: Callable[[float], Awaitable[None]]
    retry: tenacity.Retrying | None
    dead_letter_topic: str | None
    errors: list[BaseException] = field(default_factory=list)

    async def settle(self, batch: Batch[R]) -> None:
        """Finish `batch`, or note the error and roll it back."""
        try:
            batch.outputs = await self._handle(batch)
        except Abandoned:
            batch.rollback()
        except BaseException as error:
            error.add_note(f"raised by the handler of {batch!r}, which stays unfinished")
            # Noted first, so that whoever the rollback wakes does not run the batch again.
            self.errors.append(ConfigError(_NOT_RUN) if isinstance(error, NotRun) else error)
            batch.rollback()
        else:
            batch.ack()

    async def _handle(self, batch: Batch[R]) -> list[Output]:
        if self.dead_letter_topic is None:
            return await self._persist(batch)
        if len(batch) > 1:
            try:
                return await self._persist(batch)
            except Exception as error:
                if _is_the_workers(error):
                    raise
        return await self._sift(batch, self.dead_letter_topic)

    async def _sift(self, batch: Batch[R], dead_letter_topic: str) -> list[Output]:
        """Handle the records one by one, with a dead letter for each that fails."""
        outputs: list[Output] = []
        failures: list[str] = []
        # Offsets need not be consecutive, and a handler may store `next_offset`.
        ends = [*(record.offset() for record in batch[1:]), batch.next_offset]
        for record, end in zip(batch, ends, strict=True):
            try:
                outputs += await self._persist(Batch(batch.partition, [record], end))
            except Exception as error:
                if _is_the_workers(error):
                    raise
                outputs.append(dead_letter(dead_letter_topic, batch.partition, record, error))
                failures.append(f"offset {record.offset()} ({type(error).__qualname__})")
        if failures:
            log.warning(
                "%d of the records of %s failed and go to %r; the first is at %s",
                *(len(failures), batch.partition, dead_letter_topic, failures[0]),
            )
        return outputs

    async def _persist(self, batch: Batch[R]) -> list[Output]:
        if self.retry is None:
            return await self._lend(batch)

        # The policy only decides: its waits are noted here, and then spent where stop ends them.
        waits: list[float] = []
        for attempt in self.retry.copy(sleep=waits.append, reraise=True, retry_error_callback=None):
            if waits:
                await self.sleep(waits.pop())
            try:
                return await self._lend(batch)
            except Exception:
                with attempt:
                    raise
        raise AssertionError("a policy that gives up raises the last error")

    async def _lend(self, batch: Batch[R]) -> list[Output]:
        loan = Loan(batch.partition, batch[:], batch.next_offset)
        try:
            result = await self.call(loan)
        finally:
            loan.returned = True
        if result is not None:
            _require_done(result)
        if loan.given_back:
            raise Abandoned
        return loan.outputs


def _require_done(result: object) -> None:
    if inspect.iscoroutine(result):
        result.close()
        raise NotRun
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise NotRun


def _is_the_workers(error: Exception) -> bool:
    """Whether it came from a call such as `worker.commit()`, and so says nothing of a record."""
    return isinstance(error, DiscoveryError) and not isinstance(error, ConfigError)
