"""What a way of running Kafka nodes has to provide."""

from abc import ABC, abstractmethod
from pathlib import Path
from signal import Signals

from tests.brokers.settings import Placement, Ports

SHUTDOWN_SECONDS = 30


class Backend(ABC):
    """Runs each node from the file `<node>.properties` in `config_folder`."""

    def __init__(self, folder: Path, ports: Ports) -> None:
        self.folder = folder
        self.ports = ports
        self.config_folder = folder / "config"
        self.config_folder.mkdir()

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
    def log(self, node: int) -> str: ...

    @abstractmethod
    def close(self) -> None:
        """Kill every node."""
