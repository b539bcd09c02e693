"""The cost of discovery in a very large cluster, on librdkafka's mock."""

import gc
import itertools
import random
import time

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from benchmarks.contenders import OURS
from benchmarks.data import Stamper
from benchmarks.mock import PATTERN, mock_cluster
from benchmarks.report import median_and_worst, ms, table
from connectors.kafka import KafkaPartitionDiscoverer
from discovery import Shard, Topics, ownership

SHARD = Shard(0, 1000)


def listing(_cluster, arguments) -> None:
    rows = []
    for size in (1000, 10_000, 100_000):
        partitions = _scaled(size, arguments)
        with mock_cluster(partitions) as job:
            servers = job["servers"]
            cost, floor = _round_costs(servers, partitions, arguments.runs)
            share = _idle_share(servers, cost, arguments.scale)
        rows.append(
            [
                f"{partitions:,}",
                ms(cost),
                *(f"{c / partitions * 1e6:.1f}" for c in (cost, floor)),
                share,
            ]
        )
    table(
        "Discovery among many partitions, as shard 0 of 1,000",
        [
            "Partitions",
            "CPU ms a round",
            "µs a partition",
            "`list_topics` alone",
            "The whole worker, idle",
        ],
        rows,
    )


def newcomer(_cluster, arguments) -> None:
    """On the mock, since a real broker keeps a file open for each of the 20,000 partitions."""
    rows, partitions, trials = [], _scaled(20_000, arguments), 6 * arguments.runs
    names = (f"tenant-new-{number}" for number in itertools.count())
    owned = (name for name in names if ownership.spread(name, 0, 20) == 0)
    with mock_cluster(partitions) as job:
        for label, pattern, shard in (
            ("10 topics", r"tenant-(\d|new-.*)", (0, 1)),
            ("all, as shard 0 of 20", PATTERN, (0, 20)),
        ):
            with OURS.start(job["servers"], pattern, shard=shard) as running:
                # The first topic shows that the worker has started, and the second that it is idle.
                for name in itertools.islice(owned, 2):
                    _create_topics(job["servers"], [name])
                    running.wait_for(name)
                began, cpu = time.monotonic(), running.cpu_seconds()
                _create_topics(job["servers"], new := list(itertools.islice(owned, trials)))
                delays = [running.wait_for(name)[0] for name in new]
                share = (running.cpu_seconds() - cpu) / (time.monotonic() - began)
            rows.append([label, trials, median_and_worst(delays), f"{share:.1%}"])
    table(
        f"A new topic among {partitions:,} partitions: creation to first record",
        ["The pattern matches", "Trials", "Median / worst ms", "The worker's CPU"],
        rows,
    )


def _create_topics(servers: str, names: list[str]) -> None:
    """Each gets a record. None waits for the worker, which would tie it to the worker's rounds."""
    creator, stamper = Producer({"bootstrap.servers": servers, "log_level": 0}), Stamper(servers)
    for name in names:
        time.sleep(2 * random.random())
        creator.list_topics(name, timeout=30)
        created = time.monotonic()
        stamper.await_partition(name)
        stamper.send(name, name, since=created)
        stamper.flush()


def _scaled(partitions: int, arguments) -> int:
    return 100 * max(1, round(partitions * arguments.scale / 100))


def _round_costs(servers: str, partitions: int, runs: int) -> tuple[float, float]:
    config = {"bootstrap.servers": servers}
    with KafkaPartitionDiscoverer(config, Topics.matching(PATTERN), SHARD) as discoverer:
        discoverer.discover_changes()
        if len(discoverer.seen_partitions()) != partitions:
            raise RuntimeError(f"the mock cluster does not hold {partitions} partitions")
        ours = _cost(discoverer.discover_changes, runs)
    admin = AdminClient(config)
    return ours, _cost(lambda: admin.list_topics(timeout=30), runs)


def _cost(work, runs: int) -> float:
    """The mean, since the garbage collector's turns belong in it."""
    work()
    gc.collect()
    began = time.process_time()
    for _ in range(2 * runs):
        work()
    return (time.process_time() - began) / (2 * runs)


def _idle_share(servers: str, cost: float, scale: float) -> str:
    seconds = max(10 * scale, 170 * cost)  # Five rounds, however far they are stretched.
    with OURS.start(servers, PATTERN, shard=(SHARD.index, SHARD.count)) as running:
        time.sleep(max(2, 10 * cost))
        began = running.cpu_seconds()
        time.sleep(seconds)
        return f"{(running.cpu_seconds() - began) / seconds:.2%}"
