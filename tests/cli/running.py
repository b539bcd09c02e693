"""Running the command, or an example, in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import wait_until

COMMAND = (sys.executable, "-m", "discovery")
EXAMPLES = Path(__file__).parents[2] / "examples"
TIMEOUT = 60

# A shell's background job ignores Ctrl-C, and the processes that it starts would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass
class Running:
    """Output goes to files, so it can be read at any time and never blocks the process."""

    process: subprocess.Popen
    folder: Path

    @property
    def code(self) -> int | None:
        return self.process.poll()

    @property
    def stdout(self) -> str:
        return (self.folder / "stdout").read_bytes().decode(errors="replace")

    @property
    def stderr(self) -> str:
        return (self.folder / "stderr").read_bytes().decode(errors="replace")

    def lines(self) -> list[str]:
        """The complete lines of stdout so far."""
        return self.stdout.split("\n")[:-1]

    def json_lines(self) -> list:
        return [json.loads(line) for line in self.lines()]

    def wait_until(self, condition, timeout: float = TIMEOUT):
        """Wait for `condition()`, but fail at once if the process ends without meeting it."""

        def met():
            ended = self.code is not None
            value = condition()
            assert value or not ended, f"exited with {self.code}:\n{self.stderr}"
            return value

        return wait_until(met, timeout)

    def wait(self) -> int:
        return self.process.wait(TIMEOUT)

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Send a signal, and give the exit code."""
        self.process.send_signal(number)
        return self.wait()


@dataclass(frozen=True)
class Finished:
    code: int
    raw: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        return self.raw.decode()

    def json_lines(self) -> list:
        return [json.loads(line) for line in self.raw.splitlines()]

    def error(self, code: int = 2) -> str:
        """The one line on stderr of a call that must have failed with `code`."""
        assert (self.code, self.raw, self.stderr.count("\n")) == (code, b"", 1), self
        assert self.stderr.startswith("error: ")
        return self.stderr


def run(
    *arguments: object, program: Sequence = COMMAND, env: Mapping | None = None, **options
) -> Finished:
    """Run to the end. `env` adds to the environment; `options` are those of `subprocess.run`."""
    done = subprocess.run(
        [*program, *map(str, arguments)],
        capture_output=True,
        timeout=TIMEOUT,
        env={**os.environ, **(env or {})},
        **options,
    )
    return Finished(done.returncode, done.stdout, done.stderr.decode())


@contextmanager
def started(
    *arguments: object, program: Sequence = COMMAND, env: Mapping | None = None, **options
) -> Iterator[Running]:
    """Run in the background, until the block ends at the latest."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
            process = subprocess.Popen(
                [*program, *map(str, arguments)],
                env={**os.environ, **(env or {})},
                **{"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr, **options},
            )
        with process:
            try:
                yield Running(process, folder)
            finally:
                process.kill()


def example(name: str) -> tuple:
    """The `program` that runs examples/NAME.py."""
    return sys.executable, EXAMPLES / f"{name}.py"
