"""The control thread's work: every slow call, so that none holds up the reader."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Generic

from discovery.channel import Channel, Notice
from discovery.model.claim import Owner
from discovery.model.errors import CommitError, TransientError
from discovery.model.events import CommitFailed, Disconnected, Reconnected, RecordsSkipped
from discovery.model.partition import Partition, name_some
from discovery.model.record import R
from discovery.model.status import Counters
from discovery.source import Connection
from discovery.waiting import Clock
from discovery.worker.admission import Admission
from discovery.worker.assignment import Assignment
from discovery.worker.committer import Committer
from discovery.worker.losses import Losses
from discovery.worker.plan import Plan
from discovery.worker.schedule import Schedule
from discovery.worker.scout import Scout
from discovery.worker.starts import Starts, resolve

log = logging.getLogger("discovery")

END_OF_READ = object()
"""The message of the notice that ends a bounded read."""

_CUT_OFF_AFTER = 3.0  # Shorter failures, such as a leader moving, are everyday life.
_DISCOVERY_CPU_SHARE = 0.012  # Of 2%: the client's own threads spend some more.
_LAG_CPU_SHARE = 0.001


class Control(Generic[R]):
    def __init__(
        self,
        plan: Plan[R],
        connection: Connection[R],
        channel: Channel[R],
        me: Owner,
        clock: Clock,
        wall_clock: Clock,
    ) -> None:
        self.counters = counters = Counters()
        self.assignment = assignment = Assignment(channel)
        self.cut_off_since: float | None = None
        self.step_began = math.inf
        self._plan, self._connection, self._channel, self._clock = plan, connection, channel, clock
        self._starts = starts = Starts(plan.start)
        offsets, bounded = connection.offsets, plan.end is not None
        self.scout = Scout(
            connection.discoverer, assignment, starts, counters, clock, bounded=bounded
        )
        self.committer = Committer(
            connection.store, me, assignment, channel, counters, clock, wall_clock
        )
        self._admission = Admission(assignment, self.committer, starts, offsets)
        self._losses = Losses(plan.on_data_loss, assignment, channel, self.scout, offsets, counters)
        self._commit_requests: deque[Future[None]] = deque()
        self._refused: set[Partition] = set()
        self._wanted_since = 0.0
        self._read_has_ended = False

        self.schedule = schedule = Schedule(clock)
        self.discovering = schedule.add(self._discover, _DISCOVERY_CPU_SHARE)
        self._tending = schedule.add(self._tend_lanes)
        self._admitting = schedule.add(self._admit)
        self._committing = schedule.add(self._commit)
        self._measuring = schedule.add(self._measure_ends, _LAG_CPU_SHARE)

    def open(self, patiently: Callable[[Callable[[], object]], object]) -> None:
        """Connect, fix the start positions and stake the claims. `patiently` retries a step."""
        connection = self._connection
        connection.discoverer.open()
        if connection.store:
            patiently(connection.store.open)
        elif self._plan.start.function is None:
            log.warning("no group is set, so nothing is committed and a restart begins anew")
        patiently(self.scout.look)
        patiently(self._fix_bounds)
        patiently(self._admit)
        patiently(self._commit)
        now = self._clock()
        self.discovering.due = now + self._plan.discovery_interval
        self._measuring.due = now + min(0.5, self._plan.tuning.lag_interval)

    def step(self) -> None:
        self.step_began = self._clock()
        self.schedule.run_due(after_each=self._report_contact)
        self.step_began = math.inf

    def look_at(self, topics: Iterable[str] | None) -> None:
        """Run a round now, over some topics or all. On the control thread only."""
        if self.scout.look(None if topics is None else set(topics)).added:
            self._wanted_since = self._clock()
            self._admitting.request()

    def call_attention(self) -> None:
        """Have the lanes looked at. From any thread."""
        self.schedule.request(self._tending)

    def reopen_read(self) -> None:
        """Take back the end of a bounded read. From any thread."""
        self._read_has_ended = False
        self.call_attention()

    def request_commit(self) -> Future[None]:
        """Have everything finished so far committed. From any thread."""
        self._commit_requests.append(request := Future[None]())
        self.schedule.request(self._committing)
        return request

    def commit_for_the_last_time(self) -> None:
        if refused := self._commit_now(release=True):
            raise _commit_error(refused)

    def _fix_bounds(self) -> None:
        connection, mine = self._connection, self.assignment.wanted
        matching = connection.discoverer.seen_partitions()
        fixed = self._starts.fix_first_start(matching, mine, connection.offsets, connection.store)
        if skipped := tuple((p, range(offset)) for p, offset in sorted(fixed.items()) if offset):
            self.assignment.report(RecordsSkipped(skipped, f"starting at {self._plan.start.at}"))
        if self._plan.end:
            self._admission.ends = resolve(connection.offsets, mine, self._plan.end.at)
        self._wanted_since = self._clock()

    def _discover(self) -> float:
        self.look_at(None)
        return self._plan.discovery_interval

    def _admit(self) -> float:
        now = self._clock()
        if self._admission.admit(now):
            self._committing.request()
            if self._plan.end:
                self._tending.request()
        if not self.assignment.wanted:
            return math.inf
        # A new partition's leader is ready within moments, while a rival may take minutes.
        return min(max(0.01, (now - self._wanted_since) / 2), self._plan.tuning.commit_interval)

    def _tend_lanes(self) -> float:
        if self._channel.outbox():
            self._committing.request()
        self.scout.report_unreadable()
        undecided = self._losses.examine(self._clock())
        if self.assignment.wanted:
            self._admitting.request()
        if self._plan.end and not self._read_has_ended:
            self._end_read_if_fetched()
        return 0.3 if undecided or (self._plan.end and not self._read_has_ended) else math.inf

    def _end_read_if_fetched(self) -> None:
        lanes = [holding.lane for holding in self.assignment.held.values()]
        if self.assignment.wanted or not all(lane.at_end and not lane.stuck for lane in lanes):
            return
        # The reader may have run into a recreated topic, which only a fresh look can tell.
        if not self.scout.look({lane.partition.topic for lane in lanes}).missing:
            self._read_has_ended = True
            self._channel.post(Notice(END_OF_READ, after=lanes))

    def _commit(self) -> float:
        requests = list(self._commit_requests)
        refused = self._commit_now()
        if news := {p: why for p, why in refused.items() if p not in self._refused}:
            self.assignment.report(CommitFailed(tuple(sorted(news)), min(news.values())))
        self._refused = set(refused)
        for request in requests:
            self._commit_requests.popleft()
            if refused:
                request.set_exception(_commit_error(refused))
            else:
                request.set_result(None)
        if self._connection.store is None:
            return self._plan.tuning.commit_interval
        return min(self._plan.tuning.commit_interval, self.committer.next_heartbeat - self._clock())

    def _commit_now(self, *, release: bool = False) -> dict[Partition, str]:
        """Gives the partitions whose progress was refused. A topic that is gone has none."""
        refused = self.committer.commit(release=release)
        if refused and (news := refused.keys() & self.committer.unsaved() - self._refused):
            self.look_at(partition.topic for partition in news)
        return {p: refused[p] for p in refused.keys() & self.committer.unsaved()} if refused else {}

    def _measure_ends(self) -> float:
        held = self.assignment.held
        present = [p for p in held if p.topic not in self.assignment.missing]
        if present and not self._plan.end and self.cut_off_since is None:
            try:
                ends = self._connection.offsets.latest(present)
            except TransientError:
                ends = {}
            self.assignment.note_answers(present, ends, self._clock())
            for partition, end in ends.items():
                held[partition].lane.known_end = end
        return self._plan.tuning.lag_interval

    def _report_contact(self) -> None:
        now = self._clock()
        failing = [chore for chore in self.schedule.chores if chore.failure]
        if self.cut_off_since is None and failing:
            longest = min(failing, key=lambda chore: chore.failing_since)
            if now - longest.failing_since >= _CUT_OFF_AFTER:
                self.cut_off_since = longest.failing_since
                self.assignment.report(Disconnected(str(longest.failure)))
        elif self.cut_off_since is not None and not failing:
            self.assignment.report(Reconnected(now - self.cut_off_since))
            self.cut_off_since = None


def _commit_error(refused: dict[Partition, str]) -> CommitError:
    return CommitError(f"cannot commit {name_some(refused)}: {min(refused.values())}")
