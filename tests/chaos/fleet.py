"""The worker processes."""

import select
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from tests.chaos.plan import Plan

SHARDS = 3
_EXIT_SECONDS = 20  # A worker's close takes 10 s at most.


class Fleet:
    def __init__(self, servers: str, folder: Path, plan: Plan) -> None:
        self._servers, self._folder, self._plan = servers, folder, plan
        self._lock = threading.Lock()
        self._processes: dict[int, subprocess.Popen] = {}
        for index in range(SHARDS):
            journal_path(folder, index).touch()
            self.start(index)

    def start(self, index: int) -> None:
        journal, plan = journal_path(self._folder, index), msgspec.json.encode(self._plan)
        arguments = [self._servers, f"{index}/{SHARDS}", journal, plan]
        with self._lock, self._log(index).open("a") as log:
            self._processes[index] = subprocess.Popen(
                [sys.executable, "-m", "tests.chaos.worker", *arguments],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def kill(self, index: int) -> None:
        with self._lock:
            # One that has ended by itself stays, to be reported.
            if self._processes[index].poll() is None:
                _kill(self._processes.pop(index))

    def crashes(self) -> list[str]:
        with self._lock:
            ended = [i for i, process in self._processes.items() if process.poll() is not None]
            return [self._describe_exit(index) for index in ended]

    def stop(self) -> list[str]:
        """Send SIGTERM, and report every worker that does not then exit cleanly."""
        for process in self._processes.values():
            select.select([process.stdout], [], [], _EXIT_SECONDS)  # It may have just started.
            process.terminate()
        deadline, problems = time.monotonic() + _EXIT_SECONDS, []
        for index, process in self._processes.items():
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            if process.returncode is None:
                problems.append(f"hang: worker {index} ignored SIGTERM for {_EXIT_SECONDS} s")
            elif process.returncode:
                problems.append(self._describe_exit(index))
        return problems

    def close(self) -> None:
        for process in self._processes.values():
            _kill(process)

    def _describe_exit(self, index: int) -> str:
        last_line = self._log(index).read_text().rstrip().rpartition("\n")[2]
        return f"crash: worker {index} exited with {self._processes[index].returncode}: {last_line}"

    def _log(self, index: int) -> Path:
        return self._folder / f"worker-{index}.log"


def journal_path(folder: Path, index: int) -> Path:
    return folder / f"worker-{index}.journal"


def _kill(process: subprocess.Popen) -> None:
    with process:
        process.kill()
