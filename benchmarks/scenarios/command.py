"""`consume` into a pipe, beside kcat, from the start of the process to its last line."""

import select
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.data import Backlog, text
from benchmarks.report import table
from benchmarks.scenarios.throughput import thousands

BACKLOGS = [
    Backlog("3 million of 100 B", 3_000_000, text(100)),
    Backlog("500,000 of 1 KB", 500_000, text(1000)),
    Backlog("6,000 of 100 B", 6000, text(100)),
]


class Rates(NamedTuple):
    whole: float
    flowing: float


def pipes(cluster, arguments) -> None:
    if not shutil.which("kcat"):
        print("\nNOT MEASURED: `pipes` compares with kcat, which is not installed.")
        return
    rows = []
    for backlog in BACKLOGS:
        with backlog.written(cluster, arguments.scale) as job:
            where = ["-b", job["servers"], "-t", *job["partitions"]]
            ours = [Path(sys.executable).with_name("partition-discovery"), "consume", *where]
            ours += ["--end", "latest"]
            # Tuned so that it never rests on a full queue, nor waits to see the end.
            kcat = ["kcat", "-C", "-q", *where, "-o", "beginning", "-c", str(job["records"])]
            kcat += ["-X", "queued.min.messages=10000000", "-X", "fetch.wait.max.ms=10"]
            kcat += ["-X", "queued.max.messages.kbytes=2000000"]
            for label, pair in (
                ("values", ([*ours, "--values"], kcat)),
                ("JSON Lines", (ours, [*kcat, "-J"])),
            ):
                runs = [
                    [_rates(one, job["records"]) for one in pair] for _ in range(arguments.runs)
                ]
                rates = [thousands(median(run[side].whole for run in runs)) for side in (0, 1)]
                whole = median(ours.whole / theirs.whole for ours, theirs in runs)
                flowing = median(ours.flowing / theirs.flowing for ours, theirs in runs)
                rows.append([backlog.label, label, *rates, f"{whole:.2f}", f"{flowing:.2f}"])
    table(
        "The command",
        ["Records", "Output", "Ours, 1,000/s", "kcat, tuned", "Ratio", "From the first line"],
        rows,
    )


def _rates(command: list, records: int) -> Rates:
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        select.select([process.stdout], [], [])
        first_line = time.perf_counter()
        lines = int(subprocess.check_output(["wc", "-l"], stdin=process.stdout))
    if lines != records:
        raise RuntimeError(f"{command} printed {lines} lines for {records} records")
    end = time.perf_counter()
    return Rates(records / (end - began), records / (end - first_line))
