"""The one check for stalls: records wait, nothing moves, and nobody asked for that."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, Generic

from discovery.channel import Channel, PartitionQueue
from discovery.model.events import PartitionsStalled
from discovery.model.partition import Partition
from discovery.model.record import R
from discovery.model.status import Stall, StallCause
from discovery.runtime.waiting import Clock
from discovery.source import Connection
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


class StallWatch(Generic[R]):
    """Has a thread of its own, since any of the others may be the one that hangs.

    It only reads their state, and never calls the source.
    """

    def __init__(
        self,
        connection: Connection[R],
        control: ControlLoop[R],
        pump: FetchLoop[R],
        channel: Channel[R],
        commit_interval: float,
        clock: Clock,
    ) -> None:
        self.stalls: tuple[Stall, ...] = ()
        self._connection, self._control, self._pump = connection, control, pump
        self._channel, self._clock = channel, clock
        self._commit_patience = max(_STALLED_AFTER, 2 * commit_interval)
        self._durations = Durations()
        self._told: dict[Hashable, float] = {}
        self._application_moves = False

    def check(self) -> None:
        now, stalls = self._clock(), []
        finished = self._channel.status().take_successes
        self._application_moves = finished > 0 and self._durations.of(finished, now) < _RECENT
        for stall, is_due in self._candidates(now):
            fact = stall.partition, stall.cause, stall.restart_may_help
            stall = replace(stall, seconds=self._durations.of(fact, now))
            if stall.cause == "fetch" and stall.seconds >= _RECENT:
                self._connection.reader.recover()
            if is_due:
                stalls.append(stall)
        self._durations.forget_the_rest()
        self.stalls = tuple(stalls)
        self._control.note_stalls({s.partition: f"{s.cause}: {s.detail}" for s in stalls})
        self._report(now)

    def _candidates(self, now: float) -> Iterator[tuple[Stall, bool]]:
        """What has not moved since the last check, and whether that has lasted too long."""
        assignment, durations = self._control.assignment, self._durations
        holdings, wanted, missing = assignment.snapshot()
        lanes, gone = [holding.lane for holding in holdings], set(missing)
        positions, earlier = self._channel.progress(lanes), assignment.draining()
        for holding, lane in zip(holdings, lanes, strict=True):
            partition, position = lane.partition, positions[lane]
            if partition.topic in gone:
                continue
            unsaved = self._connection.store is not None and position != holding.saved
            waited = durations.of((holding, holding.saved), now) if unsaved else 0
            is_waiting = not lane.paused and (lane.has_records or partition in earlier)
            still = durations.of((lane, position), now) if is_waiting else 0
            if waited >= self._commit_patience:
                yield self._of_commits(partition, now), True
            elif still:
                yield self._of_reading(earlier.get(partition, lane), now), still >= _STALLED_AFTER
        for partition in wanted:
            if partition.topic not in gone and partition not in self._control.admission.disputed:
                yield self._of_start(partition, now), durations.of(partition, now) >= _STALLED_AFTER

    def _of_reading(self, lane: PartitionQueue[R], now: float) -> Stall:
        partition = lane.partition
        if stall := self._of_application(partition, lane):
            return stall
        if why := self._control.scout.why_unreadable(partition.topic):
            return Stall(partition, "unreadable", why)
        if failure := self._control.outage:
            return Stall(partition, "disconnected", str(failure))
        if lane.is_behind_a_transaction:
            detail = f"an open transaction holds back the records from offset {lane.next_offset}"
            return Stall(partition, "transaction", f"{detail}: its producer must commit or abort")
        if self._control.assignment.is_unanswered(partition):
            why = self._connection.offsets.why_unanswered(partition)
            return Stall(partition, "unreadable", f"its offsets cannot be looked up: {why}")
        if lane.doubted or lane.stuck or lane.waiting:
            return Stall(partition, "unreadable", f"its topic is in doubt: {self._on_control(now)}")
        if now - self._pump.backlog_at < _RECENT:
            return self._of_full_channel(partition, now)
        return self._of_fetching(partition, now)

    def _of_application(self, partition: Partition, lane: PartitionQueue[Any]) -> Stall | None:
        offset, error = self._channel.progress([lane])[lane], self._control.committer.error
        if lane.retried_for and lane.taken:
            detail = f"the handler keeps failing with {lane.retried_for} on the batch at {offset}"
            return Stall(partition, "retry", detail)
        if lane.taken:
            detail = f"the application has not finished the batch at offset {offset}"
            return Stall(partition, "handler", detail, restart_may_help=True)
        if not (lane.has_batch_ready or lane.gated_at is not None):
            return None
        if error:
            return Stall(partition, "application", f"the worker has failed: {error}")
        if self._application_moves:
            return Stall(partition, "backpressure", "the application is busy with other batches")
        return Stall(partition, "application", "the application has finished no batch lately")

    def _of_full_channel(self, partition: Partition, now: float) -> Stall:
        if self._application_moves:
            return Stall(partition, "backpressure", "other partitions' records come first")
        if self._channel.outbox():
            return self._of_commits(partition, now)
        return Stall(partition, "application", "unfinished batches fill the channel")

    def _of_fetching(self, partition: Partition, now: float) -> Stall:
        pump = self._pump
        error = pump.reader.why_unassigned(partition) or self._connection.reader.last_error()
        if now - pump.step_began >= _RECENT:
            error = "a call to the source's reader does not return"
        detail = error or "the link may be slow, or the log damaged"
        # While other partitions flow, a restart would cost them more than it could gain.
        is_silent = now - pump.arrived_at >= _RECENT
        return Stall(partition, "fetch", f"its records do not arrive: {detail}", 0, is_silent)

    def _of_commits(self, partition: Partition, now: float) -> Stall:
        control = self._control
        if control.outage:
            only_commits_fail = not control.discovering.backoff.failure
            return Stall(partition, "disconnected", str(control.outage), 0, only_commits_fail)
        refusal = control.committer.refusals.get(partition)
        failure = control.committing.backoff.failure
        why = refusal or failure or (control.committer.backlog and "outputs are written slowly")
        detail = f"finished records are not committed: {why or self._on_control(now)}"
        return Stall(partition, "commit", detail)

    def _of_start(self, partition: Partition, now: float) -> Stall:
        control = self._control
        if control.outage:
            return Stall(partition, "disconnected", str(control.outage))
        why = control.scout.why_unreadable(partition.topic)
        if not why and control.assignment.is_unanswered(partition):
            why = self._connection.offsets.why_unanswered(partition)
        detail = f"its start offset is not known yet: {why or self._on_control(now)}"
        return Stall(partition, "start", detail)

    def _on_control(self, now: float) -> str:
        if self._control.committer.error:
            return f"the worker has failed: {self._control.committer.error}"
        if now - self._control.schedule.chore_began >= _RECENT:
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
            is_told = cause == "disconnected" or self._control.scout.why_unreadable(partition.topic)
            if not is_told and key not in told_before:
                self._told[key] = now
                news[cause].append(stall)
        for cause, stalls in news.items():
            partitions = tuple(stall.partition for stall in stalls)
            self._control.assignment.report(PartitionsStalled(partitions, cause, stalls[0].detail))
