"""One shard inside a Ray actor."""

import logging
import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from dataclasses import dataclass, replace
from typing import Any, Literal

import ray

from discovery import DiscoveryError, Hints, Shard, Source, Status, Topics, Worker
from discovery.model.address import Address
from discovery.runtime.waiting import in_background
from discovery.supervision.restarts import Restarts, keep_running
from discovery.supervision.serving import serve

log = logging.getLogger("discovery")

State = Literal[
    "starting", "running", "restarting", "completed", "stopped", "failed", "unreachable"
]


@dataclass(frozen=True, slots=True)
class ActorStatus:
    shard: Shard
    state: State
    """`unreachable` while Ray is restarting the actor, or has no room for it."""
    error: DiscoveryError | None = None
    """Why it has failed, is restarting, or is still starting."""
    worker: Status | None = None
    host: str | None = None
    node_id: str | None = None
    pid: int | None = None

    @property
    def has_ended(self) -> bool:
        return self.state in ("completed", "stopped", "failed")


@dataclass(frozen=True, repr=False)
class ActorConfig:
    """What every actor of a fleet is made from."""

    source: Source[Any]
    topics: Topics
    handler: Callable[..., Any]
    threads: int
    restarts: Restarts
    options: Mapping[str, Any]

    def worker(self, shard: Shard, host: str | None = None) -> Worker[Any]:
        options = dict(self.options)
        if options.get("hints") is True:
            options["hints"] = Hints(listen=str(Address(host, 0))) if host else None
        return Worker(self.source, self.topics, shard, **options)


class ShardActor:
    """Reads from the moment it is made, so that a restart by Ray needs no call to follow it.

    A thread of its own runs the workers and writes the status. Ray calls `status` and `stop`.
    """

    def __init__(self, config: ActorConfig, shard: Shard) -> None:
        os.environ.update(SHARD_INDEX=str(shard.index), SHARD_COUNT=str(shard.count))
        self._config = config
        self._status = ActorStatus(
            shard,
            "starting",
            host=ray.util.get_node_ip_address(),  # type: ignore[no-untyped-call]
            node_id=ray.get_runtime_context().get_node_id(),
            pid=os.getpid(),
        )
        self._worker = config.worker(shard, self._status.host)
        self._error: DiscoveryError | None = None
        self._stopping = threading.Event()
        self._work = in_background(self._keep_working, "shard")

    def status(self) -> ActorStatus:
        return replace(self._status, worker=self._worker.status())

    def stop(self, timeout: float) -> ActorStatus:
        self._stopping.set()
        self._worker.stop()
        wait([self._work], timeout)
        return self.status()

    def _keep_working(self) -> None:
        if keep_running(self._work_once, self._config.restarts, self._stopping, self._note_restart):
            self._note("completed" if self._worker.completed else "stopped")
        else:
            self._note("failed", self._error)

    def _work_once(self) -> int:
        config, shard = self._config, self._status.shard
        if self._error:  # A worker opens only once.
            self._worker = config.worker(shard, self._status.host)
            if self._stopping.is_set():  # `stop` may have come too early to see the new one.
                return 0
        try:
            serve(self._worker, config.handler, config.threads, lambda: self._note("running"))
        except DiscoveryError as error:
            log.error("shard %s: %s", shard, error)
            self._error = error
        except BaseException as error:
            log.exception("shard %s: the handler failed", shard)
            # As text, since the driver may be unable to unpickle the handler's own error.
            self._error = DiscoveryError(f"the handler of shard {shard} failed: {error!r}")
        else:
            return 0
        return self._error.exit_code

    def _note_restart(self, _delay: float) -> None:
        self._note("starting" if self._status.state == "starting" else "restarting", self._error)

    def _note(self, state: State, error: DiscoveryError | None = None) -> None:
        self._status = replace(self._status, state=state, error=error)
