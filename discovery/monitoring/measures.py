"""Every number about a worker, named once for both the metrics and the info file."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from discovery.model.partition import Partition
from discovery.model.status import Status
from discovery.monitoring.health import Reading


class Measure(NamedTuple):
    name: str
    kind: Literal["gauge", "counter"]
    meaning: str
    read: Callable[[Reading], float | None]
    """Gives None when the worker has no such number."""


def lags(status: Status) -> dict[Partition, int]:
    """The lags that are known. Without the source, the ends last seen say nothing."""
    if not status.connected:
        return {}
    missing = set(status.missing)
    return {
        p.partition: lag
        for p in status.partitions
        if (lag := p.lag) is not None and p.partition.topic not in missing
    }


def _at(path: str) -> Callable[[Reading], float | None]:
    """Reads a dotted path in the status, which ends early at a None."""
    names = path.split(".")

    def read(reading: Reading) -> float | None:
        value = getattr(reading.status, names[0])
        for name in names[1:]:
            value = None if value is None else getattr(value, name)
        return len(value) if isinstance(value, tuple) else value

    return read


def _paused(reading: Reading) -> int:
    return sum(partition.paused for partition in reading.status.partitions)


def _gauge(name: str, path: str, meaning: str) -> Measure:
    return Measure(name, "gauge", meaning, _at(path))


def _counter(name: str, path: str, meaning: str) -> Measure:
    return Measure(name, "counter", meaning, _at(path))


MEASURES = (
    Measure("healthy", "gauge", "1 while /healthz passes", lambda r: not r.unhealthy),
    Measure("ready", "gauge", "1 while /readyz passes", lambda r: not r.unready),
    _gauge("connected", "connected", "0 while cut off from the source"),
    Measure(
        "stalled_seconds",
        "gauge",
        "How long records have waited with none finished",
        lambda r: r.stalled_seconds,
    ),
    _counter("records", "channel.take_successes", "Records finished"),
    _counter("bytes", "channel.finished_bytes", "Approximate size of the records finished"),
    _gauge("partitions_owned", "partitions", "Partitions being read, or paused"),
    Measure("partitions_paused", "gauge", "Partitions paused by the application", _paused),
    _gauge("partitions_waiting", "waiting", "Partitions of this shard that are not taken yet"),
    _gauge("partitions_stalled", "stalls", "Partitions that have records and make no progress"),
    _gauge("topics_missing", "missing", "Topics that are expected and not listed"),
    _gauge("topics_unreadable", "unreadable", "Topics that cannot be described or read"),
    _gauge("channel_size", "channel.size", "Records waiting for the application"),
    _gauge("channel_in_flight", "channel.in_flight", "Records taken and not finished"),
    _gauge("channel_capacity", "channel.capacity", "The most records the channel holds"),
    _gauge("channel_held_bytes", "channel.held_bytes", "Size of what the channel holds"),
    _gauge("channel_capacity_bytes", "channel.byte_capacity", "The size at which fetching waits"),
    _counter("channel_put_attempts", "channel.put_attempts", "Records offered, retries included"),
    _counter("channel_put_successes", "channel.put_successes", "Records accepted"),
    _counter("channel_take_attempts", "channel.take_attempts", "Records taken, plus empty takes"),
    _counter("channel_take_successes", "channel.take_successes", "Records taken and finished"),
    _counter("channel_rollbacks", "channel.rollbacks", "Batches given back"),
    _counter("rounds", "counters.rounds", "Discovery rounds that succeeded"),
    _counter("round_seconds", "counters.round_seconds", "Time that those rounds took"),
    _counter("round_failures", "counters.round_failures", "Discovery rounds that failed"),
    _counter("commits", "counters.commits", "Commits stored, heartbeats included"),
    _counter("commit_failures", "counters.commit_failures", "Commits failed, in whole or part"),
    _counter("data_losses", "counters.data_losses", "Times that records were gone before read"),
    _counter("fencings", "counters.fencings", "Times that another worker took over"),
    *(
        _counter(f"hints_{way}_{what}", f"hints.{way}.{what}", f"{meaning} {doing} hints")
        for way, doing in (("sent", "sending"), ("received", "receiving"))
        for what, meaning in (
            ("messages", "Messages in"),
            ("bytes", "Bytes in"),
            ("seconds", "Time spent"),
            ("failures", "Failures in"),
            ("drops", "Messages dropped in"),
        )
    ),
)
