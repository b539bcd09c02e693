"""Kafka nodes as the containers of docker-compose.yml."""

import shlex
import subprocess
from pathlib import Path
from signal import Signals

from pytest_docker.plugin import DockerComposeExecutor

from tests.brokers.backend import Backend
from tests.brokers.settings import CLUSTER_ID, KAFKA_VERSION, Placement, Ports

COMPOSE_FILE = Path(__file__).parents[2] / "docker-compose.yml"
CONTAINER_PORTS = {
    "PLAINTEXT": 9092,
    "CONTROLLER": 9093,
    "INTERNAL": 9094,
    "SSL": 9095,
    "SASL_PLAINTEXT": 9096,
    "PROXIED": 9097,
}
BETWEEN_NODES = {"CONTROLLER", "INTERNAL"}


class DockerBackend(Backend):
    def __init__(self, folder: Path, ports: Ports, jvm_options: str) -> None:
        super().__init__(folder, ports)
        variables = {
            "KAFKA_VERSION": KAFKA_VERSION,
            "CLUSTER_ID": CLUSTER_ID,
            "JVM_OPTIONS": jvm_options,
            "CONFIG_FOLDER": self.config_folder,
        } | {f"{name}_PORT_{node}": port for node in ports for name, port in ports[node].items()}
        env_file = folder / "compose.env"
        env_file.write_text("".join(f"{key}='{value}'\n" for key, value in variables.items()))
        self._executor = DockerComposeExecutor(
            f"docker compose --env-file {shlex.quote(str(env_file))}",
            [str(COMPOSE_FILE)],
            folder.name,
        )

    @staticmethod
    def is_available() -> bool:
        try:
            for probe in (["docker", "compose", "version"], ["docker", "info"]):
                subprocess.run(probe, capture_output=True, check=True, timeout=10)
        except (OSError, subprocess.SubprocessError):
            return False
        return True

    def placement(self, node: int) -> Placement:
        bound, advertised = {}, {}
        for name, published in self.ports[node].items():
            inside = CONTAINER_PORTS[name]
            bound[name] = f":{inside}"
            advertised[name] = (
                f"kafka-{node}:{inside}" if name in BETWEEN_NODES else f"127.0.0.1:{published}"
            )
        return Placement(bound, advertised, "/tmp/kafka-data")

    def config_path(self, filename: str) -> str:
        return f"/config/{filename}"

    def launch(self, nodes: list[int]) -> None:
        # The image runs as a user of its own. The parent folder keeps the host's users out.
        self.config_folder.chmod(0o755)
        for file in self.config_folder.iterdir():
            file.chmod(0o644)
        self._compose("up --detach --no-recreate", *nodes)

    def is_running(self, node: int) -> bool:
        return f"kafka-{node}" in self._compose("ps --services --status running").split()

    def send_signal(self, node: int, signal: Signals) -> None:
        self._compose(f"kill --signal {signal.name}", node)

    def halt(self, node: int, grace_seconds: int) -> None:
        if not grace_seconds and self.is_running(node):
            self.send_signal(node, Signals.SIGKILL)
        self._compose(f"stop --timeout {grace_seconds}", node)

    def process_stat(self, node: int) -> str:
        return self._compose(f"exec -T kafka-{node} cat /proc/1/stat")

    def segment_bytes(self, node: int, folder: str) -> int:
        script = f"stat -c %s {self.placement(node).data_folder}/{folder}/*.log"
        sizes = self._compose(f"exec -T kafka-{node} sh -c {shlex.quote(script)}")
        return sum(map(int, sizes.split()))

    def log(self, node: int) -> str:
        return self._compose("logs --no-color", node)

    def close(self) -> None:
        self._compose("down --volumes --timeout 0")

    def _compose(self, command: str, *nodes: int) -> str:
        services = (f"kafka-{node}" for node in nodes)
        return self._executor.execute(" ".join([command, *services])).decode()
