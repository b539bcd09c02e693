"""Starting a shard's process, and tying its life to the launcher's. POSIX only."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress

from discovery.cli.launcher.jobs import Job
from discovery.runtime.waiting import in_background


class Process:
    """The job goes through stdin, because a command line would show its passwords to everyone."""

    def __init__(self, job: Job) -> None:
        shard = job.shard
        lifeline, self._lifeline = os.pipe()
        variables = {"SHARD_INDEX": str(shard.index), "SHARD_COUNT": str(shard.count)}
        try:
            self._popen = subprocess.Popen(
                # -P: nothing in the current folder may stand in for a module of ours.
                [sys.executable, "-P", "-m", f"{__package__}.child", str(shard), str(lifeline)],
                bufsize=0,
                stdin=subprocess.PIPE,
                env={**os.environ, **variables},
                pass_fds=[lifeline],
                start_new_session=True,  # Ctrl-C then reaches the launcher alone.
            )
        except OSError:
            os.close(self._lifeline)
            raise
        finally:
            os.close(lifeline)
        assert self._popen.stdin
        with suppress(BrokenPipeError), self._popen.stdin as stdin:
            pickle.dump(job, stdin)
        self.pid = self._popen.pid

    def poll(self) -> int | None:
        """The exit code, or minus the signal that ended it; None while it runs."""
        return self._popen.poll()

    def send_signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def close(self) -> None:
        """Kill it, if it still runs, and whatever its handler started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._popen.wait()
        os.close(self._lifeline)


def die_with_launcher(lifeline: int) -> None:
    """In the child: end its process group once the launcher's end of the pipe closes."""
    import fcntl

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":
        # The kernel does it even while a handler holds the interpreter lock.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    in_background(watch, "lifeline")
