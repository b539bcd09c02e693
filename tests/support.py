"""Two ways for a test to deal with time: wait for a condition, or step a fake clock."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], timeout: float = 30) -> T:
    """Call `condition` until it is truthy and return that value, or raise TimeoutError."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() >= deadline:
            label = getattr(condition, "__qualname__", condition)
            raise TimeoutError(f"{label} still gave {value!r} after {timeout} s")
        time.sleep(0.02)
    return value


class FakeClock:
    """Stands in for `time.monotonic`, and moves only when told to."""

    def __init__(self, now: float = 0.0) -> None:
        self._now = now

    def __call__(self) -> float:
        return self._now

    def advance(self, seconds: float) -> None:
        self._now += seconds
