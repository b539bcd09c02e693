"""A running cluster, and the ways to disturb its nodes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from signal import SIGCONT, SIGSTOP
from typing import Any

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from tests.brokers.backend import SHUTDOWN_SECONDS, Backend
from tests.brokers.topics import ATTEMPT_TIMEOUT, TopicOperations, list_topics


class Cluster(TopicOperations):
    """Nodes are numbered from 1, as in Kafka's metadata, and keep their ports and data."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.nodes = list(backend.ports)
        self._down = set(self.nodes)
        self._frozen: set[int] = set()

    @property
    def servers(self) -> str:
        """The bootstrap addresses for the clients under test."""
        return self.direct_servers

    @property
    def direct_servers(self) -> str:
        """The bootstrap addresses that lead through no proxy."""
        return ",".join(self.address(node) for node in self.nodes)

    @property
    def config(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.servers}

    @cached_property
    def admin(self) -> AdminClient:
        config = self._client_config(self.direct_servers)
        return AdminClient(config | {"allow.auto.create.topics": False})

    def address(self, node: int = 1, listener: str = "PLAINTEXT") -> str:
        return f"127.0.0.1:{self._backend.ports[node][listener]}"

    def live_servers(self) -> list[str]:
        return [self.address(node) for node in self.nodes if node not in self._down | self._frozen]

    def stop(self, node: int = 1) -> None:
        """Shut the node down in good order, so that it hands over its partitions."""
        self.thaw(node)
        self._down.add(node)
        self._backend.halt(node, SHUTDOWN_SECONDS)

    def kill(self, node: int = 1) -> None:
        self._down.add(node)
        self._frozen.discard(node)
        self._backend.halt(node, grace_seconds=0)

    def start(self, node: int = 1) -> None:
        """Return once the node serves. That takes a quorum: without one, call `heal`."""
        self._launch([node])
        self._wait_until_serving(node)

    def restart(self, node: int = 1) -> None:
        self.stop(node)
        self.start(node)

    def freeze(self, node: int = 1) -> None:
        """Make the node a black hole: connections stay open and nothing is answered."""
        if node not in self._frozen:
            self._backend.send_signal(node, SIGSTOP)
            self._frozen.add(node)

    def thaw(self, node: int = 1) -> None:
        if node in self._frozen:
            self._backend.send_signal(node, SIGCONT)
            self._frozen.remove(node)

    @contextmanager
    def frozen(self, node: int = 1) -> Iterator[None]:
        self.freeze(node)
        try:
            yield
        finally:
            self.thaw(node)

    def heal(self) -> None:
        """Bring every node back, and wait for all replicas and the group coordinator."""
        for node in self.nodes:
            self.thaw(node)
        self._launch(self.nodes)
        for node in self.nodes:
            self._wait_until_serving(node)
        self._fetch_offsets("coordinator-probe", [TopicPartition("__consumer_offsets", 0)])
        self._on_every_node(_all_replicas_in_sync)

    def cpu_seconds(self) -> float:
        """User and system time of the running nodes, each since its last start."""
        ticks = 0
        for node in set(self.nodes) - self._down:
            user, system = self._backend.process_stat(node).rpartition(")")[2].split()[11:13]
            ticks += int(user) + int(system)
        return ticks / os.sysconf("SC_CLK_TCK")

    def log_bytes(self, topic: str, partition: int = 0, node: int = 1) -> int:
        """What the node's replica of the partition takes on disk, without its indexes."""
        return self._backend.segment_bytes(node, f"{topic}-{partition}")

    def _launch(self, nodes: list[int]) -> None:
        if stopped := [node for node in nodes if not self._backend.is_running(node)]:
            self._backend.launch(stopped)
        self._down -= set(nodes)

    def _wait_until_serving(self, node: int) -> None:
        def serves(admin: AdminClient) -> bool:
            if not self._backend.is_running(node):
                raise RuntimeError(f"Kafka node {node} exited:\n{self._backend.log(node)[-4000:]}")
            return node in admin.list_topics(timeout=ATTEMPT_TIMEOUT).brokers

        self._eventually(serves, self.address(node))


def _all_replicas_in_sync(admin: AdminClient) -> bool:
    return all(
        partition.leader >= 0 and len(partition.isrs) == len(partition.replicas)
        for topic in list_topics(admin).values()
        for partition in topic.partitions.values()
    )
