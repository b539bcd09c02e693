"""One shard inside a Ray actor."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from dataclasses import dataclass, replace
from typing import Any, Literal

import ray

from discovery import DiscoveryError, Hints, Shard, Source, Status, Topics, Worker
from discovery.model.address import Address
from discovery.runtime.waiting import in_background
from discovery.supervision.restarts import Restarts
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
class Recipe:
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
    """Reads from the moment it is made, so that a restart by Ray needs no call to follow it."""

    def __init__(self, recipe: Recipe, shard: Shard) -> None:
        os.environ.update(SHARD_INDEX=str(shard.index), SHARD_COUNT=str(shard.count))
        self._recipe = recipe
        self._status = ActorStatus(
            shard,
            "starting",
            host=ray.util.get_node_ip_address(),  # type: ignore[no-untyped-call]
            node_id=ray.get_runtime_context().get_node_id(),
            pid=os.getpid(),
        )
        self._worker = recipe.worker(shard, self._status.host)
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
        restarts = replace(self._recipe.restarts)
        while not self._stopping.is_set():
            started = time.monotonic()
            if (error := self._work_once()) is None:
                break
            delay = restarts.delay_after(error.exit_code, time.monotonic() - started)
            if delay is None or self._stopping.is_set():
                self._status = replace(self._status, state="failed", error=error)
                return
            state: State = "starting" if self._status.state == "starting" else "restarting"
            self._status = replace(self._status, state=state, error=error)
            self._stopping.wait(delay)
            self._worker = self._recipe.worker(self._status.shard, self._status.host)
        state = "completed" if self._worker.completed else "stopped"
        self._status = replace(self._status, state=state, error=None)

    def _note_open(self) -> None:
        self._status = replace(self._status, state="running", error=None)

    def _work_once(self) -> DiscoveryError | None:
        shard = self._status.shard
        try:
            serve(self._worker, self._recipe.handler, self._recipe.threads, self._note_open)
        except DiscoveryError as error:
            log.error("shard %s: %s", shard, error)
            return error
        except BaseException as error:
            log.exception("shard %s: the handler failed", shard)
            # As text, since the driver may be unable to unpickle the handler's own error.
            return DiscoveryError(f"the handler of shard {shard} failed: {error!r}")
        return None
