"""Runs a worker's views from open to close. Each library loads only once it is needed."""

import atexit
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from discovery.model.address import Address
from discovery.model.errors import ConfigError
from discovery.model.status import Status
from discovery.monitoring import info
from discovery.monitoring.health import Reading, Watchdog
from discovery.monitoring.options import SWITCH, Monitoring
from discovery.runtime.forks import ForkGuard, between_forks
from discovery.runtime.waiting import Notifier, in_background

if TYPE_CHECKING:
    from discovery.monitoring.folder import InfoFile

log = logging.getLogger("discovery")

_HEAD_START = 0.25  # The first records should not have to share the processor with imports.
_INTERVAL = 1.0
_CPU_SHARE = 0.001
_DISK_PATIENCE = 0.5


class Monitor:
    def __init__(self, options: Monitoring, status: Callable[[], Status]) -> None:
        if not isinstance(options, Monitoring):
            raise ConfigError('monitoring is not valid: pass something like Monitoring(http=":0")')
        self.published = info.Published()
        self.http: Address | None = None
        """Where it serves."""
        self._options = options
        self._status = status
        self._watchdog = Watchdog(options.stuck_after)
        self._reading = threading.Lock()
        self._started = 0.0
        self._views = ExitStack()
        self._fork_guard = ForkGuard()
        self._notifier = Notifier()
        self._closing = False
        self._file: InfoFile | None = None
        self._warned = False
        self._sampling: Future[None] | None = None

    def open(self) -> None:
        """Raises `ConfigError` if the port cannot be had. The disk is left to another thread."""
        self._started, self._fork_guard = time.time(), ForkGuard()
        keep_file = self._options.wants_info_file()
        exported = self._options.http is not None or self._options.registry is not None
        if exported:
            self._export()
        if exported or keep_file:
            self._sampling = in_background(lambda: self._sample(keep_file), "monitor")
            atexit.register(self.close)

    def close(self) -> None:
        if self._fork_guard.forked:
            return
        atexit.unregister(self.close)
        self._closing = True
        self._notifier.notify()
        self._views.close()
        self.http = None
        if self._file and self._sampling:
            wait([self._sampling], _DISK_PATIENCE)

    def read(self) -> Reading:
        with self._reading:
            return self._watchdog.read(self._status(), time.monotonic())

    def _export(self) -> None:
        from prometheus_client import CollectorRegistry

        from discovery.monitoring.metrics import registered

        options = self._options
        registry = CollectorRegistry() if options.registry is None else options.registry
        with ExitStack() as views:
            views.enter_context(registered(registry, self.read))
            if options.http is not None:
                from discovery.monitoring.pages import page
                from discovery.monitoring.server import Server

                answer = partial(page, read=self.read, registry=registry, started=self._started)
                server = Server(Address.parse(options.http), answer)
                views.callback(server.close)
                self.http = server.address
                log.info("metrics are at http://%s/metrics", self.http)
            self._views = views.pop_all()

    def _sample(self, keep_file: bool) -> None:
        """Look at the worker now and then, so that a first probe already knows of a stall."""
        rest, cost = _HEAD_START, 0.0
        try:
            while not self._notifier.wait_for(lambda: self._closing, rest):
                if keep_file and not self._file:
                    self._find_file()
                began = time.thread_time()
                reading = self.read()
                rest = max(_INTERVAL, cost / _CPU_SHARE)
                if self._file and not self._closing:
                    self._write(self._file, reading, rest)
                # One costly turn, as when it meets a garbage collection, stretches only so far.
                cost = min(time.thread_time() - began, 2 * rest * _CPU_SHARE)
        except Exception:
            log.exception("monitoring has failed, and the worker goes on without an info file")
        finally:
            if self._file:
                self._file.remove()

    def _find_file(self) -> None:
        with between_forks:  # A child that is forked in mid-import could never import these.
            from discovery.monitoring.folder import InfoFile, run_dir
        try:
            self._file = InfoFile(run_dir(), self._status().instance)
        except OSError as error:
            self._warn(error)

    def _write(self, file: "InfoFile", reading: Reading, interval: float) -> None:
        own = info.describe(reading, self.http, self._started, time.time(), interval)
        try:
            file.write(info.encode([*own, *self.published]))
        except OSError as error:
            self._warn(error)

    def _warn(self, error: OSError) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "cannot write the info file, and the worker goes on without (%s): set "
                "PARTITION_DISCOVERY_RUN_DIR to a folder that it can write, or %s=0",
                *(error, SWITCH),
            )
