"""Telling a forked child from the process that opened something."""

import os

from discovery.model.errors import ClosedError


class ForkGuard:
    """Remembers the process that opened something: its threads and sockets stay behind there."""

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


def _after_fork() -> None:
    ForkGuard._current_pid = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
