"""The restart loop: whether a worker that failed is started again, and how soon."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from discovery.model.bounds import Start
from discovery.model.errors import ConfigError, FencedError

_FIRST_DELAY = 0.5
_LONGEST_DELAY = 30.0
_HEALTHY_AFTER = 60.0
_BOUNDED_LIMIT = 3


@dataclass(slots=True)
class Restarts:
    """Counts the restarts of one shard, on the thread that runs it."""

    limit: float
    count: int = 0
    _delay: float = 0.0

    @classmethod
    def up_to(cls, limit: int | None, *, bounded: bool) -> Self:
        """With no `limit` a service never gives up, but a bounded read must end."""
        if limit is None:
            return cls(_BOUNDED_LIMIT if bounded else math.inf)
        if type(limit) is not int or limit < 0:
            raise ConfigError(f"the most restarts must be an integer from 0, not {limit!r}")
        return cls(limit)

    def delay_after(self, exit_code: int, uptime: float) -> float | None:
        """Seconds until the next start, or None if there is to be none."""
        # A fenced worker would take its partitions back, and fence its successor in turn.
        if exit_code in (ConfigError.exit_code, FencedError.exit_code) or self.count >= self.limit:
            return None
        self.count += 1
        doubled = 0 if uptime >= _HEALTHY_AFTER else 2 * self._delay
        self._delay = min(max(doubled, _FIRST_DELAY), _LONGEST_DELAY)
        return self._delay


def keep_running(
    run_once: Callable[[], int],
    restarts: Restarts,
    stopping: threading.Event,
    on_restart: Callable[[float], object],
) -> bool:
    """Call `run_once` until it gives the exit code 0 or `stopping` is set. False if it failed last.

    `on_restart` is given the delay before each restart. A stop during that delay is no failure.
    """
    restarts = replace(restarts)
    while not stopping.is_set():
        started = time.monotonic()
        if not (code := run_once()):
            break
        delay = restarts.delay_after(code, time.monotonic() - started)
        if delay is None or stopping.is_set():
            return False
        on_restart(delay)
        stopping.wait(delay)
    return True


def check_restartable(start: Start, group: str | None) -> None:
    if start == Start.latest() and group is None:
        raise ConfigError(
            "with no group, a restarted worker would go to the latest record again and skip "
            "those in between: set group.id (-G), or start at a time"
        )
