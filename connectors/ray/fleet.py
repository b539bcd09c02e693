"""Starting, watching, resizing and stopping the actors."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

import ray
from ray.exceptions import RayError

from connectors.ray.actor import ActorConfig, ActorStatus, ShardActor
from discovery import (
    ClosedError,
    CommitError,
    ConfigError,
    DiscoveryError,
    Notified,
    Shard,
    Source,
    Start,
    Topics,
    notify,
)
from discovery.model.address import Address
from discovery.model.tuning import require_positive
from discovery.supervision.restarts import Restarts, check_restartable

_POLL_INTERVAL = 0.2
_ANSWER_TIMEOUT = 2.0
_ACTOR_DEFAULTS = {"max_restarts": -1, "scheduling_strategy": "SPREAD"}


class RayFleet:
    """Runs `handler` on `count` shards, each in an actor, on the cluster of `ray.init`.

    Ray restarts an actor that dies, on another node if need be. An actor whose worker fails makes
    a new one after a back-off, up to `max_restarts` times, unless it was fenced.
    `actor_options` are Ray's, such as `num_gpus`. Other keywords are those of `Worker`;
    with `hints=True` each actor listens on a free port of its node's address.

    It owns the actors' handles, and any thread may call it.
    """

    def __init__(
        self,
        source: Source[Any],
        topics: Topics,
        handler: Callable[..., Any],
        count: int,
        *,
        threads: int = 1,
        max_restarts: int | None = None,
        actor_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if not callable(handler):
            raise ConfigError("the handler must be a function of one batch, or a class of them")
        require_positive("threads", threads, whole=True)
        restarts = Restarts.up_to(max_restarts, bounded=options.get("end") is not None)
        self._config = ActorConfig(source, topics, handler, threads, restarts, options)
        self._config.worker(Shard(0, count))  # Never opened: it refuses wrong options here.
        check_restartable(options.get("start", Start.earliest()), source.group)
        self._count = count
        self._actor_options = {**_ACTOR_DEFAULTS, **(actor_options or {}), "max_task_retries": -1}
        self._actors: dict[Shard, Any] = {}
        self._unanswered: dict[Shard, Any] = {}
        self._last: list[ActorStatus] = []
        self._lock = threading.RLock()

    def start(self, timeout: float = 120) -> None:
        """Return once every worker is open. If one cannot open, stop them all and raise why."""
        if not ray.is_initialized():
            raise ConfigError("connect to Ray first: call ray.init()")
        with self._lock:
            if self._actors:
                raise ClosedError("the fleet is running already: use resize(), or stop() it first")
            self._last = []
            try:
                actor = ray.remote(ShardActor).options(**self._actor_options)
                for shard in (Shard(index, self._count) for index in range(self._count)):
                    self._actors[shard] = actor.remote(self._config, shard)
                self._await_start(time.monotonic() + timeout)
            except BaseException:
                for status in self._last:
                    if status.state == "unreachable":  # No use waiting for it to stop.
                        ray.kill(self._actors.pop(status.shard), no_restart=True)
                with suppress(DiscoveryError):
                    self.stop()
                raise

    def status(self, timeout: float = _ANSWER_TIMEOUT) -> list[ActorStatus]:
        """One entry a shard, within `timeout` seconds. After `stop`, how each one ended."""
        with self._lock:
            if self._actors:
                # One call at a time for an absent actor, or they would pile up until it is back.
                calls = {s: call for s, call in self._unanswered.items() if not _is_done(call)}
                calls = {s: calls.get(s) or a.status.remote() for s, a in self._actors.items()}
                self._last = _gather(calls, timeout)
                self._unanswered = calls
            return list(self._last)

    def wait(self, timeout: float | None = None) -> bool:
        """True once every shard has ended, False on timeout. Raises a shard's final error."""
        began = time.monotonic()
        while True:
            statuses = self.status()
            _raise_failure(statuses)
            if not self._actors or all(status.has_ended for status in statuses):
                return True
            if timeout is not None and time.monotonic() - began >= timeout:
                return False
            time.sleep(_POLL_INTERVAL)

    def notify(self, *topics: str) -> Notified:
        """Have the actors look at these topics now. One that is down finds them when it is back."""
        if not self._config.options.get("hints"):
            raise ConfigError("the actors do not listen for hints: pass hints=True")
        peers = [
            str(Address(status.host, hints.port))
            for status in self.status()
            if status.state == "running" and status.host and status.worker
            if (hints := status.worker.hints) and hints.port
        ]
        return notify(topics, peers=peers) if peers else Notified((), {})

    def resize(self, count: int, timeout: float = 120) -> None:
        """Stop every actor, so that all progress is committed, then start `count` new ones."""
        Shard(0, count)
        if self._config.source.group is None:
            raise ConfigError("with no group, new actors would not know where to go on: set one")
        with self._lock:
            with suppress(DiscoveryError):  # What an old actor left uncommitted is read again.
                self.stop()
            self._count = count
            self.start(timeout)

    def stop(self, timeout: float = 25) -> None:
        """Let the actors finish their batches and commit, and after `timeout` seconds kill them.

        Raises the final error of a shard that failed. The fleet is stopped either way.
        """
        with self._lock:
            actors, self._actors, self._unanswered = self._actors, {}, {}
            if not actors:
                return
            try:
                calls = {shard: actor.stop.remote(timeout) for shard, actor in actors.items()}
                self._last = _gather(calls, timeout)
            finally:
                for actor in actors.values():
                    ray.kill(actor, no_restart=True)
            _raise_failure(self._last)
            if late := [str(status.shard) for status in self._last if not status.has_ended]:
                raise CommitError(
                    f"shard {', '.join(late)} did not stop within {timeout:g} s and was killed, "
                    "so finished records may be read again"
                )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        with suppress(*([DiscoveryError] if kind else [])):
            self.stop()

    def _await_start(self, deadline: float) -> None:
        while True:
            statuses = self.status()
            for status in statuses:
                if status.error and status.state in ("starting", "failed"):
                    raise status.error
            late = [str(s.shard) for s in statuses if s.state in ("starting", "unreachable")]
            if not late:
                return
            if time.monotonic() >= deadline:
                raise DiscoveryError(
                    f"shard {', '.join(late)} did not start in time: check that the cluster has "
                    "room for every actor (ray status)"
                )
            time.sleep(_POLL_INTERVAL)


def _is_done(call: Any) -> bool:
    return bool(ray.wait([call], timeout=0)[0])


def _gather(calls: Mapping[Shard, Any], timeout: float) -> list[ActorStatus]:
    answered = set(ray.wait(list(calls.values()), num_returns=len(calls), timeout=timeout)[0])

    def answer(shard: Shard, call: Any) -> ActorStatus:
        try:
            status: ActorStatus = ray.get(call)
        except RayError as error:
            return ActorStatus(shard, "failed", DiscoveryError(f"shard {shard} is dead: {error}"))
        return status

    return [
        answer(shard, call) if call in answered else ActorStatus(shard, "unreachable")
        for shard, call in calls.items()
    ]


def _raise_failure(statuses: list[ActorStatus]) -> None:
    for status in statuses:
        if status.state == "failed" and status.error:
            raise status.error
