"""Chores that share one thread, each on its own timer."""

import math
from collections.abc import Callable

import tenacity

from discovery.model.errors import TransientError
from discovery.waiting import JITTER, RETRY, Bell, Clock, cpu_time


class Chore:
    """`work` does the chore and returns the seconds until its next turn.

    That rest is stretched, if need be, to keep the chore within `cpu_share` of one core.
    """

    def __init__(self, work: Callable[[], float], cpu_share: float = math.inf) -> None:
        self.due = 0.0
        # Jitter keeps a fleet that started together from asking together.
        self.pace: Callable[[float], float] = lambda rest: rest * JITTER.uniform(0.9, 1.1)
        self.failure: TransientError | None = None
        self.failing_since = 0.0
        self._work = work
        self._cpu_share = cpu_share
        self._requested = False
        self._attempts = tenacity.RetryCallState(RETRY, work, (), {})

    def request(self) -> None:
        """Have it done at once, or after its back-off if it is failing. From any thread."""
        self._requested = True

    def wait(self, now: float) -> float:
        return 0 if self._requested and not self.failure else self.due - now

    def run(self, clock: Clock) -> None:
        self._requested = False
        began, cpu = clock(), cpu_time()
        try:
            rest = self._work()
        except TransientError as failure:
            if not self.failure:
                self.failing_since, self._attempts.attempt_number = began, 1
            self.failure = failure
            self.due = clock() + RETRY.wait(self._attempts)
            self._attempts.prepare_for_next_attempt()
            return
        self.failure = None
        rest = max(rest, (cpu_time() - cpu) / self._cpu_share)
        self.due = clock() + self.pace(rest)


class Schedule:
    """Runs chores in the order given. One that fails backs off without holding up the others."""

    def __init__(self, clock: Clock) -> None:
        self.chores: list[Chore] = []
        self.bell = Bell()
        self._clock = clock

    def add(self, work: Callable[[], float], cpu_share: float = math.inf) -> Chore:
        self.chores.append(Chore(work, cpu_share))
        return self.chores[-1]

    def request(self, chore: Chore) -> None:
        chore.request()
        self.bell.ring()

    def run_due(self, after_each: Callable[[], None]) -> None:
        for chore in self.chores:
            if chore.wait(self._clock()) <= 0:
                chore.run(self._clock)
                after_each()

    def rest(self, until: Callable[[], object]) -> None:
        """Wait for the next chore, or `until` something else comes up."""
        self.bell.wait_for(lambda: until() or self._wait() <= 0, self._wait())

    def _wait(self) -> float:
        now = self._clock()
        return min(chore.wait(now) for chore in self.chores)
