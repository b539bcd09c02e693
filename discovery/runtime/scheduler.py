"""Chores that share one thread, each on its own timer."""

import math
from collections.abc import Callable

import tenacity

from discovery.model.errors import TransientError
from discovery.runtime.waiting import JITTER, RETRY, Clock, Notifier, cpu_time


class Backoff:
    """Keeps track of a call that fails in a way that may pass."""

    def __init__(self) -> None:
        self.failure: TransientError | None = None
        self.since = 0.0
        self._retry_at = 0.0
        self._attempts = tenacity.RetryCallState(RETRY, None, (), {})

    def note_failure(self, failure: TransientError, began: float, now: float) -> None:
        if not self.failure:
            self.since, self._attempts.attempt_number = began, 1
        self.failure = failure
        self._retry_at = now + RETRY.wait(self._attempts)
        self._attempts.prepare_for_next_attempt()

    def note_success(self) -> None:
        self.failure = None

    def wait(self, now: float) -> float:
        """The seconds until the next try."""
        return max(0.0, self._retry_at - now) if self.failure else 0.0


class PeriodicTask:
    """`work` does the chore and returns the seconds until its next turn.

    That rest is stretched, up to `longest_rest`, to keep the chore within `cpu_share` of one core.
    """

    def __init__(self, work: Callable[[], float], cpu_share: float, longest_rest: float) -> None:
        self.due = 0.0
        # Jitter keeps a fleet that started together from asking together.
        self.pace: Callable[[float], float] = lambda rest: rest * JITTER.uniform(0.9, 1.1)
        self.backoff = Backoff()
        self._work = work
        self._cpu_share = cpu_share
        self._longest_rest = longest_rest
        self._requested = False

    def request(self) -> None:
        """Have it done at once, or after its back-off if it is failing. From any thread."""
        self._requested = True

    def wait(self, now: float) -> float:
        if self.backoff.failure:
            return self.backoff.wait(now)
        return 0 if self._requested else self.due - now

    def run(self, clock: Clock) -> None:
        self._requested = False
        began, cpu = clock(), cpu_time()
        try:
            rest = self._work()
        except TransientError as failure:
            self.backoff.note_failure(failure, began, clock())
            return
        self.backoff.note_success()
        rest = max(rest, min(self._longest_rest, (cpu_time() - cpu) / self._cpu_share))
        self.due = clock() + self.pace(rest)


class Scheduler:
    """Runs chores in the order given. One that fails backs off without holding up the others."""

    def __init__(self, clock: Clock) -> None:
        self.chores: list[PeriodicTask] = []
        self.notifier = Notifier()
        self.chore_began = math.inf
        self._clock = clock

    def add(
        self, work: Callable[[], float], cpu_share: float = math.inf, longest_rest: float = math.inf
    ) -> PeriodicTask:
        self.chores.append(PeriodicTask(work, cpu_share, longest_rest))
        return self.chores[-1]

    def request(self, chore: PeriodicTask) -> None:
        chore.request()
        self.notifier.notify()

    def run_due(self, after_each: Callable[[], None]) -> None:
        for chore in self.chores:
            if chore.wait(self._clock()) <= 0:
                self.chore_began = self._clock()
                chore.run(self._clock)
                self.chore_began = math.inf
                after_each()

    def rest(self, until: Callable[[], object]) -> None:
        """Wait for the next chore, or `until` something else comes up."""
        self.notifier.wait_for(lambda: until() or self._wait() <= 0, self._wait())

    def _wait(self) -> float:
        now = self._clock()
        return min(chore.wait(now) for chore in self.chores)
