"""Kafka nodes as local JVMs, from Apache's jars on Maven Central."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from signal import SIGSTOP, Signals

from filelock import FileLock

from tests.brokers.backend import Backend
from tests.brokers.settings import CACHE, CLUSTER_ID, KAFKA_VERSION, Placement, Ports

JARS = CACHE / f"kafka-{KAFKA_VERSION}"
COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
# The read ends when this process does, however it dies, and the shell then kills its own process
# group, which the JVMs have joined. HUP is what an orphaned group with a frozen member is sent.
WATCHDOG = "trap '' HUP; read _; rm -rf \"$0\"; kill -s KILL 0"


class JarBackend(Backend):
    def __init__(self, folder: Path, ports: Ports, jvm_options: str) -> None:
        super().__init__(folder, ports)
        self._java = ["java", *jvm_options.split(), "-cp", f"{fetch_jars()}/*"]
        self._jvms: dict[int, subprocess.Popen] = {}
        self._watchdog = subprocess.Popen(
            ["sh", "-c", WATCHDOG, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    @staticmethod
    def is_available() -> bool:
        return bool(shutil.which("java") and (JARS.exists() or shutil.which("mvn")))

    def placement(self, node: int) -> Placement:
        addresses = {name: f"127.0.0.1:{port}" for name, port in self.ports[node].items()}
        return Placement(addresses, addresses, str(self.folder / f"data-{node}"))

    def config_path(self, filename: str) -> str:
        return str(self.config_folder / filename)

    def launch(self, nodes: list[int]) -> None:
        formatters = {
            node: self._spawn(node, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c")
            for node in nodes
            if node not in self._jvms
        }
        for node, formatter in formatters.items():
            if formatter.wait():
                raise RuntimeError(f"Kafka node {node} could not be formatted:\n{self.log(node)}")
        for node in nodes:
            self._jvms[node] = self._spawn(node, "kafka.Kafka")

    def is_running(self, node: int) -> bool:
        return node in self._jvms and self._jvms[node].poll() is None

    def send_signal(self, node: int, signal: Signals) -> None:
        jvm = self._jvms[node]
        jvm.send_signal(signal)
        if signal == SIGSTOP and jvm.returncode is None:
            os.waitpid(jvm.pid, os.WUNTRACED)  # On a busy machine it answers a little longer.

    def halt(self, node: int, grace_seconds: int) -> None:
        jvm = self._jvms[node]
        if grace_seconds:
            jvm.terminate()
            with suppress(subprocess.TimeoutExpired):
                jvm.wait(grace_seconds)
        jvm.kill()
        jvm.wait()

    def process_stat(self, node: int) -> str:
        return Path(f"/proc/{self._jvms[node].pid}/stat").read_text()

    def segment_bytes(self, node: int, folder: str) -> int:
        segments = Path(self.placement(node).data_folder, folder).glob("*.log")
        return sum(segment.stat().st_size for segment in segments)

    def log(self, node: int) -> str:
        return (self.folder / f"{node}.log").read_text()

    def close(self) -> None:
        for node in self._jvms:
            self.halt(node, grace_seconds=0)
        # A line, because a forked child that still holds the pipe would delay an end of file.
        self._watchdog.communicate(b"\n")

    def _spawn(self, node: int, *arguments: str) -> subprocess.Popen:
        with (self.folder / f"{node}.log").open("a") as log:
            return subprocess.Popen(
                [*self._java, *arguments, self.config_path(f"{node}.properties")],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._watchdog.pid,
            )


def fetch_jars() -> Path:
    """Download the jars once. The folder appears whole or not at all."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "jars.lock"):
        if not JARS.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                shutil.copy(Path(__file__).with_name("pom.xml"), scratch)
                maven = ["mvn", "-B", "-q", f"-Dkafka.version={KAFKA_VERSION}", COPY_DEPENDENCIES]
                subprocess.run(maven, cwd=scratch, check=True)
                Path(scratch, "target", "dependency").rename(JARS)
    return JARS
