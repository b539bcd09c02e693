"""Turning SIGTERM and Ctrl-C into a clean stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

# Theirs only interrupt the program, which is what a clean stop is there to replace.
_STOCK_MODULES = {"_signal", "asyncio.runners"}

# A process has one handler for each signal, however many workers share its event loop.
_stops: list[Callable[[], None]] = []
_displaced: dict[int, Any] = {}


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on the first SIGTERM or SIGINT; a second one does what it did before.

    The application's own handler is called too, and an ignored signal stays ignored. Does
    nothing off the main thread, which alone can handle signals.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _stops.append(stop)
    try:
        for number in (signal.SIGTERM, signal.SIGINT):
            if (handler := signal.getsignal(number)) not in (_handle, signal.SIG_IGN, None):
                _displaced[number] = handler
                signal.signal(number, _handle)
        yield
    finally:
        _stops.remove(stop)
        if not _stops:
            _restore()


def _handle(number: int, frame: FrameType | None) -> None:
    _restore()
    for stop in _stops:
        stop()
    handler = _displaced[number]
    if callable(handler) and getattr(handler, "func", handler).__module__ not in _STOCK_MODULES:
        handler(number, frame)


def _restore() -> None:
    for number, handler in _displaced.items():
        if signal.getsignal(number) is _handle:
            signal.signal(number, handler)
