"""Pick a backend, configure the nodes, and clean up after them."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.brokers.backend import Backend
from tests.brokers.cluster import Cluster
from tests.brokers.containers import DockerBackend
from tests.brokers.jars import JarBackend
from tests.brokers.ports import require_free, reserved_port
from tests.brokers.proxied import ProxiedCluster
from tests.brokers.secured import SecuredCluster, generate_keystore, security_settings
from tests.brokers.settings import (
    PLAIN_LISTENERS,
    PROXIED_LISTENERS,
    SECURED_LISTENERS,
    TEST_JVM,
    Settings,
)

BACKENDS: dict[str, type[Backend]] = {"docker": DockerBackend, "jars": JarBackend}


class NoBackendError(RuntimeError):
    """There is no way to run Kafka on this computer."""


@contextmanager
def start_cluster(
    nodes: int = 1,
    settings: Settings | None = None,
    port: int | None = None,
    jvm_options: str = TEST_JVM,
) -> Iterator[Cluster]:
    """Run one to three plain nodes. `settings` win over ours; `port` is the first node's."""
    with _open_backend(nodes, PLAIN_LISTENERS, port, jvm_options) as backend:
        for node in backend.ports:
            backend.configure(node, settings or {})
        cluster = Cluster(backend)
        cluster.heal()
        yield cluster


@contextmanager
def start_proxied_cluster(
    nodes: int = 1, settings: Settings | None = None, jvm_options: str = TEST_JVM, tls: bool = False
) -> Iterator[ProxiedCluster]:
    """Run one to three plain nodes, each behind a link that can be slowed or black-holed.

    With `tls`, the links carry TLS. The ways around them stay plain.
    """
    with (
        _open_backend(nodes, PROXIED_LISTENERS, jvm_options=jvm_options) as backend,
        closing(ProxiedCluster(backend, settings or {}, tls)) as cluster,
    ):
        cluster.heal()
        yield cluster


@contextmanager
def start_secured_cluster(settings: Settings | None = None) -> Iterator[SecuredCluster]:
    """Run one node with TLS, SASL and ACLs."""
    with _open_backend(1, SECURED_LISTENERS) as backend:
        generate_keystore(backend.config_folder)
        backend.configure(1, {**security_settings(backend), **(settings or {})})
        cluster = SecuredCluster(backend)
        cluster.heal()
        cluster.register_scram_user()
        yield cluster


@contextmanager
def _open_backend(
    nodes: int, listeners: list[str], port: int | None = None, jvm_options: str = TEST_JVM
) -> Iterator[Backend]:
    if nodes not in (1, 2, 3):
        raise ValueError(f"A cluster has one to three nodes, not {nodes}")
    backend_type = _choose_backend()
    with ExitStack() as stack:
        ports = {
            node: {listener: stack.enter_context(reserved_port()) for listener in listeners}
            for node in range(1, nodes + 1)
        }
        if port is not None:
            require_free(port)
            ports[1]["PLAINTEXT"] = port
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="test-kafka-"))
        yield stack.enter_context(closing(backend_type(Path(folder), ports, jvm_options)))


def _choose_backend() -> type[Backend]:
    if forced := os.environ.get("TEST_KAFKA_BACKEND"):
        if forced == "none":
            raise NoBackendError("TEST_KAFKA_BACKEND is none")
        if forced not in BACKENDS:
            raise ValueError(f"TEST_KAFKA_BACKEND is {forced!r}; use one of {list(BACKENDS)}")
        return BACKENDS[forced]
    for backend in BACKENDS.values():
        if backend.is_available():
            return backend
    raise NoBackendError("Kafka needs a running Docker engine, or Java 17+ and Maven")
