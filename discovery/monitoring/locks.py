"""A lock on a file, which ends with its process and is not passed on to a forked child."""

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


@contextmanager
def holding(path: Path, timeout: float) -> Iterator[None]:
    """Raises `TimeoutError` if another has the lock for that long. The file is removed after."""
    guard = ForkGuard()
    with _lock(path, timeout):
        try:
            yield
        finally:
            if not guard.forked:
                with suppress(OSError):
                    path.unlink()


def privately(path: str | Path, flags: int) -> int:
    """An opener that follows no link, and makes a file that only its owner can read."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)


if sys.platform == "win32":
    from filelock import FileLock

    def _lock(path: Path, timeout: float) -> FileLock:
        return FileLock(path, timeout, mode=0o600, thread_local=False)

else:
    # Not filelock: once it is loaded, `os.fork` raises whenever two threads call it at once.
    import fcntl

    _files: WeakSet[FileIO] = WeakSet()

    @contextmanager
    def _lock(path: Path, timeout: float) -> Iterator[None]:
        deadline = time.monotonic() + timeout
        while True:
            with between_forks:
                _files.add(file := FileIO(path, "a", opener=privately))
            with file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    if time.monotonic() >= deadline:
                        raise TimeoutError(f"{path} is locked") from None
                    time.sleep(_RETRY_AFTER)
                    continue
                if os.fstat(file.fileno()).st_nlink:  # Its last holder may just have removed it.
                    yield
                    return

    def _close_in_child() -> None:
        for file in _files:
            file.close()

    os.register_at_fork(after_in_child=_close_in_child)
