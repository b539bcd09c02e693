"""The clusters that scenarios run on. All have Kafka's own heap and collector settings."""

from collections.abc import Iterator
from contextlib import contextmanager

from tests.brokers import ProxiedCluster, start_cluster, start_proxied_cluster
from tests.brokers.proxy import Link
from tests.brokers.settings import STOCK_JVM

_FREE_DISK_AT_ONCE = {"log.segment.delete.delay.ms": 0}


def prompt():
    """Groups form at once, for scenarios that time nothing before the first record."""
    settings = {
        "group.consumer.heartbeat.interval.ms": 500,
        "group.consumer.min.heartbeat.interval.ms": 500,
    }
    return start_cluster(settings=_FREE_DISK_AT_ONCE | settings, jvm_options=STOCK_JVM)


def stock():
    """Groups form after Kafka's own default delays."""
    settings = {"group.initial.rebalance.delay.ms": 3000}
    return start_cluster(settings=_FREE_DISK_AT_ONCE | settings, jvm_options=STOCK_JVM)


@contextmanager
def proxied(nodes: int = 1, tls: bool = False) -> Iterator[ProxiedCluster]:
    # Readers gain nothing from replicas, and a busy node must not count as lost.
    settings = {
        "default.replication.factor": 1,
        "min.insync.replicas": 1,
        "broker.session.timeout.ms": 30_000,
    }
    with start_proxied_cluster(nodes, _FREE_DISK_AT_ONCE | settings, STOCK_JVM, tls) as cluster:
        for link in cluster.links.values():
            widen(link)
        yield cluster


def widen(link: Link) -> None:
    """Let the largest answer to a fetch, 55 MiB, be in flight whole."""
    link.to_client.most_bytes_in_flight = 64 * 2**20


@contextmanager
def round_trip(cluster: ProxiedCluster, milliseconds: float) -> Iterator[None]:
    for link in cluster.links.values():
        link.slow(delay=milliseconds / 2000)
    try:
        yield
    finally:
        cluster.heal_links()
