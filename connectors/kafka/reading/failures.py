"""Partitions whose fetch has failed: when to try each again, and when to report it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from connectors.kafka.reading.splitting import Key

_REPORT_AFTER = 3.0  # A broker that is starting or stopping may answer oddly for a moment.
_LEAST_REST, _LONGEST_REST = 0.2, 30.0


@dataclass(slots=True)
class _Failure:
    since: float
    retry_at: float = math.inf


class Failures:
    def __init__(self) -> None:
        self._failures: dict[Key, _Failure] = {}

    def __bool__(self) -> bool:
        return bool(self._failures)

    def note(self, key: Key, now: float) -> bool:
        """Rest the partition, and say whether it has failed for long enough to be reported."""
        failure = self._failures.setdefault(key, _Failure(now))
        failure.retry_at = now + min(max(_LEAST_REST, (now - failure.since) / 2), _LONGEST_REST)
        return now - failure.since >= _REPORT_AFTER

    def forget(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._failures.pop(key, None)

    def due(self, now: float) -> list[Key]:
        """Those whose rest has ended since the last call."""
        due = [key for key, failure in self._failures.items() if failure.retry_at <= now]
        for key in due:
            self._failures[key].retry_at = math.inf
        return due
