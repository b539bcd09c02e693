"""Who is measured, and how one is started and listened to."""

import json
import subprocess
import sys
import threading
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import wait_until

ROOT = Path(__file__).parent.parent
PEERS_PYTHON = ROOT / ".venv/peers/bin/python"


@dataclass(frozen=True)
class Contender:
    label: str
    reader: str
    options: dict = field(default_factory=dict)

    def start(self, servers: str, pattern: str, **job) -> "Running":
        python = PEERS_PYTHON if self.reader.startswith("others.") else sys.executable
        job = {"servers": servers, "pattern": pattern, "group": uuid.uuid4().hex} | job
        settings = self.options.get("settings", {}) | job.get("settings", {})
        job |= self.options | {"settings": settings}
        return Running([python, "-m", "benchmarks.readers", self.reader, json.dumps(job)])

    def within(self, seconds: float) -> "Contender":
        """The same reader, which stops after so long if it has not read the whole backlog."""
        return Contender(self.label, self.reader, self.options | {"seconds": seconds})


def default_and_tuned(label: str, reader: str) -> tuple[Contender, Contender]:
    return Contender(label, reader), Contender(f"{label}, tuned", reader, {"tuned": True})


def tuned_for_link(fetch_mib: int) -> Contender:
    """A Consumer that takes so much in each fetch, from one partition if need be."""
    settings = {
        "fetch.max.bytes": fetch_mib * 2**20,
        "max.partition.fetch.bytes": fetch_mib * 2**20,
        "queued.max.messages.kbytes": 3 * fetch_mib * 2**10,
        "queued.min.messages": 10_000_000,
        "fetch.queue.backoff.ms": 1,
    }
    return Contender(
        f"Consumer with {fetch_mib} MiB fetches", "confluent.bare", {"settings": settings}
    )


OURS = Contender("partition-discovery", "ours.loop")
DEFAULT = Contender("default Consumer", "confluent.bare")
BARE = Contender("bare loop", "confluent.bare", {"settings": {"fetch.queue.backoff.ms": 1}})
BARE_LEAN = Contender(
    "bare loop, short queue",
    "confluent.bare",
    {
        "settings": {
            "fetch.queue.backoff.ms": 1,
            "queued.min.messages": 20_000,
            "queued.max.messages.kbytes": 8192,
            "fetch.max.bytes": 2**21,
        }
    },
)
CHECKED = Contender("short queue, with our checks", "confluent.checked", BARE_LEAN.options)
LISTING = Contender("bare loop that lists each second", "confluent.listing")
ASKING = Contender("bare loop with all our requests", "confluent.asking")
CONFLUENT, CONFLUENT_TUNED = default_and_tuned("confluent-kafka", "confluent.group")
KIP848, KIP848_TUNED = default_and_tuned("confluent-kafka KIP-848", "confluent.kip848")
AIOKAFKA, AIOKAFKA_TUNED = default_and_tuned("aiokafka", "others.aiokafka")
FRAMEWORKS = (
    *default_and_tuned("Bytewax", "others.bytewax"),
    *default_and_tuned("Quix Streams", "others.quix"),
)


class Running:
    """A reader's process. Its output is gathered by each line's first word."""

    def __init__(self, command: list) -> None:
        self.began = time.monotonic()
        self.lines: dict[str, list[list[str]]] = defaultdict(list)
        self.process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def __enter__(self) -> "Running":
        return self

    def __exit__(self, *_) -> None:
        self.process.kill()
        self.process.wait()

    def wait_for(self, word: str, timeout: float = 120) -> list[float]:
        """The numbers on the first line that begins with `word`."""
        wait_until(lambda: self.lines[word] or not self._listener.is_alive(), timeout)
        if not self.lines[word]:
            raise RuntimeError(f"{self.process.args[3]} ended before printing {word!r}")
        return [float(number) for number in self.lines[word][0]]

    def delays(self, label: str) -> list[float]:
        return [float(words[0]) for words in self.lines[label]]

    def stop(self) -> float:
        """Seconds from SIGTERM to the exit."""
        began = time.monotonic()
        self.process.terminate()
        self.process.wait()
        return time.monotonic() - began

    def cpu_seconds(self) -> float:
        # The process's CPU clock, which is far finer than the ticks in /proc.
        return time.clock_gettime((~self.process.pid << 3) | 2)

    def _listen(self) -> None:
        for line in self.process.stdout:
            word, *rest = line.split()
            self.lines[word].append(rest)
