"""Telling a forked child from the process that opened something."""

import os
import sys
import threading
import traceback
from contextlib import suppress
from typing import NoReturn

from discovery.model.errors import ClosedError

between_forks = threading.RLock()
"""A fork waits while another thread holds this."""


class ForkGuard:
    """Remembers the process that opened something: its threads and sockets stay behind there.

    As a context manager around the application's code, it ends a child that leaves that code,
    which would otherwise go on with its parent's work.
    """

    _current_pid = os.getpid()

    def __init__(self) -> None:
        self._pid = ForkGuard._current_pid

    @property
    def forked(self) -> bool:
        return self._pid != ForkGuard._current_pid

    def check(self) -> None:
        if self._pid != ForkGuard._current_pid:
            raise ClosedError(
                f"this belongs to process {self._pid}, from before a fork: "
                "make and open a new one in the child"
            )

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.forked:
            end_child(error or ClosedError("a forked child returned to its parent's worker: exit"))


def end_child(error: BaseException) -> NoReturn:
    """Exit as Python would on `error`, but without running the parent's clean-up."""
    code: object = 1
    try:
        if not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif not isinstance(code := 0 if error.code is None else error.code, int):
            print(code, file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):  # Absent, broken or closed.
                stream.flush()
    finally:
        os._exit(code if isinstance(code, int) else 1)


def _after_fork() -> None:
    ForkGuard._current_pid = os.getpid()
    between_forks.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=between_forks.acquire,
        after_in_parent=between_forks.release,
        after_in_child=_after_fork,
    )
