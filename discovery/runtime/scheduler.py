"""Periodic tasks that share one thread, and the threads that make their slow calls.

A task is a coroutine with no event loop: the only thing that it can await is `CallThread.call`.
"""

import math
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, ParamSpec, Self, TypeVar

import tenacity

from discovery.model.errors import TransientError
from discovery.runtime.waiting import JITTER, RETRY, Clock, Notifier, cpu_time

P = ParamSpec("P")
T = TypeVar("T")
Steps = Coroutine["Call[Any]", None, T]


class Call(Generic[T]):
    """A slow call that a task waits for."""

    def __init__(self, thread: "CallThread", function: Callable[[], T]) -> None:
        self.cpu_seconds = 0.0
        self._thread, self._function = thread, function
        self._outcome: Future[T] = Future()

    def __await__(self) -> Generator["Call[T]", None, T]:
        yield self
        return self._outcome.result()

    def start(self, on_answer: Callable[["Call[T]"], object]) -> None:
        self._thread.queued.put(lambda: on_answer(self.run()))

    def run(self) -> Self:
        began = cpu_time()
        try:
            self._outcome.set_result(self._function())
        except BaseException as error:
            self._outcome.set_exception(error)
        self.cpu_seconds = cpu_time() - began
        return self


class CallThread:
    """Makes calls one at a time, in the order asked, on whichever thread runs `serve`."""

    def __init__(self) -> None:
        self.queued: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Call[T]:
        return Call(self, partial(function, *args, **kwargs))

    def serve(self) -> None:
        for run in iter(self.queued.get, None):
            run()

    def stop(self) -> None:
        """End `serve` after the calls asked for so far."""
        self.queued.put(None)


def run_to_end(steps: Steps[object]) -> None:
    """Run a task by itself, blocking while its calls are made."""
    answers: SimpleQueue[object] = SimpleQueue()
    with suppress(StopIteration):
        while True:
            steps.send(None).start(answers.put)
            answers.get()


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
    """`work` does the task once, and returns the seconds until its next turn.

    That rest is stretched, up to `longest_rest`, to keep the task within `cpu_share` of one core.
    """

    def __init__(
        self, work: Callable[[], Steps[float]], cpu_share: float, longest_rest: float
    ) -> None:
        self.due = 0.0
        self.began = math.inf
        """When the turn in progress began."""
        # Jitter keeps a fleet that started together from asking together.
        self.pace: Callable[[float], float] = lambda rest: rest * JITTER.uniform(0.9, 1.1)
        self.backoff = Backoff()
        self.is_requested = False
        self._work, self._cpu_share, self._longest_rest = work, cpu_share, longest_rest
        self._steps: Steps[float] | None = None
        self._cpu_seconds = 0.0

    def wait(self, now: float) -> float:
        """The seconds until its next turn may begin."""
        if self._steps:
            return math.inf
        if self.backoff.failure:
            return self.backoff.wait(now)
        return 0 if self.is_requested else self.due - now

    def advance(self, clock: Clock, answered: Call[Any] | None) -> Call[Any] | None:
        """Begin a turn or go on with it, up to its end or to the call that it gives."""
        if self._steps is None:
            self.is_requested, self.began, self._cpu_seconds = False, clock(), 0.0
            self._steps = self._work()
        self._cpu_seconds += (answered.cpu_seconds if answered else 0) - cpu_time()
        try:
            try:
                return self._steps.send(None)
            finally:
                self._cpu_seconds += cpu_time()
        except TransientError as failure:
            self.backoff.note_failure(failure, self.began, clock())
        except StopIteration as end:
            self.backoff.note_success()
            rest = max(end.value, min(self._longest_rest, self._cpu_seconds / self._cpu_share))
            self.due = clock() + self.pace(rest)
        self._steps, self.began = None, math.inf
        return None


class Scheduler:
    """Runs tasks on one thread. One that waits for a call, or fails, holds up no other.

    Tasks go on in the order in which their calls were answered.
    """

    def __init__(self, clock: Clock) -> None:
        self.tasks: list[PeriodicTask] = []
        self.notifier = Notifier()
        self._answered: deque[tuple[PeriodicTask, Call[Any]]] = deque()
        self._clock = clock

    def add(
        self,
        work: Callable[[], Steps[float]],
        cpu_share: float = math.inf,
        longest_rest: float = math.inf,
    ) -> PeriodicTask:
        self.tasks.append(PeriodicTask(work, cpu_share, longest_rest))
        return self.tasks[-1]

    def request(self, task: PeriodicTask) -> None:
        """Have it run at once, or after its back-off if it is failing. From any thread."""
        task.is_requested = True
        self.notifier.notify()

    @property
    def busy_since(self) -> float:
        return min(task.began for task in self.tasks)

    def run_due(self, after_each: Callable[[], None]) -> None:
        for _ in range(len(self._answered)):
            self._advance(*self._answered.popleft())
            after_each()
        for task in self.tasks:
            if task.wait(self._clock()) <= 0:
                self._advance(task, None)
                after_each()

    def rest(self, until: Callable[[], object]) -> None:
        """Wait until a task can go on, or `until` something else comes up."""
        self.notifier.wait_for(lambda: until() or self._answered or self._wait() <= 0, self._wait())

    def _advance(self, task: PeriodicTask, answered: Call[Any] | None) -> None:
        if call := task.advance(self._clock, answered):
            call.start(partial(self._note_answer, task))

    def _note_answer(self, task: PeriodicTask, call: Call[Any]) -> None:
        self._answered.append((task, call))
        self.notifier.notify()

    def _wait(self) -> float:
        now = self._clock()
        return min(task.wait(now) for task in self.tasks)
