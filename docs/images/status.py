"""Remakes status.svg from a real fleet on a throwaway Kafka: `python -m docs.images.status`.

Of four worker processes one keeps up easily, two are slower, and one is killed.
"""

import io
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.text import Text

from connectors.kafka import KafkaSource
from discovery import Shard, Topics, Tuning, Worker, ownership
from tests.brokers import start_cluster
from tests.support import wait_until

TOPICS = [f"tenant-{number:02}" for number in range(12)]
SECONDS_PER_RECORD = (0, 0.003, 0, 0.0025)


def work(servers: str, index: int) -> None:
    source = KafkaSource({"bootstrap.servers": servers, "group.id": "billing"})
    topics, shard = Topics.matching("tenant-.*"), Shard(index, 4)
    options = {"rule": ownership.spread, "tuning": Tuning(batch_size=100)}
    with Worker(source, topics, shard, **options) as worker:
        worker.run(lambda batch: time.sleep(len(batch) * SECONDS_PER_RECORD[index]))


def status(servers: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "discovery", "status", "-b", servers, "-G", "billing"]
    terminal = {"FORCE_COLOR": "1", "NO_COLOR": "", "TERM": "xterm", "COLUMNS": "80"}
    return subprocess.run(command, env=os.environ | terminal, capture_output=True, text=True)


def main() -> None:
    with start_cluster() as kafka, TemporaryDirectory() as run_dir, ExitStack() as stack:
        os.environ["PARTITION_DISCOVERY_RUN_DIR"] = run_dir
        for topic in TOPICS:
            kafka.create_topic(topic, partitions=2)
        spawn = get_context("spawn")
        workers = [spawn.Process(target=work, args=(kafka.servers, index)) for index in range(4)]
        for worker in workers:
            worker.start()
            stack.callback(worker.kill)
        wait_until(lambda: status(kafka.servers).returncode == 0, 60)
        workers[2].kill()
        wait_until(lambda: status(kafka.servers).returncode == 1, 60)
        for topic in TOPICS:
            for partition in range(2):
                kafka.produce(topic, [b"{}"] * 1500, partition)
        time.sleep(2)
        output = status(kafka.servers).stdout

    console = Console(record=True, width=80, file=io.StringIO())
    console.print("$ partition-discovery status -b localhost:9092 -G billing", highlight=False)
    console.print(Text.from_ansi(output.rstrip("\n")))
    console.save_svg(str(Path(__file__).with_suffix(".svg")), title="", code_format=SVG)


# Rich's own template would load a font from the web.
SVG = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{
  font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace;
  font-size: {char_height}px;
}}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""

if __name__ == "__main__":
    main()
