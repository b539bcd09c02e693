"""What a way of running Kafka nodes has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from signal import Signals

import javaproperties

from tests.brokers.settings import Placement, Ports, Settings, node_settings

SHUTDOWN_SECONDS = 30


class Backend(ABC):
    """Runs each node from the file `<node>.properties` in `config_folder`."""

    def __init__(self, folder: Path, ports: Ports) -> None:
        self.folder = folder
        self.ports = ports
        self.config_folder = folder / "config"
        self.config_folder.mkdir()

    def configure(
        self, node: int, overrides: Settings, advertised: Mapping[str, str] | None = None
    ) -> None:
        """Write the node's file. `advertised` has the listeners that clients reach elsewhere."""
        placements = {each: self.placement(each) for each in self.ports}
        own = placements[node]
        placements[node] = replace(own, advertised={**own.advertised, **(advertised or {})})
        settings = {**node_settings(node, placements), **overrides}
        text = javaproperties.dumps({key: str(value) for key, value in settings.items()})
        (self.config_folder / f"{node}.properties").write_text(text)

    @staticmethod
    @abstractmethod
    def is_available() -> bool: ...

    @abstractmethod
    def placement(self, node: int) -> Placement: ...

    @abstractmethod
    def config_path(self, filename: str) -> str:
        """The path under which a node sees a file of `config_folder`."""

    @abstractmethod
    def launch(self, nodes: list[int]) -> None:
        """Start the nodes, with whatever data they had. They may not serve yet on return."""

    @abstractmethod
    def is_running(self, node: int) -> bool: ...

    @abstractmethod
    def send_signal(self, node: int, signal: Signals) -> None: ...

    @abstractmethod
    def halt(self, node: int, grace_seconds: int) -> None:
        """Ask the node to shut down, kill it after the grace, and return once it is gone."""

    @abstractmethod
    def process_stat(self, node: int) -> str:
        """The node's line in /proc/<pid>/stat."""

    @abstractmethod
    def segment_bytes(self, node: int, folder: str) -> int:
        """The size of the log segments in one partition's folder."""

    @abstractmethod
    def log(self, node: int) -> str: ...

    @abstractmethod
    def close(self) -> None:
        """Kill every node."""
