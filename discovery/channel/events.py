"""Events, kept in order with their partitions' records."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import get_ident
from typing import Any

from discovery.channel.queue import PartitionQueue
from discovery.model.events import Event
from discovery.runtime.waiting import Notifier

log = logging.getLogger("discovery")


@dataclass(eq=False)
class QueuedEvent:
    """Something to tell the application after the records of some queues, and before others."""

    message: object
    topic: str | None = None
    """Events about one topic keep their order."""
    after: Sequence[PartitionQueue[Any]] = ()
    opens: Sequence[PartitionQueue[Any]] = ()
    is_delivered: bool = False
    _deliverer: dict[int, int] = field(default_factory=dict)  # For threads that poll side by side.
    _waits_for: int = 0

    def is_early(self, *, after_finished: bool) -> bool:
        """It looks on from the queue that it last waited for, since there may be thousands."""
        count, start = len(self.after), self._waits_for
        for index in range(start, start + count):
            queue = self.after[index % count]
            if not queue.is_drained if after_finished else queue.has_records_ready:
                self._waits_for = index % count
                return True
        return False


class EventQueue:
    """Background threads post events, and the thread that takes batches delivers them."""

    def __init__(self, notifier: Notifier) -> None:
        self.queued: dict[QueuedEvent, None] = {}
        self._notifier = notifier

    def report(
        self,
        event: Event,
        topic: str | None = None,
        after: Sequence[PartitionQueue[Any]] = (),
        opens: Sequence[PartitionQueue[Any]] = (),
    ) -> QueuedEvent:
        """Log `event` now, and queue it for the application."""
        log.log(event.level, "%s", event)
        return self.post(QueuedEvent(event, topic, after, opens))

    def post(self, event: QueuedEvent) -> QueuedEvent:
        self.queued[event] = None
        self._notifier.notify()
        return event

    def deliver(self, receive: Callable[[object], bool], *, after_finished: bool) -> None:
        """Pass on each event whose earlier records are all handed out, or even finished.

        It stops once `receive` gives False. If that raises, the same event comes again next time.
        """
        held_up, thread = set[str | None](), get_ident()
        for event in self.queued.copy():
            is_behind = event.topic is not None and event.topic in held_up
            try:
                if (
                    is_behind
                    or event.is_early(after_finished=after_finished)
                    or event._deliverer.setdefault(0, thread) != thread
                ):
                    held_up.add(event.topic)
                    continue
                goes_on = receive(event.message)
                for queue in event.opens:
                    queue.is_gated = False
                    queue.channel.note_change(queue)
                event.is_delivered = True
                self.queued.pop(event, None)
            except BaseException:
                if event._deliverer.get(0) == thread:
                    event._deliverer.clear()
                raise
            if not goes_on:
                return
