"""Giving a batch to a handler: retries, and dead letters for the records that keep failing.

This is written once, as coroutines. A plain handler never suspends them, so one `send` runs
them to their end with no event loop.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic

import tenacity

from discovery.model.batch import Batch
from discovery.model.errors import ConfigError
from discovery.model.record import R, header_pairs

_LONGEST_ERROR = 1000
_NOT_RUN = (
    "the handler returned a coroutine or a generator, so its body never ran: "
    "use run_async for an async handler"
)


class Abandoned(BaseException):
    """The run ended while the handler, or a retry of it, was waiting."""


class NotRun(BaseException):
    """The handler returned its work undone. No policy may retry this or dead-letter for it."""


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
            await self._handle(batch)
        except Abandoned:
            batch.rollback()
        except BaseException as error:
            # Noted first, so that whoever the rollback wakes does not run the batch again.
            self.errors.append(ConfigError(_NOT_RUN) if isinstance(error, NotRun) else error)
            batch.rollback()
        else:
            batch.ack()

    async def _handle(self, batch: Batch[R]) -> None:
        try:
            await self._persist(batch)
        except Exception as error:
            if self.dead_letter_topic is None:
                raise
            batch.outputs = []
            if len(batch) == 1:
                _send_dead_letter(batch, self.dead_letter_topic, error)
                return
        else:
            return
        for record in batch:
            single = Batch(batch.partition, [record])
            await self._handle(single)
            batch.outputs += single.outputs

    async def _persist(self, batch: Batch[R]) -> None:
        if self.retry is None:
            await self._call(batch)
            return

        # The policy only decides: its waits are noted here, and then spent where stop ends them.
        waits: list[float] = []
        for attempt in self.retry.copy(sleep=waits.append, reraise=True, retry_error_callback=None):
            if waits:
                await self.sleep(waits.pop())
            batch.outputs = []
            try:
                await self._call(batch)
            except Exception:
                with attempt:
                    raise
            else:
                return

    async def _call(self, batch: Batch[R]) -> None:
        result = await self.call(batch)
        if result is None:
            return
        if inspect.iscoroutine(result):
            result.close()
            raise NotRun
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise NotRun


def _send_dead_letter(batch: Batch[R], topic: str, error: Exception) -> None:
    record = batch[0]
    origin = {
        "topic": batch.partition.topic,
        "partition": batch.partition.id,
        "offset": record.offset(),
        "timestamp": record.timestamp()[1],
        "error": type(error).__qualname__,
        "message": str(error)[:_LONGEST_ERROR],
    }
    headers = header_pairs(record.headers())
    headers += [(f"dead-letter.{k}", str(v).encode(errors="replace")) for k, v in origin.items()]
    batch.send(topic, record.value(), record.key(), headers)
