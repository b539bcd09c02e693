"""A worker's sizes and timings."""

import math
from dataclasses import dataclass, fields

from discovery.model.errors import ConfigError

DELETION_GRACE = 15.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Tuning:
    """Settings that few applications need to change. Times are in seconds."""

    batch_size: int = 1000
    """The most records in a batch."""
    batch_seconds: float = 0.1
    """A slow handler gets batches that take about this long, so that others need not wait."""
    channel_records: int = 50_000
    """The most records fetched and not yet finished."""
    channel_bytes: int = 32 * 2**20
    """Fetching waits while unfinished records weigh this much."""
    commit_interval: float = 1.0
    heartbeat_interval: float = 5.0
    """How often a worker shows that it is alive. Three missed heartbeats end its claims."""
    deletion_grace: float = DELETION_GRACE
    """How long a topic must be absent to count as deleted, since metadata spreads slowly."""
    lag_interval: float = 5.0
    """How often the ends of the partitions are looked up."""
    open_timeout: float = 30.0
    stop_grace: float = 10.0
    """How long a stopping `run` waits for handlers on other threads or tasks."""

    def __post_init__(self) -> None:
        for field in fields(self):
            require_positive(field.name, getattr(self, field.name), whole=field.type is int)


def require_positive(name: str, value: object, *, whole: bool = False) -> None:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ConfigError(f"{name} must be a number above 0, not {value!r}")
    if whole and not isinstance(value, int):
        raise ConfigError(f"{name} must be an integer, not {value!r}")
