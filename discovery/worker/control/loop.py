"""The control thread's tasks, put together."""

import logging
import math
from collections.abc import Callable
from operator import itemgetter
from typing import Generic

from discovery.hints.options import Hints
from discovery.model.claim import Owner
from discovery.model.errors import SourceError, TransientError
from discovery.model.events import Disconnected, Reconnected
from discovery.model.record import R
from discovery.runtime.scheduler import Backoff, Steps
from discovery.worker.control.acquirer import Acquirer
from discovery.worker.control.bounded_read import BoundedRead
from discovery.worker.control.claim_keeper import ClaimKeeper
from discovery.worker.control.commit_task import CommitTask
from discovery.worker.control.context import Context
from discovery.worker.control.discovery_task import DiscoveryTask
from discovery.worker.control.out_of_range import OutOfRangeHandler
from discovery.worker.control.reconciler import Reconciler
from discovery.worker.control.start_offsets import StartOffsets
from discovery.worker.control.states import ACTIVE
from discovery.worker.control.topic_ids import CHECK_INTERVAL, TopicIdCheck

log = logging.getLogger("discovery")

_DISCONNECTED_AFTER = 3.0  # Shorter failures, such as a leader moving, are everyday life.
_LAG_CPU_SHARE = 0.001
_LONGEST_LAG_REST = 9.0  # Only the ends show that a silent partition has records.
_LONGEST_LOOKUP = 15.0  # Without the ends, not even a stall would be noticed.
_UNDECIDED_POLL = 0.3


class ControlLoop(Generic[R]):
    """Owns the tasks, and the verdict that the source is out of reach.

    The control thread runs it. It calls the store itself, and leaves every other call to the
    lookup thread, so that a heartbeat waits for none of them.
    """

    def __init__(
        self, context: Context[R], me: Owner, hints: Hints | None, reading: Backoff
    ) -> None:
        self.context, scheduler = context, context.scheduler
        self.outage: TransientError | None = None
        """Why the worker is cut off from the source, while it is."""
        self._reading = reading  # The fetch thread's, since its failures count too.
        self._disconnected_since = 0.0
        self.claims, self._starts = ClaimKeeper(context, me), StartOffsets(context)
        acquirer = Acquirer(context, self.claims, self._starts)
        self.reconciler = Reconciler(context, acquirer, self._request_commit)
        self.discovery = discovery = DiscoveryTask(context, self.reconciler, self._starts)
        self.commits = CommitTask(context, self.claims, discovery)
        self._topic_ids = TopicIdCheck(context, discovery)
        self._out_of_range = OutOfRangeHandler(context, discovery)
        self._bounded_read = BoundedRead(context, discovery) if context.config.end else None
        self._checking = scheduler.add(self._check_topic_ids)
        self._examining = scheduler.add(self._examine_queues)
        self._measuring = scheduler.add(self._measure_lag, _LAG_CPU_SHARE, _LONGEST_LAG_REST)
        self.hints = None
        if hints is not None:
            from discovery.worker.control.hint_exchange import HintExchange

            self.hints = HintExchange(hints, context, self.claims, self.reconciler, discovery)

    def open(self, run: Callable[[Callable[[], Steps[object]]], object]) -> None:
        """Connect, fix the start offsets and write the first claims. `run` completes a step."""
        context, config = self.context, self.context.config
        if self.hints:
            self.hints.open()
        run(self._connect)
        run(self.discovery.look)
        run(lambda: self._starts.fix_bounds(self.reconciler.known_partitions()))
        run(self.reconciler.acquire)
        run(self.commits.commit)
        now = context.clock()
        self.discovery.discovering.due = now + config.discovery_interval
        self._checking.due = now + CHECK_INTERVAL
        self._measuring.due = now + min(0.5, config.tuning.lag_interval)

    def step(self) -> None:
        self.context.scheduler.run_due(after_each=self._report_contact)

    def request_check(self) -> None:
        """Have the ids of the topics with new records checked. From any thread."""
        self.context.scheduler.request(self._checking)

    def request_examination(self) -> None:
        """Have the queues looked at. From any thread."""
        self.context.scheduler.request(self._examining)

    def _request_commit(self) -> None:
        self.commits.request_soon()

    async def _connect(self) -> None:
        context = self.context
        try:
            await context.lookups.call(context.connection.discoverer.open)
        except TransientError as error:  # Most often a wrong setting, so it is not tried again.
            raise SourceError(f"cannot open the worker: {error}") from None
        if store := context.connection.store:
            store.open()
        elif context.config.start.function is None:
            log.warning("no group is set, so nothing is committed and a restart begins anew")

    async def _check_topic_ids(self) -> float:
        rest = await self._topic_ids.check()
        if self._bounded_read:
            self.request_examination()
        return rest

    async def _examine_queues(self) -> float:
        if self.context.channel.pending_outputs():
            self._request_commit()
        self.discovery.report_unreadable()
        is_undecided = await self._out_of_range.examine()
        if self._bounded_read:
            await self._bounded_read.end_if_fetched()
        return _UNDECIDED_POLL if is_undecided or self._bounded_read else math.inf

    async def _measure_lag(self) -> float:
        context, assignment = self.context, self.context.assignment
        measured = {
            owned.partition: owned
            for owned in assignment.in_state(*ACTIVE)
            if not (owned.partition.topic in assignment.missing or owned.queue.is_fetched_to_end)
        }
        if measured and not self.outage:
            positions = {partition: owned.queue.buffer.end for partition, owned in measured.items()}
            try:
                ends = await context.lookups.call(context.connection.offsets.ends, positions)
            except TransientError as error:
                log.info("cannot look up the ends of the partitions: %s", error)
                ends = {}
            for partition, owned in measured.items():
                owned.note_lookup(partition in ends, context.clock())
                owned.queue.log_end = ends.get(partition, owned.queue.log_end)
        return context.config.tuning.lag_interval

    def _report_contact(self) -> None:
        context, now = self.context, self.context.clock()
        backoffs = [self._reading, *(task.backoff for task in context.scheduler.tasks)]
        failing = [(each.since, failure) for each in backoffs if (failure := each.failure)]
        if now - self._measuring.began >= _LONGEST_LOOKUP:
            failing.append((self._measuring.began, TransientError("a lookup does not return")))
        if failing:
            since, failure = min(failing, key=itemgetter(0))
            if not self.outage and now - since >= _DISCONNECTED_AFTER:
                self.outage, self._disconnected_since = failure, since
                context.channel.events.report(Disconnected(str(failure)))
        elif self.outage:
            self.outage = None
            context.channel.events.report(Reconnected(now - self._disconnected_since))
