"""Keeps a host's shards running, until they end or it is told to stop."""

import logging
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue

from discovery import ConfigError
from discovery.cli.launcher.jobs import Job
from discovery.cli.launcher.process import Process
from discovery.supervision.restarts import Restarts

log = logging.getLogger("discovery")

STOPPED = 128 + signal.SIGTERM
"""The exit code of a shard that stopped cleanly when asked to."""
_LOOK_INTERVAL = 0.1


@dataclass
class _Slot:
    job: Job
    restarts: Restarts
    process: Process | None = None
    started: float = 0.0
    due: float | None = 0.0
    code: int = 0


class Supervisor:
    def __init__(self, jobs: Sequence[Job], restarts: Restarts, stop_timeout: float) -> None:
        self._slots = [_Slot(job, replace(restarts)) for job in jobs]
        self._stop_timeout = stop_timeout
        self._kill_at: float | None = None
        self._signals: SimpleQueue[int] = SimpleQueue()

    def run(self) -> int:
        """Supervise on the main thread, and give the highest of the shards' last exit codes."""
        for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2"):
            number = signal.Signals[name]
            if name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # As by nohup.
                signal.signal(number, lambda number, _: self._signals.put(number))
        while any(slot.process or slot.due is not None for slot in self._slots):
            for slot in self._slots:
                self._tend(slot, time.monotonic())
            try:
                self._pass_on(self._signals.get(timeout=_LOOK_INTERVAL))
            except Empty:
                continue
        codes = {slot.code for slot in self._slots}
        return max(codes - {STOPPED}, default=0) or max(codes)

    def _tend(self, slot: _Slot, now: float) -> None:
        if process := slot.process:
            if (code := process.poll()) is not None:
                process.close()
                slot.process = None
                how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
                self._note_exit(slot, code, how, now)
            elif self._kill_at is not None and now >= self._kill_at:
                process.send_signal(signal.SIGKILL)
        elif slot.due is not None and now >= slot.due:
            slot.started, slot.due = now, None
            try:
                slot.process = Process(slot.job)
            except OSError as error:  # Out of memory, processes or files: the others go on.
                self._note_exit(slot, 1, f"could not be started ({error.strerror})", now)
            else:
                log.info("shard %s runs as process %d", slot.job.shard, slot.process.pid)

    def _note_exit(self, slot: _Slot, code: int, how: str, now: float) -> None:
        what = f"shard {slot.job.shard} {how}"
        slot.code = code if code >= 0 else 1
        if code == 0:
            log.info("shard %s has reached its end", slot.job.shard)
        elif self._kill_at is not None:
            if code in (STOPPED, -signal.SIGTERM):  # The latter if it had not opened yet.
                slot.code = STOPPED
            else:
                log.error("%s", what)
        elif (delay := slot.restarts.delay_after(code, now - slot.started)) is not None:
            log.warning("%s; restarting it in %g s", what, delay)
            slot.due = now + delay
        else:
            log.error("%s and is not restarted", what)
            if code == ConfigError.exit_code:  # Half a host would look healthy from outside.
                self._stop()
            elif code == STOPPED:
                slot.code = 1

    def _pass_on(self, number: int) -> None:
        if number in (signal.SIGUSR1, signal.SIGUSR2):
            self._send(number)
        elif self._kill_at is None:
            self._stop()
        elif number == signal.SIGINT:
            self._send(signal.SIGKILL)

    def _stop(self) -> None:
        self._kill_at = time.monotonic() + self._stop_timeout
        for slot in self._slots:
            if slot.due is not None:
                slot.due, slot.code = None, slot.code or STOPPED
        self._send(signal.SIGTERM)
        log.info("stopping; Ctrl-C now kills the shards")

    def _send(self, number: int) -> None:
        for slot in self._slots:
            if slot.process:
                slot.process.send_signal(number)
