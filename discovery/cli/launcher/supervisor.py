"""Keeps a host's shards running, until they end or it is told to stop."""

import logging
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from discovery import ConfigError
from discovery.cli.launcher.jobs import Job
from discovery.cli.launcher.process import STOPPED, Process
from discovery.runtime.waiting import in_background
from discovery.supervision.restarts import Restarts, keep_running

log = logging.getLogger("discovery")

_POLL_INTERVAL = 0.1


class Supervisor:
    """Owns the shards' processes. A thread runs each one, and the main thread signals them."""

    def __init__(self, restarts: Restarts, stop_timeout: float) -> None:
        self._restarts, self._stop_timeout = restarts, stop_timeout
        self._running: set[Process] = set()
        self._signals: SimpleQueue[int] = SimpleQueue()
        self._stopping = threading.Event()
        self._kill_at = float("inf")

    def run(self, jobs: Sequence[Job]) -> int:
        """Supervise on the main thread, and give the highest of the shards' last exit codes."""
        for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2"):
            number = signal.Signals[name]
            if name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # As by nohup.
                signal.signal(number, lambda number, _: self._signals.put(number))
        shards = [in_background(partial(self._supervise, job), "shard") for job in jobs]
        # `result` raises whatever has broken a shard's thread, which must not go unnoticed.
        while len(codes := [shard.result() for shard in shards if shard.done()]) < len(shards):
            with suppress(Empty):
                self._pass_on(self._signals.get(timeout=_POLL_INTERVAL))
            if time.monotonic() >= self._kill_at:
                self._send(signal.SIGKILL)
        return max(set(codes) - {STOPPED}, default=0) or max(codes)

    def _supervise(self, job: Job) -> int:
        code, how = STOPPED, ""

        def run_once() -> int:
            nonlocal code, how
            try:
                code = self._run_process(job)
                how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            except OSError as error:  # Out of memory, processes or files: the others go on.
                code, how = 1, f"could not be started ({error.strerror})"
            return code

        def on_restart(delay: float) -> None:
            log.warning("shard %s %s; restarting it in %g s", job.shard, how, delay)

        if keep_running(run_once, self._restarts, self._stopping, on_restart):
            if code == 0:
                log.info("shard %s has reached its end", job.shard)
        elif not self._stopping.is_set():
            log.error("shard %s %s and is not restarted", job.shard, how)
            if code == ConfigError.exit_code:  # Half a host would look healthy from outside.
                self._signals.put(signal.SIGTERM)
            return 1 if code < 0 or code == STOPPED else code
        elif code in (STOPPED, -signal.SIGTERM):  # The latter if it had not opened yet.
            return STOPPED
        else:
            log.error("shard %s %s", job.shard, how)
        return 1 if code < 0 else code

    def _run_process(self, job: Job) -> int:
        self._running.add(process := Process(job))
        log.info("shard %s runs as process %d", job.shard, process.pid)
        if self._stopping.is_set():  # The stop came while it was being started.
            process.send_signal(signal.SIGTERM)
        code = process.wait()
        self._running.remove(process)
        return code

    def _pass_on(self, number: int) -> None:
        if number in (signal.SIGUSR1, signal.SIGUSR2):
            self._send(number)
        elif not self._stopping.is_set():
            self._kill_at = time.monotonic() + self._stop_timeout
            self._stopping.set()
            self._send(signal.SIGTERM)
            log.info("stopping; Ctrl-C now kills the shards")
        elif number == signal.SIGINT:
            self._kill_at = 0

    def _send(self, number: int) -> None:
        for process in self._running.copy():
            process.send_signal(number)
