"""A cluster whose clients reach each node only through a proxy."""

from contextlib import ExitStack
from typing import Any

from tests.brokers.backend import Backend
from tests.brokers.cluster import Cluster
from tests.brokers.ports import reserved_port
from tests.brokers.proxy import HOST, Link
from tests.brokers.secured import generate_keystore, keystore_settings
from tests.brokers.settings import Settings, protocol_settings


class ProxiedCluster(Cluster):
    """`servers` and `config` lead through `links`. `admin` and every method here go around them.

    Each link has two ports: a bootstrap port that never changes, and the one its node advertises.
    """

    def __init__(self, backend: Backend, settings: Settings, tls: bool = False) -> None:
        super().__init__(backend)
        self.tls_config: dict[str, Any] = {}
        """What a client needs besides `servers`, and `config` includes."""
        if tls:
            generate_keystore(backend.config_folder)
            settings = {**keystore_settings(backend), **protocol_settings("SSL"), **settings}
            certificate = str(backend.config_folder / "certificate.pem")
            self.tls_config = {"security.protocol": "SSL", "ssl.ca.location": certificate}
        self.links = {node: Link(backend.ports[node]["PROXIED"]) for node in self.nodes}
        self._settings = settings
        self._reservations = ExitStack()
        self._bootstrap_ports = [self._open_port(node) for node in self.nodes]
        self._advertised_ports: dict[int, int] = {}
        for node in self.nodes:
            self._advertise_new_port(node)

    @property
    def servers(self) -> str:
        return ",".join(f"{HOST}:{port}" for port in self._bootstrap_ports)

    @property
    def config(self) -> dict[str, Any]:
        return super().config | self.tls_config

    def advertised_address(self, node: int = 1) -> str:
        return f"{HOST}:{self._advertised_ports[node]}"

    def readdress(self, *nodes: int) -> None:
        """Restart these nodes, or all, at new addresses. Their old ones refuse connections.

        They are down together, so no client learns one's new address from another of them.
        """
        nodes = nodes or tuple(self.nodes)
        for node in nodes:
            self.kill(node)  # An orderly stop would wait for a quorum that may be gone.
            self.links[node].close_port(self._advertised_ports[node])
            self._advertise_new_port(node)
        self.heal()

    def heal_links(self) -> None:
        """`heal` is for the nodes, and leaves the links as they are."""
        for link in self.links.values():
            link.heal()

    def close(self) -> None:
        for link in self.links.values():
            link.close()
        self._reservations.close()

    def _advertise_new_port(self, node: int) -> None:
        self._advertised_ports[node] = self._open_port(node)
        self._backend.configure(node, self._settings, {"PROXIED": self.advertised_address(node)})

    def _open_port(self, node: int) -> int:
        port = self._reservations.enter_context(reserved_port())
        self.links[node].open_port(port)
        return port
