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


def is_interrupted(function, nth):
    """Call it, with a Ctrl-C before its `nth` bytecode instruction, wherever Python checks."""
    points = count()

    def trace(frame, event, _argument):
        frame.f_trace_opcodes = True
        # Closing a generator expression runs its frame, but nothing can be raised from there.
        if event == "opcode" and next(points) >= nth and frame.f_code.co_name != "<genexpr>":
            raise KeyboardInterrupt
        return trace

    try:
        sys.settrace(trace)
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False
