"""What successive snapshots say of a worker. Time is passed in."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from discovery.model.status import Status

LONGEST_STEP = 120.0
"""A step can run into one timeout after another while the broker is frozen."""

_BACKLOG_AGE = 0.5


@dataclass(frozen=True, slots=True)
class Reading:
    """A snapshot, with the verdicts that take more than one."""

    status: Status
    stalled_seconds: float
    """For how long records have waited while the application finished none."""
    waiting_on: Literal["kafka", "application"]
    unhealthy: str | None
    """Why a restart is called for, if it is."""

    @property
    def unready(self) -> str | None:
        # Waiting for a rival's partitions counts as ready, or a rolling rescale would never end.
        if self.unhealthy:
            return self.unhealthy
        if self.status.state != "running":
            return self.status.state
        return None if self.status.connected else "cut off from the source"


class _Progress(NamedTuple):
    """Kept while records wait for the application."""

    finished: int
    stalled_since: float
    backlog_ends_at: int
    """The count of finished records that clears the backlog."""
    backlog_since: float


class Watchdog:
    """Owns what earlier snapshots showed. Any thread may call it, as that is replaced whole."""

    def __init__(self, stuck_after: float) -> None:
        self._stuck_after = stuck_after
        self._progress: _Progress | None = None

    def read(self, status: Status, now: float) -> Reading:
        channel = status.channel
        finished, unfinished = channel.take_successes, channel.size + channel.in_flight
        if status.state != "running" or not any(p.awaits_application for p in status.partitions):
            self._progress, stalled = None, 0.0
            is_slow = bool(status.partitions) and all(p.paused for p in status.partitions)
        else:
            progress = self._progress
            if progress is None or finished >= progress.backlog_ends_at:
                progress = _Progress(finished, now, finished + max(1, unfinished), now)
            elif finished != progress.finished:
                progress = progress._replace(finished=finished, stalled_since=now)
            self._progress, stalled = progress, max(0.0, now - progress.stalled_since)
            is_slow = (
                now - progress.backlog_since >= _BACKLOG_AGE
                or 2 * unfinished >= channel.capacity
                or 2 * channel.held_bytes >= channel.byte_capacity
            )
        fault = self._fault(status, stalled)
        return Reading(status, stalled, "application" if is_slow else "kafka", fault)

    def _fault(self, status: Status, stalled: float) -> str | None:
        if status.error:
            return f"failed with {status.error}"
        if status.step_seconds >= max(self._stuck_after, LONGEST_STEP):
            return f"a background loop has hung for {status.step_seconds:.0f} s"
        if stalled >= self._stuck_after:
            return f"records wait, and the application has finished none for {stalled:.0f} s"
        for stall in status.stalls if status.state == "running" else ():
            # `stuck_after` is fitted to the handler, and may be too short for a slow link.
            least = 0 if stall.cause == "handler" else LONGEST_STEP
            if stall.restart_may_help and stall.seconds >= max(self._stuck_after, least):
                return f"no progress on {stall.partition} for {stall.seconds:.0f} s: {stall.detail}"
        return None
