"""The broker settings, written once for both backends."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

KAFKA_VERSION = "4.4.0"
CLUSTER_ID = "cGFydGl0aW9uLWRpc2NvdQ"
CACHE = Path.home() / ".cache" / "partition-discovery"
# A small heap and no optimising compiler: these brokers have to start fast, several at a time.
TEST_JVM = "-Xms64m -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1"
# The heap and the collector that Kafka's own start script picks.
STOCK_JVM = "-Xms1G -Xmx1G -XX:+UseG1GC -XX:MaxGCPauseMillis=20"

PLAIN_LISTENERS = ["PLAINTEXT", "CONTROLLER", "INTERNAL"]
PROXIED_LISTENERS = [*PLAIN_LISTENERS, "PROXIED"]
SECURED_LISTENERS = [*PLAIN_LISTENERS, "SSL", "SASL_PLAINTEXT"]

Settings = Mapping[str, object]
Ports = Mapping[int, Mapping[str, int]]  # node id -> listener -> port on 127.0.0.1


@dataclass(frozen=True)
class Placement:
    """Where a backend puts one node. The addresses are `host:port`, by listener."""

    bound: Mapping[str, str]
    advertised: Mapping[str, str]
    data_folder: str


def node_settings(node: int, placements: Mapping[int, Placement]) -> Settings:
    own = placements[node]
    replicas = min(len(placements), 3)
    in_sync = replicas // 2 + 1
    settings = {
        "process.roles": "broker,controller",
        "node.id": node,
        "controller.quorum.voters": ",".join(
            f"{voter}@{placement.advertised['CONTROLLER']}"
            for voter, placement in placements.items()
        ),
        "listeners": _listeners(own.bound),
        "advertised.listeners": _listeners(own.advertised),
        **protocol_settings(proxied="PLAINTEXT"),
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "INTERNAL",
        "log.dirs": own.data_folder,
        "default.replication.factor": replicas,
        "min.insync.replicas": in_sync,
        "offsets.topic.replication.factor": replicas,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": in_sync,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        # Every partition preallocates its index files, 10 MB each by default.
        "log.index.size.max.bytes": 262144,
        "log.cleaner.dedupe.buffer.size": 4 * 2**20,
    }
    if replicas > 1:
        # A lost node gives up its partitions after 4 s, not 9 s.
        settings |= {"broker.session.timeout.ms": 4000, "broker.heartbeat.interval.ms": 500}
    return settings


def protocol_settings(proxied: str) -> Settings:
    return {
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,INTERNAL:PLAINTEXT,"
            f"PROXIED:{proxied},SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT"
        )
    }


def _listeners(addresses: Mapping[str, str]) -> str:
    return ",".join(f"{listener}://{address}" for listener, address in addresses.items())
