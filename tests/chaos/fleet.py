"""The worker processes, and their journals."""

import select
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tests.chaos.checker import Log

SHARDS = 3
_EXIT_SECONDS = 20  # A worker's close takes 10 s at most.


class Fleet:
    def __init__(self, servers: str, folder: Path, plant: str | None) -> None:
        self._servers, self._folder, self._plant = servers, folder, plant
        self._lock = threading.Lock()
        self._processes: dict[int, subprocess.Popen] = {}
        self._read_up_to = dict.fromkeys(range(SHARDS), 0)
        for index in range(SHARDS):
            self._journal(index).touch()
            self.start(index)

    def start(self, index: int) -> None:
        arguments = [self._servers, index, SHARDS, self._journal(index), self._plant or ""]
        with self._lock, self._log(index).open("a") as log:
            self._processes[index] = subprocess.Popen(
                [sys.executable, "-m", "tests.chaos.worker", *map(str, arguments)],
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

    def deliveries(self) -> Iterator[tuple[str, Log, range]]:
        """What the journals have gained since the last call."""
        for index, position in self._read_up_to.items():
            with self._journal(index).open("rb") as journal:
                journal.seek(position)
                whole_lines = b"".join(journal.read().rpartition(b"\n")[:2])
            self._read_up_to[index] += len(whole_lines)
            for line in whole_lines.decode().splitlines():
                pid, topic, *numbers = line.split()
                partition, life, start, stop = map(int, numbers)
                yield f"worker {index} (pid {pid})", Log(topic, life, partition), range(start, stop)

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

    def _journal(self, index: int) -> Path:
        return self._folder / f"worker-{index}.journal"

    def _log(self, index: int) -> Path:
        return self._folder / f"worker-{index}.log"


def _kill(process: subprocess.Popen) -> None:
    with process:
        process.kill()
