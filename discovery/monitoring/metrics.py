"""The Prometheus view. It is computed when scraped, so records pay nothing for it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from discovery.model.errors import ConfigError
from discovery.model.partition import Partition
from discovery.monitoring.health import Reading
from discovery.monitoring.measures import MEASURES, lags
from discovery.runtime.forks import ForkGuard

PREFIX = "partition_discovery_"
_LABELS = ("group", "shard", "worker")


class _Workers(Collector):
    """All the workers of one registry, since a scrape may name each metric only once."""

    def __init__(self) -> None:
        self.readers: dict[Callable[[], Reading], ForkGuard] = {}

    def describe(self) -> Iterator[Metric]:
        return families([])

    def collect(self) -> Iterator[Metric]:
        readings = [read() for read, guard in self.readers.copy().items() if not guard.forked]
        return (family for family in families(readings) if family.samples)


_collectors: WeakKeyDictionary[CollectorRegistry, _Workers] = WeakKeyDictionary()
_lock = threading.Lock()  # Only the monitors' own threads take it.


@contextmanager
def registered(registry: CollectorRegistry, read: Callable[[], Reading]) -> Iterator[None]:
    with _lock:
        workers = _collectors.setdefault(registry, _Workers())
        if not workers.readers:
            try:
                registry.register(workers)
            except ValueError as error:
                raise ConfigError(
                    f"rename your metrics that begin with {PREFIX}: {error}"
                ) from None
        workers.readers[read] = ForkGuard()
    try:
        yield
    finally:
        with _lock:
            del workers.readers[read]
            if not workers.readers:
                registry.unregister(workers)


def families(readings: list[Reading]) -> Iterator[Metric]:
    workers = [
        ((r.status.group or "", str(r.status.shard), r.status.instance), r) for r in readings
    ]
    for measure in MEASURES:
        kind = CounterMetricFamily if measure.kind == "counter" else GaugeMetricFamily
        family = kind(PREFIX + measure.name, measure.meaning, labels=_LABELS)
        for labels, reading in workers:
            if (value := measure.read(reading)) is not None:
                family.add_metric(labels, float(value))
        yield family

    lag = GaugeMetricFamily(
        PREFIX + "lag",
        "Offsets from the first unfinished record to the end of the partition",
        labels=(*_LABELS, "topic", "partition"),
    )
    stalls = GaugeMetricFamily(
        PREFIX + "stall_seconds",
        "How long a partition with records has made no progress for this cause",
        labels=(*_LABELS, "topic", "partition", "cause"),
    )
    for labels, reading in workers:
        for partition, offsets in lags(reading.status).items():
            lag.add_metric((*labels, *_labels_of(partition)), offsets)
        for stall in reading.status.stalls:
            stalls.add_metric((*labels, *_labels_of(stall.partition), stall.cause), stall.seconds)
    yield from (lag, stalls)


def _labels_of(partition: Partition) -> tuple[str, str]:
    # A file's name can hold surrogates, which would fail the whole scrape.
    return partition.topic.encode(errors="backslashreplace").decode(), str(partition.id)
