"""The one check for stalls: records wait, nothing moves, and nobody asked for that."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Generic

from discovery.channel import PartitionQueue
from discovery.model.events import PartitionsStalled
from discovery.model.partition import Partition
from discovery.model.record import R
from discovery.model.status import Stall, StallCause
from discovery.worker.control.assignment import OwnedPartition
from discovery.worker.control.loop import ControlLoop
from discovery.worker.fetch.loop import FetchLoop

CHECK_INTERVAL = 2.0
# Ends are looked up at most 10 s apart, so a stall is told within 30 s of its first record.
_STALLED_AFTER = 15.0
_RECENT = 10.0
_REPEAT_AFTER = 300.0
_OF_ALL_PARTITIONS: frozenset[StallCause] = frozenset({"application", "backpressure"})


class Durations:
    """For how long each fact has held, given all the facts that hold at each check."""

    def __init__(self) -> None:
        self._since: dict[Hashable, float] = {}
        self._still: dict[Hashable, float] = {}

    def of(self, fact: Hashable, now: float) -> float:
        since = self._still[fact] = self._since.get(fact, now)
        return now - since

    def forget_the_rest(self) -> None:
        self._since, self._still = self._still, {}


class StallWatchdog(Generic[R]):
    """Owns the list of stalls. It has a thread of its own, as any other may be the one that hangs.

    It only reads their state, and makes no call to the source that can block.
    """

    def __init__(self, control: ControlLoop[R], fetch: FetchLoop[R]) -> None:
        self.stalls: tuple[Stall, ...] = ()
        self._control, self._fetch, context = control, fetch, control.context
        self._connection, self._channel = context.connection, context.channel
        self._commit_patience = max(_STALLED_AFTER, 2 * context.config.tuning.commit_interval)
        self._durations = Durations()
        self._told: dict[Hashable, float] = {}
        self._application_moves = False

    def check(self) -> None:
        now, stalls, claims = self._control.context.clock(), [], self._control.claims
        finished = int(self._channel.counters.acknowledged)
        self._application_moves = finished > 0 and self._durations.of(finished, now) < _RECENT
        for stall, is_due in self._candidates(now):
            fact = stall.partition, stall.cause, stall.restart_may_help
            stall = replace(stall, seconds=self._durations.of(fact, now))
            if stall.cause == "fetch" and stall.seconds >= _RECENT:
                self._connection.reader.recover()
            if is_due:
                stalls.append(stall)
        self._durations.forget_the_rest()
        self.stalls, before = tuple(stalls), claims.stalls
        claims.stalls = {stall.partition: f"{stall.cause}: {stall.detail}" for stall in stalls}
        if claims.stalls.keys() != before.keys():
            self._control.commits.request_soon()
        self._report(now)

    def _candidates(self, now: float) -> Iterator[tuple[Stall, bool]]:
        """What has not moved since the last check, and whether that has lasted too long."""
        assignment, durations = self._control.context.assignment, self._durations
        claimed, unclaimed = assignment.snapshot()
        earlier = {queue.partition: queue for queue in reversed(assignment.draining())}
        for owned in claimed:
            partition, queue = owned.partition, owned.queue
            if partition.topic in assignment.missing:
                continue
            position = queue.position
            unsaved = self._connection.store is not None and position != owned.saved
            waited = durations.of((owned, owned.saved), now) if unsaved else 0
            is_waiting = not queue.is_paused and (_has_records(queue) or partition in earlier)
            is_waiting |= queue.is_discarded  # Another worker waits for its release.
            still = durations.of((queue, position), now) if is_waiting else 0
            if waited >= self._commit_patience:
                yield self._of_commits(partition, now), True
            elif still:
                stall = self._of_reading(owned, earlier.get(partition, queue), now)
                yield stall, still >= _STALLED_AFTER
        for owned in unclaimed:
            if owned.partition.topic not in assignment.missing and not owned.rival:
                yield self._of_start(owned, now), durations.of(owned, now) >= _STALLED_AFTER

    def _of_reading(self, owned: OwnedPartition[R], queue: PartitionQueue[R], now: float) -> Stall:
        partition, offset, log_end = owned.partition, queue.buffer.end, queue.log_end
        if stall := self._of_application(queue):
            return stall
        if why := self._control.discovery.why_unreadable(partition.topic):
            return Stall(partition, "unreadable", why)
        if failure := self._control.outage:
            return Stall(partition, "disconnected", str(failure))
        if log_end and log_end.readable <= offset < log_end.written:
            detail = f"an open transaction holds back the records from offset {offset}"
            return Stall(partition, "transaction", f"{detail}: its producer must commit or abort")
        if owned.unanswered:
            why = self._connection.offsets.why_unanswered(partition)
            return Stall(partition, "unreadable", f"its offsets cannot be looked up: {why}")
        if queue.is_out_of_range or queue.awaits_approval:
            return Stall(partition, "unreadable", f"its topic is in doubt: {self._on_control(now)}")
        if not queue.is_open:
            return self._of_commits(partition, now)
        if now - self._fetch.backlog_at < _RECENT:
            return self._of_full_channel(partition, now)
        return self._of_fetching(partition, now)

    def _of_application(self, queue: PartitionQueue[R]) -> Stall | None:
        partition, offset, in_hand = queue.partition, queue.position, queue.has_batch_in_hand
        if in_hand and queue.retried_for:
            detail = f"the handler keeps failing with {queue.retried_for} on the batch at {offset}"
            return Stall(partition, "retry", detail)
        if in_hand:
            detail = f"the application has not finished the batch at offset {offset}"
            return Stall(partition, "handler", detail, restart_may_help=True)
        if not queue.has_records_ready and not queue.is_gated:
            return None
        if error := self._control.claims.error:
            return Stall(partition, "application", f"the worker has failed: {error}")
        if self._application_moves:
            return Stall(partition, "backpressure", "the application is busy with other batches")
        return Stall(partition, "application", "the application has finished no batch lately")

    def _of_full_channel(self, partition: Partition, now: float) -> Stall:
        if self._application_moves:
            return Stall(partition, "backpressure", "other partitions' records come first")
        if self._channel.pending_outputs():
            return self._of_commits(partition, now)
        return Stall(partition, "application", "unfinished batches fill the channel")

    def _of_fetching(self, partition: Partition, now: float) -> Stall:
        fetch = self._fetch
        error = fetch.reader.why_unassigned(partition) or self._connection.reader.last_error()
        if now - fetch.step_began >= _RECENT:
            error = "a call to the source's reader does not return"
        detail = error or "the link may be slow, or the log damaged"
        # While other partitions flow, a restart would cost them more than it could gain.
        is_silent = now - fetch.arrived_at >= _RECENT
        return Stall(partition, "fetch", f"its records do not arrive: {detail}", 0, is_silent)

    def _of_commits(self, partition: Partition, now: float) -> Stall:
        control = self._control
        if control.outage:
            only_commits_fail = not control.discovery.discovering.backoff.failure
            return Stall(partition, "disconnected", str(control.outage), 0, only_commits_fail)
        refusal = control.commits.committer.refusals.get(partition)
        failure = control.commits.committing.backoff.failure
        why = (
            refusal
            or failure
            or (control.commits.committer.backlog and "outputs are written slowly")
        )
        detail = f"finished records are not committed: {why or self._on_control(now)}"
        return Stall(partition, "commit", detail)

    def _of_start(self, owned: OwnedPartition[R], now: float) -> Stall:
        control, partition = self._control, owned.partition
        if control.outage:
            return Stall(partition, "disconnected", str(control.outage))
        why = control.discovery.why_unreadable(partition.topic)
        if not why and owned.unanswered:
            why = self._connection.offsets.why_unanswered(partition)
        detail = f"its start offset is not known yet: {why or self._on_control(now)}"
        return Stall(partition, "start", detail)

    def _on_control(self, now: float) -> str:
        if self._control.claims.error:
            return f"the worker has failed: {self._control.claims.error}"
        if now - self._control.context.scheduler.busy_since >= _RECENT:
            return "a call to the source, or to your Start.offsets function, does not return"
        return "the source gives no clear answer"

    def _report(self, now: float) -> None:
        """Tell of each stall once in a while, unless another event has."""
        told_before = {key: at for key, at in self._told.items() if now - at < _REPEAT_AFTER}
        self._told = told_before.copy()
        news = defaultdict[StallCause, list[Stall]](list)
        for stall in self.stalls:
            partition, cause = stall.partition, stall.cause
            key = cause if cause in _OF_ALL_PARTITIONS else (cause, partition)
            is_told = cause == "disconnected" or self._control.discovery.why_unreadable(
                partition.topic
            )
            if not is_told and key not in told_before:
                self._told[key] = now
                news[cause].append(stall)
        for cause, stalls in news.items():
            partitions = tuple(stall.partition for stall in stalls)
            self._channel.events.report(PartitionsStalled(partitions, cause, stalls[0].detail))


def _has_records(queue: PartitionQueue[R]) -> bool:
    """Whether any is known to wait, in the channel or at the source."""
    is_behind = queue.buffer.end < (queue.reported_end or 0)
    return is_behind or queue.awaits_approval or bool(queue.unreadable) or not queue.is_drained
