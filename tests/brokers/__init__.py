"""Throwaway Apache Kafka clusters for tests, benchmarks and local work.

with start_cluster(nodes=3) as cluster:
    cluster.create_topic("orders", partitions=2)
    cluster.kill(cluster.leader("orders", 0))
"""

from tests.brokers.cluster import Cluster
from tests.brokers.launch import (
    NoBackendError,
    start_cluster,
    start_proxied_cluster,
    start_secured_cluster,
)
from tests.brokers.proxied import ProxiedCluster
from tests.brokers.secured import SecuredCluster

__all__ = [
    "Cluster",
    "NoBackendError",
    "ProxiedCluster",
    "SecuredCluster",
    "start_cluster",
    "start_proxied_cluster",
    "start_secured_cluster",
]
