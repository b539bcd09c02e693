"""What a reader costs while idle, and how much memory it takes behind a stalled application."""

import time
from collections import defaultdict

from benchmarks import contenders as who
from benchmarks.contenders import BARE, OURS, Running
from benchmarks.data import Backlog, Stamper, event, text, topics
from benchmarks.report import table

BACKLOGS = [
    Backlog("10 B", 2_000_000, text(10)),
    Backlog("100 B", 2_000_000, text(100)),
    Backlog("700 B", 400_000, text(700)),
    Backlog("1 MB", 480, text(999_000)),
    Backlog("zstd, 100 B", 2_000_000, event, producer={"compression.type": "zstd"}),
]


def idle(cluster, arguments) -> None:
    rows, seconds = [], 3 * arguments.runs
    peers = who.CONFLUENT_TUNED, who.AIOKAFKA_TUNED
    for count in (1, 1000):
        with topics(cluster, count) as job:
            stamper, topic = Stamper(cluster), next(iter(job["partitions"]))
            stamper.await_partition(topic)
            stamper.send(topic, "ready")
            stamper.flush()
            time.sleep(5)
            (alone,) = _shares(seconds, cluster.cpu_seconds)
            rows.append(["nobody", f"{count:,}", "", f"{alone:.1%}", ""])
            for contender in (OURS, who.RELAXED, BARE, who.LISTING, *peers):
                with contender.start(**job) as running:
                    running.wait_for("ready")
                    time.sleep(4)
                    own, broker = _shares(seconds, running.cpu_seconds, cluster.cpu_seconds)
                requests = ""
                if contender is not who.AIOKAFKA_TUNED:
                    # In a run of its own, as librdkafka's statistics cost CPU.
                    with contender.start(**job, count_requests=1000) as running:
                        requests = f"{_requests_a_second(running):.1f}"
                rows.append(
                    [contender.label, f"{count:,}", f"{own:.2%}", f"{broker:.1%}", requests]
                )
    table(
        "Idle, as a share of one core",
        ["Reader", "Topics", "CPU", "Broker CPU", "Requests/s"],
        rows,
    )


def memory(cluster, _arguments) -> None:
    contenders, rows = [OURS, BARE, who.AIOKAFKA], []
    for backlog in BACKLOGS:
        with backlog.written(cluster) as job:
            rows.append([backlog.label])
            for contender in contenders:
                with contender.start(**job, stall=3) as running:
                    rows[-1].append(f"{running.wait_for('done')[1]:.0f}")
    table(
        "Peak MB, over a 3 s stall and then full speed",
        ["Records", *(contender.label for contender in contenders)],
        rows,
    )


def _shares(seconds: float, *clocks) -> list[float]:
    before = [clock() for clock in clocks]
    time.sleep(seconds)
    return [(clock() - began) / seconds for clock, began in zip(clocks, before, strict=True)]


def _requests_a_second(running: Running) -> float:
    running.wait_for("ready")
    time.sleep(3)
    running.lines["requests"].clear()
    time.sleep(10)
    counts = defaultdict(list)
    for client, second, sent in running.lines["requests"]:
        counts[client].append((int(second), int(sent)))
    spans = [(seen[0], seen[-1]) for seen in counts.values()]
    return sum((last[1] - first[1]) / max(1, last[0] - first[0]) for first, last in spans)
