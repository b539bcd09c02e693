"""Dealing with time: wait for a condition, step a fake clock, or interrupt at a chosen point."""

import sys
import time
from collections.abc import Callable
from itertools import count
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


def can_be_interrupted(frame, event):
    """Whether Python looks for signals at this profiler event."""
    # Closing a generator expression counts as a call too, but runs no code.
    return event in ("call", "c_return") and frame.f_code.co_name != "<genexpr>"


def is_interrupted(function, nth):
    """Call it, with a Ctrl-C at the `nth` point where Python looks for signals."""
    points = count()

    def interrupt(frame, event, _argument):
        if can_be_interrupted(frame, event) and next(points) == nth:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False
