"""The runtime folder: where it is, and which of its files belong to live workers.

A worker holds a lock on `<instance>.worker-lock`, which ends with the process in any case. So
pids play no part, and a reused one misleads nobody. The info file cannot carry the lock itself,
since each refresh replaces it.
"""

import os
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path

from platformdirs import PlatformDirs

from discovery.runtime.file_locks import holding, privately

RUN_DIR = "PARTITION_DISCOVERY_RUN_DIR"
_LOCK = ".worker-lock"  # The folder may be one in which other programs keep their .lock files.
_LOCK_TIMEOUT = 2.0


def run_dir() -> Path:
    """Raises `OSError` if there is no safe place."""
    if chosen := os.environ.get(RUN_DIR):
        return Path(os.path.expanduser(chosen)).absolute()  # noqa: PTH111 (Path's can raise)
    # Containers have no XDG_RUNTIME_DIR, and the fallback is just as private.
    warnings.filterwarnings("ignore", module=__name__)
    return Path(PlatformDirs("partition-discovery", appauthor=False).user_runtime_dir)


class InfoFile:
    """Owns one worker's file and its lock, on the monitor's thread."""

    def __init__(self, folder: Path, instance: str) -> None:
        self._lock_path = folder / f"{instance}{_LOCK}"
        self._held = ExitStack()
        self._is_held = False

    def write(self, text: str) -> None:
        """Raises `OSError`, and may be tried again after it."""
        if not (self._is_held and self._lock_path.exists()):  # A cleaner may have removed it.
            self._lock()
        draft, info = _files_of(self._lock_path)
        with open(draft, "w", encoding="utf-8", newline="\n", opener=privately) as file:
            file.write(text)
        draft.replace(info)

    def remove(self) -> None:
        self._is_held = False
        with suppress(OSError):
            self._held.close()

    def _lock(self) -> None:
        self.remove()
        folder = self._lock_path.parent
        for each in (*reversed(folder.parents), folder):
            if not each.is_dir():
                each.mkdir(mode=0o700, exist_ok=True)
        live_files(folder)  # Or a worker that keeps crashing would fill the folder.
        self._held.enter_context(holding(self._lock_path, _LOCK_TIMEOUT))
        self._held.callback(_remove_files, self._lock_path)
        self._is_held = True


def live_files(folder: Path) -> list[Path]:
    """The info files of live workers. Those of dead ones are removed."""
    try:
        locks = sorted(path for path in folder.iterdir() if path.suffix == _LOCK)
    except FileNotFoundError:
        return []
    live = []
    with ExitStack() as turn:
        if locks:
            # While one sweep holds a dead worker's lock, another would take it for alive.
            with suppress(TimeoutError):
                turn.enter_context(holding(folder / ".sweeping", _LOCK_TIMEOUT))
        for lock in locks:
            try:
                with holding(lock, timeout=0):
                    _remove_files(lock)
            except TimeoutError:
                live.append(_files_of(lock)[1])
            except PermissionError:  # Another user's, in a shared folder.
                continue
    return live


def _files_of(lock: Path) -> tuple[Path, Path]:
    return lock.with_suffix(".draft"), lock.with_suffix(".info")


def _remove_files(lock: Path) -> None:
    for path in _files_of(lock):
        path.unlink(missing_ok=True)
