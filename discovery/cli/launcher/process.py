"""Starting a shard's process, and tying its life to the launcher's. POSIX only."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress

from discovery.cli.launcher.jobs import Job
from discovery.runtime.waiting import in_background

STOPPED = 128 + signal.SIGTERM
"""The exit code of a shard that stopped cleanly when asked to."""


class Process:
    """Owns one run of a shard. One thread waits for it, and any thread may signal it.

    The job goes through stdin, because a command line would show its passwords to everyone.
    """

    def __init__(self, job: Job) -> None:
        shard = job.shard
        pipe, self._pipe = os.pipe()
        variables = {"SHARD_INDEX": str(shard.index), "SHARD_COUNT": str(shard.count)}
        try:
            self._popen = subprocess.Popen(
                # -P: nothing in the current folder may stand in for a module of ours.
                [sys.executable, "-P", "-m", f"{__package__}.child", str(shard), str(pipe)],
                bufsize=0,
                stdin=subprocess.PIPE,
                env={**os.environ, **variables},
                pass_fds=[pipe],
                start_new_session=True,  # Ctrl-C then reaches the launcher alone.
            )
        except OSError:
            os.close(self._pipe)
            raise
        finally:
            os.close(pipe)
        assert self._popen.stdin
        with suppress(BrokenPipeError), self._popen.stdin as stdin:
            pickle.dump(job, stdin)
        self.pid = self._popen.pid

    def send_signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def wait(self) -> int:
        """The exit code, or minus the signal that ended it. What its handler started is killed."""
        code = self._popen.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        os.close(self._pipe)
        return code


def die_with_launcher(pipe: int) -> None:
    """In the child: end its process group once the launcher's end of the pipe closes."""
    import fcntl

    def watch() -> None:
        os.read(pipe, 1)
        os.killpg(0, signal.SIGKILL)

    os.set_inheritable(pipe, False)
    if sys.platform == "linux":
        # The kernel does it even while a handler holds the interpreter lock.
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    in_background(watch, "launcher")
