"""The control thread's work: every slow call, so that none holds up the reader."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from operator import itemgetter
from typing import Generic

from discovery.channel import BufferedBatch, Channel, Notice
from discovery.model.changes import Changes
from discovery.model.claim import Owner
from discovery.model.errors import CommitError, TransientError
from discovery.model.events import CommitFailed, Disconnected, Reconnected, RecordsSkipped
from discovery.model.partition import Partition, name_some
from discovery.model.record import Output, R
from discovery.model.status import Counters
from discovery.runtime.scheduler import Backoff, Scheduler
from discovery.runtime.waiting import Clock
from discovery.source import Connection
from discovery.worker.config import WorkerConfig
from discovery.worker.control.assignment import Assignment
from discovery.worker.control.committer import Committer
from discovery.worker.control.discovery_task import DiscoveryTask
from discovery.worker.control.out_of_range import OutOfRangeHandler
from discovery.worker.control.reconciler import Reconciler
from discovery.worker.control.start_offsets import StartOffsets, resolve

log = logging.getLogger("discovery")

END_OF_READ = object()
"""The message of the notice that ends a bounded read."""

_CUT_OFF_AFTER = 3.0  # Shorter failures, such as a leader moving, are everyday life.
_DISCOVERY_CPU_SHARE = 0.012  # Of 2%: the client's own threads spend some more.
_LAG_CPU_SHARE = 0.001
_LONGEST_LAG_REST = 9.0  # Only the ends show that a silent partition has records.
_ID_CHECK_INTERVAL = 1.0


class ControlLoop(Generic[R]):
    def __init__(
        self,
        plan: WorkerConfig[R],
        connection: Connection[R],
        channel: Channel[R],
        me: Owner,
        clock: Clock,
        wall_clock: Clock,
    ) -> None:
        self.counters = counters = Counters()
        self.assignment = assignment = Assignment(channel)
        self.outage: TransientError | None = None
        """Why the worker is cut off from the source, while it is."""
        self.reader_backoff = Backoff()
        self._cut_off_since = 0.0
        self._plan, self._connection, self._channel, self._clock = plan, connection, channel, clock
        self._starts = starts = StartOffsets(plan.start)
        offsets, bounded = connection.offsets, plan.end is not None
        self.scout = DiscoveryTask(connection, assignment, starts, counters, clock, bounded=bounded)
        self.committer = Committer(
            connection.store, me, assignment, channel, counters, clock, wall_clock
        )
        self.admission = Reconciler(connection, assignment, self.committer, starts, bounded=bounded)
        self._losses = OutOfRangeHandler(
            plan.on_data_loss, assignment, channel, self.scout, offsets, counters
        )
        self._commit_requests: deque[Future[None]] = deque()
        self._being_committed: list[tuple[Future[None], set[BufferedBatch[R]]]] = []
        self._reported: set[Partition] = set()  # As refused.
        self._wanted_since = 0.0
        self._read_has_ended = self._has_raised_intrusion = False

        self.schedule = schedule = Scheduler(clock)
        self.discovering = schedule.add(self._discover, _DISCOVERY_CPU_SHARE)
        self._checking = schedule.add(self._check_topic_ids)
        self._tending = schedule.add(self._tend_lanes)
        self._admitting = schedule.add(self._admit)
        self.committing = schedule.add(self._commit)
        self._measuring = schedule.add(self._measure_ends, _LAG_CPU_SHARE, _LONGEST_LAG_REST)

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
        self._checking.due = now + _ID_CHECK_INTERVAL
        self._measuring.due = now + min(0.5, self._plan.tuning.lag_interval)

    def step(self) -> None:
        self.schedule.run_due(after_each=self._report_contact)

    def look_at(self, topics: Iterable[str] | None, *, counted: bool = True) -> Changes:
        """Run a round now, over some topics or all. On the control thread only."""
        changes = self.scout.look(None if topics is None else set(topics), counted=counted)
        if changes.added:
            self._wanted_since = self._clock()
            self._admitting.request()
        return changes

    def request_check(self) -> None:
        """Have the ids of the topics with new records checked. From any thread."""
        self.schedule.request(self._checking)

    def note_stalls(self, stalls: Mapping[Partition, str]) -> None:
        """Have the claims say why these partitions make no progress. From any thread."""
        has_changed = stalls.keys() != self.committer.stalls.keys()
        self.committer.stalls = stalls
        if has_changed:
            self._renew_claims()

    def note_error(self, error: str | None) -> None:
        """Have the claims say what the worker has failed with. From any thread."""
        self.committer.error = error
        self._renew_claims()

    def send_ahead(self, output: Output) -> None:
        """Have `output` delivered and marked now, ahead of its batch. From any thread."""
        self.committer.ahead.append(output)
        self.schedule.request(self.committing)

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
        self.schedule.request(self.committing)
        return request

    def commit_for_the_last_time(self) -> None:
        refused = self._commit_now(release=True)
        while self.committer.backlog:
            refused = self._commit_now(release=True)
        if self.committer.intrusion and not self._has_raised_intrusion:
            raise self.committer.intrusion
        if error := self._commit_error(refused):
            raise error
        if refused:
            log.warning(
                "closed without releasing the claims of %s, which will time out: %s",
                *(name_some(refused), min(refused.values())),
            )

    def _renew_claims(self) -> None:
        self.committer.renew_claims_next()
        self.schedule.request(self.committing)

    def _fix_bounds(self) -> None:
        connection, mine = self._connection, self.assignment.wanted
        matching = connection.discoverer.seen_partitions()
        fixed, refused = self._starts.fix_first_start(
            matching, mine, connection.offsets, connection.store
        )
        if refused:
            why = f"{min(refused.values())}; without that, a later start is at the earliest record"
            self.assignment.report(CommitFailed(tuple(sorted(refused)), why))
        if skipped := tuple((p, range(offset)) for p, offset in sorted(fixed.items()) if offset):
            self.assignment.report(RecordsSkipped(skipped, f"starting at {self._plan.start.at}"))
        if self._plan.end:
            self.admission.ends = resolve(connection.offsets, mine, self._plan.end.at)
        self._wanted_since = self._clock()

    def _discover(self) -> float:
        self.look_at(None)
        return self._plan.discovery_interval

    def _check_topic_ids(self) -> float:
        """Records carry no topic id, so describe the topics from which any have come."""
        lanes = self._channel.begin_check()
        topics = {lane.partition.topic for lane in lanes if lane.partition.topic_id}
        changes = self.look_at(topics, counted=False) if topics else Changes()
        unsure = {*changes.missing, *(unavailable.topic for unavailable in changes.unavailable)}
        if self._channel.checks_topic_ids:
            self._channel.doubt([lane for lane in lanes if lane.partition.topic in unsure])
            lanes = {lane: p for lane, p in lanes.items() if lane.partition.topic not in unsure}
        self._channel.pass_check(lanes)  # A recreation has dropped its lanes' batches by now.
        return _ID_CHECK_INTERVAL

    def _admit(self) -> float:
        now = self._clock()
        if self.admission.admit(now):
            self.committing.request()
            if self._plan.end:
                self._tending.request()
        if not self.assignment.wanted:
            return math.inf
        # A new partition's leader is ready within moments, while a rival may take minutes.
        return min(max(0.01, (now - self._wanted_since) / 2), self._plan.tuning.commit_interval)

    def _tend_lanes(self) -> float:
        if self._channel.outbox():
            self.committing.request()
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
        while self._commit_requests:
            request = self._commit_requests.popleft()
            self._being_committed.append((request, set(self._channel.outbox())))
        refused = self._commit_now()
        if self.committer.intrusion:
            self._has_raised_intrusion = True
            raise self.committer.intrusion
        self._report_refusals(refused)
        self._answer_requests(refused)
        if self.committer.backlog:
            return 0
        if self._connection.store is None:
            return self._plan.tuning.commit_interval
        return min(self._plan.tuning.commit_interval, self.committer.next_heartbeat - self._clock())

    def _commit_now(self, *, release: bool = False) -> dict[Partition, str]:
        """Gives the partitions that were refused, but for those of a topic that is gone."""
        known = self.committer.refusals.keys()
        refused = self.committer.commit(release=release)
        if news := refused.keys() - known:
            self.look_at(partition.topic for partition in news)
        held, missing = self.assignment.held, self.assignment.missing
        return {p: why for p, why in refused.items() if p in held and p.topic not in missing}

    def _report_refusals(self, refused: dict[Partition, str]) -> None:
        unsaved = self.committer.unsaved() if refused else set()
        # For an idle partition, the event about its topic has said all there is to say.
        worrying = {p for p in refused if p in unsaved or not self.scout.why_unreadable(p.topic)}
        if news := sorted(worrying - self._reported):
            self.assignment.report(CommitFailed(tuple(news), min(refused[p] for p in news)))
        self._reported = (self._reported | worrying) & self.committer.refusals.keys()

    def _answer_requests(self, refused: dict[Partition, str]) -> None:
        waiting = []
        for request, parcels in self._being_committed:
            if not parcels.isdisjoint(self.committer.backlog):
                waiting.append((request, parcels))
            elif error := self._commit_error(refused):
                request.set_exception(error)
            else:
                request.set_result(None)
        self._being_committed = waiting

    def _commit_error(self, refused: dict[Partition, str]) -> CommitError | None:
        """An error if any progress was refused, and not only a heartbeat."""
        if not refused or not (lost := refused.keys() & self.committer.unsaved()):
            return None
        return CommitError(f"cannot commit {name_some(lost)}: {min(refused[p] for p in lost)}")

    def _measure_ends(self) -> float:
        missing = self.assignment.missing
        lanes = {
            partition: holding.lane
            for partition, holding in self.assignment.held.items()
            if partition.topic not in missing and not holding.lane.at_end
        }
        if lanes and not self.outage:
            try:
                ends = self._connection.offsets.ends({p: at.next_offset for p, at in lanes.items()})
            except TransientError as error:
                log.info("cannot look up the ends of the partitions: %s", error)
                ends = {}
            self.assignment.note_answers(lanes, ends, self._clock())
            for partition, end in ends.items():
                lanes[partition].known_end, lanes[partition].high_watermark = end
        return self._plan.tuning.lag_interval

    def _report_contact(self) -> None:
        now = self._clock()
        backoffs = [self.reader_backoff, *(chore.backoff for chore in self.schedule.chores)]
        failing = [(each.since, failure) for each in backoffs if (failure := each.failure)]
        if failing:
            since, failure = min(failing, key=itemgetter(0))
            if not self.outage and now - since >= _CUT_OFF_AFTER:
                self.outage, self._cut_off_since = failure, since
                self.assignment.report(Disconnected(str(failure)))
        elif self.outage:
            self.outage = None
            self.assignment.report(Reconnected(now - self._cut_off_since))
