"""A lock on a file, which ends with its process and is not passed on to a forked child.

The filelock package will not do: it raises `RuntimeError` when another thread forks meanwhile.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from weakref import WeakSet

from discovery.runtime.forks import ForkGuard, between_forks

_RETRY_AFTER = 0.02
_files: WeakSet[FileIO] = WeakSet()


@contextmanager
def holding(path: Path, timeout: float, *, shared: bool = False) -> Iterator[None]:
    """Raises `TimeoutError` if another thread or process has the lock for that long.

    The file is private and is removed afterwards, unless it is `shared` with other users or hosts.
    """
    guard, deadline = ForkGuard(), time.monotonic() + timeout
    while True:
        with between_forks:
            _files.add(file := FileIO(path, "a", opener=None if shared else privately))
        with file:
            if not _try_lock(file):
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"{path} is locked")
                time.sleep(_RETRY_AFTER)
            elif os.fstat(file.fileno()).st_nlink:  # Its last holder may just have removed it.
                try:
                    yield
                    return
                finally:
                    if not (shared or guard.forked):
                        if sys.platform == "win32":  # It cannot remove a file that is open.
                            file.close()
                        with suppress(OSError):
                            path.unlink()


def privately(path: str | Path, flags: int) -> int:
    """An opener that follows no link, and makes a file that only its owner can read."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)


def _try_lock(file: FileIO) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _close_in_child() -> None:
    for file in _files:
        file.close()


if sys.platform != "win32":
    import fcntl

    os.register_at_fork(after_in_child=_close_in_child)
