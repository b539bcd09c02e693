"""Runs a worker's views from open to close. Each library loads only once it is needed."""

import atexit
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Literal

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
_EXPORT_TIMEOUT = 2.0
_DISK_TIMEOUT = 0.5


class Monitor:
    """Owns two threads: one exports the metrics, and one samples and keeps the info file.

    The application's thread only starts, stops and waits for them. Whatever takes a lock, such as
    a registry, an import or the log, is left to them, so that Ctrl-C cannot leave it taken.
    """

    def __init__(self, options: Monitoring, status: Callable[[], Status]) -> None:
        if not isinstance(options, Monitoring):
            raise ConfigError('monitoring is not valid: pass something like Monitoring(http=":0")')
        self.published = info.Published()
        self.http: Address | None = None
        """Where it serves."""
        self._options, self._status = options, status
        self._watchdog = Watchdog(options.stuck_after)
        self._started = 0.0
        self._fork_guard = ForkGuard()
        self._notifier = Notifier()
        self._closing = self._warned = False
        self._export_state: Literal["off", "starting", "on"] = "off"
        self._export_error: BaseException | None = None
        self._file: InfoFile | None = None

    def open(self) -> None:
        """Raises `ConfigError` if the port cannot be had. It does not wait for the disk."""
        self._started, self._fork_guard = time.time(), ForkGuard()
        self._closing, self._export_error = False, None
        keep_file = self._options.wants_info_file()
        exported = self._options.http is not None or self._options.registry is not None
        try:
            if exported:
                self._export_state = "starting"
                in_background(self._export, "metrics")
                self._notifier.wait_for(lambda: self._export_state != "starting")
                if self._export_error:
                    raise self._export_error
            if exported or keep_file:
                in_background(partial(self._sample, keep_file), "monitor")
                atexit.register(self.close)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._fork_guard.forked:
            return
        atexit.unregister(self.close)
        self._closing = True
        self._notifier.notify()
        self._notifier.wait_for(lambda: self._export_state == "off", _EXPORT_TIMEOUT)
        self._notifier.wait_for(lambda: not self._file, _DISK_TIMEOUT)

    def read(self) -> Reading:
        return self._watchdog.read(self._status(), time.monotonic())

    def _export(self) -> None:
        try:
            with ExitStack() as views:
                self._open_views(views)
                self._export_state = "on"
                self._notifier.notify()
                self._notifier.wait_for(lambda: self._closing)
        except BaseException as error:
            self._export_error = error
            if self._export_state == "on":  # Until then, `open` raises it.
                log.exception("the metrics could not be withdrawn")
        self.http, self._export_state = None, "off"
        self._notifier.notify()

    def _open_views(self, views: ExitStack) -> None:
        from prometheus_client import CollectorRegistry

        from discovery.monitoring.metrics import registered

        options = self._options
        registry = CollectorRegistry() if options.registry is None else options.registry
        views.enter_context(registered(registry, self.read))
        if options.http is not None:
            from discovery.monitoring.server import Server, page

            answer = partial(page, read=self.read, registry=registry, started=self._started)
            server = views.enter_context(closing(Server(Address.parse(options.http), answer)))
            self.http = server.address
            log.info("metrics are at http://%s/metrics", self.http)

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
            self._file = None
            self._notifier.notify()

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
