"""What `run` and `run_async` share: which batch may start next, and when to end."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic

import tenacity

from discovery.channel import BufferedBatch
from discovery.model.batch import Batch
from discovery.model.errors import ConfigError
from discovery.model.record import R
from discovery.model.tuning import require_positive
from discovery.worker.delivery.retry_policy import Abandoned, RetryPolicy
from discovery.worker.engine import Engine

log = logging.getLogger("discovery")

_STUCK_AFTER = 1.0


class Runner(ABC, Generic[R]):
    """Runs up to `slots` batches side by side, at most one from each partition.

    Once one topic has held every slot for a second, a spare one serves the other topics.
    The thread or task that called `run` owns the slots, and each handler frees its own.
    """

    def __init__(
        self,
        engine: Engine[R],
        receipts: list[BufferedBatch[R]],
        handler: Callable[[Batch[R]], object],
        slots: int,
        retry: tenacity.Retrying | None,
        dead_letter_topic: str | None,
    ) -> None:
        require_positive("the number of threads or tasks", slots, whole=True)
        if not callable(handler):
            raise ConfigError(f"the handler must be a function of one batch, not {handler!r}")
        if not isinstance(retry, tenacity.Retrying | None):
            raise ConfigError("retry must be a tenacity.Retrying(...), also for async handlers")
        if dead_letter_topic is not None:
            _check_dead_letter_topic(engine, dead_letter_topic)
        engine.batch_sizer.slots = slots
        self._engine = engine
        self._notifier = engine.notifier
        self._receipts = receipts  # Holds each batch until a handler has it.
        self._handler = handler
        self._slots = slots
        self._policy = RetryPolicy(engine, self._call, self._wait, retry, dead_letter_topic)
        self._running: dict[object, BufferedBatch[R]] = {}
        self._last_free = 0.0
        self._ending = False

    @abstractmethod
    async def _call(self, batch: Batch[R]) -> object: ...

    @abstractmethod
    async def _wait_for(self, look: Callable[[], bool], seconds: float | None) -> None:
        """Return once `look` gives True, or time is up."""

    async def _wait(self, condition: Callable[[], bool], seconds: float | None) -> None:
        await self._wait_for(lambda: condition() or self._is_ending(), seconds)
        if self._is_ending() and not condition():
            raise Abandoned

    def _look(self) -> BufferedBatch[R] | bool:
        """A batch that may start, True at the end, or False for "not yet"."""
        self._engine.check()
        if self._is_ending():
            return True
        batch = None
        if len(self._running) < self._slots:
            self._last_free = time.monotonic()
            batch = self._engine.take(self._receipts, exclusive=True)
        elif topic := self._topic_in_every_slot():
            batch = self._engine.take(self._receipts, exclusive=True, except_topic=topic)
        if batch and self._policy.errors:  # It may be the very batch that has just failed.
            batch.rollback()
            return True
        return batch or self._is_ending()

    def _topic_in_every_slot(self) -> str | None:
        """The topic that is stuck in every slot, if the spare one is free."""
        if self._slots == 1 or time.monotonic() - self._last_free < _STUCK_AFTER:
            return None
        topics = [batch.partition.topic for batch in self._running.copy().values()]
        return topics[0] if len(topics) == self._slots and len(set(topics)) == 1 else None

    def _is_ending(self) -> bool:
        engine = self._engine
        return self._ending or engine.stopped or bool(self._policy.errors or engine.failure)

    def _begin_ending(self) -> None:
        self._ending = True
        self._notifier.notify()

    def _vacate(self, ticket: object) -> None:
        del self._running[ticket]
        self._notifier.notify()

    def _is_idle(self) -> bool:
        return not self._running

    def _conclude(self) -> None:
        if self._running:
            log.warning(
                "%d handlers did not end in time; their batches stay unfinished", len(self._running)
            )
        if errors := self._policy.errors:
            for error in errors[1:]:
                log.error("another handler failed too", exc_info=error)
            raise errors[0]


def _check_dead_letter_topic(engine: Engine[R], topic: str) -> None:
    store = engine.connection.store
    if not isinstance(topic, str) or not topic:
        raise ConfigError(f"dead_letter_topic must be a topic name, not {topic!r}")
    if topic in engine.config.topics:
        raise ConfigError(
            f"the dead-letter topic {topic!r} is in the subscription, so its records would fail "
            "again without end: rename it, or leave it out with exclude="
        )
    if not (store and store.accepts_outputs):
        raise ConfigError(
            "dead letters go out with commits: use a source that can write, and give it a group"
        )
    if store.is_transactional and engine.config.start.function:
        raise ConfigError(
            "dead letters cannot be written exactly once while your own store has the offsets: "
            "leave out exactly_once, or keep the offsets in the group"
        )
