"""When commits are made, and what is said of their outcome."""

import logging
import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Generic

from discovery.channel import PendingOutputs
from discovery.model.errors import CommitError
from discovery.model.events import CommitFailed
from discovery.model.partition import Partition, name_some
from discovery.model.record import Output, R
from discovery.worker.control.claim_keeper import ClaimKeeper
from discovery.worker.control.committer import Committer
from discovery.worker.control.context import Context
from discovery.worker.control.discovery_task import DiscoveryTask
from discovery.worker.control.states import PartitionState

log = logging.getLogger("discovery")


@dataclass(eq=False)
class CommitRequest:
    """One call of `Worker.commit`. Unlike a `Future`, it has no lock for Ctrl-C to leave held."""

    is_done: bool = False
    error: CommitError | None = None
    outputs: set[PendingOutputs[Any]] = field(default_factory=set)


class CommitTask(Generic[R]):
    """Owns the requests for a commit. On the control thread, except where noted.

    A refusal may only mean that the topic is gone. A second task looks that up, so that no
    heartbeat waits for it.
    """

    def __init__(
        self, context: Context[R], claims: ClaimKeeper[R], discovery: DiscoveryTask[R]
    ) -> None:
        self.committer = Committer(context, claims)
        self._context, self._claims, self._discovery = context, claims, discovery
        self._requested: deque[CommitRequest] = deque()
        self._being_written: list[CommitRequest] = []
        self._written: list[CommitRequest] = []
        self._topics_in_doubt: set[str] = set()
        self._reported: set[Partition] = set()
        self._has_raised_intrusion = False
        self.committing = context.scheduler.add(self.commit)
        self._explaining = context.scheduler.add(self._explain_refusals)

    def request(self) -> CommitRequest:
        """Have everything finished so far committed. From any thread."""
        self._requested.append(request := CommitRequest())
        self.request_soon()
        return request

    def request_soon(self) -> None:
        """From any thread."""
        self._context.scheduler.request(self.committing)

    def send_ahead(self, output: Output) -> None:
        """Have `output` delivered and marked now, ahead of its batch. From any thread."""
        self.committer.ahead.append(output)
        self.request_soon()

    @property
    def is_heartbeat_overdue(self) -> bool:
        """From any thread."""
        is_possible = self._context.connection.store and not self.committing.backoff.failure
        return bool(is_possible) and self._context.clock() >= self._claims.next_heartbeat

    async def commit(self) -> float:
        context, committer = self._context, self.committer
        while self._requested:
            self._being_written.append(request := self._requested.popleft())
            request.outputs.update(context.channel.pending_outputs())
        self._write()
        if self._claims.intrusion:
            self._has_raised_intrusion = True
            raise self._claims.intrusion
        requests, self._being_written = self._being_written, []
        for request in requests:
            is_written = request.outputs.isdisjoint(committer.backlog)
            (self._written if is_written else self._being_written).append(request)
        self._conclude()
        interval = context.config.tuning.commit_interval
        if context.connection.store is None:
            return interval
        return (
            0 if committer.backlog else min(interval, self._claims.next_heartbeat - context.clock())
        )

    async def commit_for_the_last_time(self) -> None:
        self._write(closing=True)
        while self.committer.backlog:
            self._write(closing=True)
        if self._claims.intrusion and not self._has_raised_intrusion:
            raise self._claims.intrusion
        await self._look_up_topics_in_doubt()
        if error := self._commit_error():
            raise error
        if refused := self._refused():
            log.warning(
                "closed without releasing the claims of %s, which will time out: %s",
                *(name_some(refused), min(refused.values())),
            )

    def _write(self, *, closing: bool = False) -> None:
        known = self.committer.refusals.keys()
        self.committer.commit(closing=closing)
        self._topics_in_doubt.update(p.topic for p in self.committer.refusals.keys() - known)

    async def _explain_refusals(self) -> float:
        await self._look_up_topics_in_doubt()
        self._conclude()
        return math.inf

    async def _look_up_topics_in_doubt(self) -> None:
        if topics := self._topics_in_doubt.copy():
            await self._discovery.look(topics)
            self._topics_in_doubt -= topics

    def _conclude(self) -> None:
        if self._topics_in_doubt:
            self._context.scheduler.request(self._explaining)
        else:
            self._report_refusals()
            requests, self._written = self._written, []
            for request in requests:
                request.error = self._commit_error()
                request.is_done = True
        self._context.channel.for_application.notify()

    def _refused(self) -> dict[Partition, str]:
        """The refusals, but for those of a topic that is gone."""
        assignment, refusals = self._context.assignment, self.committer.refusals.items()
        return {
            p: w for p, w in refusals if assignment.claimed(p) and p.topic not in assignment.missing
        }

    def _report_refusals(self) -> None:
        refused = self._refused()
        unsaved = self.committer.unsaved() if refused else set()
        # For an idle partition, the event about its topic has said all there is to say.
        worrying = {
            p for p in refused if p in unsaved or not self._discovery.why_unreadable(p.topic)
        }
        if news := sorted(worrying - self._reported):
            event = CommitFailed(tuple(news), min(refused[p] for p in news))
            self._context.channel.events.report(event)
        self._reported = (self._reported | worrying) & self.committer.refusals.keys()

    def _commit_error(self) -> CommitError | None:
        """An error if any progress was not stored, and not only a heartbeat."""
        revoked = self._context.assignment.in_state(PartitionState.REVOKED)
        causes = self._refused() | {owned.partition: "this worker has lost it" for owned in revoked}
        if not causes or not (failed := causes.keys() & self.committer.unsaved()):
            return None
        return CommitError(f"cannot commit {name_some(failed)}: {min(causes[p] for p in failed)}")
