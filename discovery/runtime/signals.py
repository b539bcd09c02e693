"""Turning SIGTERM and Ctrl-C into a clean stop, in this process and not in those that it forks."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, ClassVar

from discovery.runtime.forks import ForkGuard, end_child

_SIGNALS = (signal.SIGTERM, signal.SIGINT)

# Theirs only interrupt the program, which is what a clean stop is there to replace.
_STOCK_MODULES = {"_signal", "asyncio.runners"}

# A process has one handler for each signal, however many workers share its event loop.
_stops: list[Callable[[], None]] = []


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on the first SIGTERM or SIGINT; a second one does what it did before.

    The application's own handler is called too, and an ignored signal stays ignored. Does
    nothing off the main thread, which alone can handle signals.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    guard = ForkGuard()
    _stops.append(stop)
    try:
        for number in _SIGNALS:
            handler = signal.getsignal(number)
            if handler not in (signal.SIG_IGN, None) and not isinstance(handler, _Handler):
                signal.signal(number, _Handler(handler))
        yield
    finally:
        if not guard.forked:
            _stops.remove(stop)
            if not _stops:
                _restore()


def stop_on_every_signal(stop: Callable[[], None]) -> None:
    """From now on, SIGTERM and SIGINT call `stop` and do nothing else."""
    _stops.append(stop)
    for number in _SIGNALS:
        signal.signal(number, _Handler(signal.getsignal(number) or signal.SIG_DFL, lasting=True))


@dataclass(frozen=True)
class _Handler:
    displaced: Any
    lasting: bool = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not _stops:  # The application has kept this, and now puts it back or calls it.
            self._stand_aside(number, frame)
            return
        if not self.lasting:
            _restore()
        for stop in _stops:
            stop()
        if not self.lasting and _is_the_applications(self.displaced):
            self.displaced(number, frame)

    def _stand_aside(self, number: int, frame: FrameType | None) -> None:
        if callable(displaced := self.displaced):
            displaced(number, frame)
        elif signal.getsignal(number) is self:
            signal.signal(number, displaced)
            signal.raise_signal(number)


def _is_the_applications(handler: object) -> bool:
    module = getattr(getattr(handler, "func", handler), "__module__", None)
    return callable(handler) and module not in _STOCK_MODULES


def _restore() -> None:
    for number in _SIGNALS:
        handler: object = signal.getsignal(number)
        if isinstance(handler, _Handler):
            signal.signal(number, handler.displaced)


class _Fork(threading.local):
    """Python forgets a signal that reaches a child before it runs, so a fork blocks ours.

    Python also ignores what a signal's handler raises within a fork hook. So the hook that
    unblocks them has to be the last, and is registered anew after modules may have added theirs.
    """

    last_hook: ClassVar[object] = None
    modules_seen: ClassVar[int] = 0
    blocked: Collection[int] = ()

    def before(self) -> None:
        self.blocked = {*_SIGNALS} - signal.pthread_sigmask(signal.SIG_BLOCK, ())
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        if (modules := len(sys.modules)) != _Fork.modules_seen:
            os.register_at_fork(after_in_child=partial(self._unblock_in_child, hook := object()))
            _Fork.last_hook, _Fork.modules_seen = hook, modules

    def unblock(self) -> None:
        blocked, self.blocked = self.blocked, ()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)

    def _unblock_in_child(self, hook: object) -> None:
        if hook is _Fork.last_hook:
            try:
                self.unblock()
            except BaseException as error:  # From the handler of a signal that was waiting.
                end_child(error)


def _restore_in_child() -> None:
    _stops.clear()
    _restore()


if hasattr(os, "register_at_fork"):
    _fork = _Fork()
    os.register_at_fork(
        before=_fork.before, after_in_parent=_fork.unblock, after_in_child=_restore_in_child
    )
