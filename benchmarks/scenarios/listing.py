"""The cost of discovery in a very large cluster, on librdkafka's mock."""

import gc
import time

from confluent_kafka.admin import AdminClient

from benchmarks.contenders import OURS
from benchmarks.mock import PATTERN, mock_cluster
from benchmarks.report import ms, table
from connectors.kafka import KafkaPartitionDiscoverer
from discovery import Shard, Topics

SHARD = Shard(0, 1000)


def listing(_cluster, arguments) -> None:
    rows = []
    for partitions in (1000, 10_000, 100_000):
        with mock_cluster(partitions) as job:
            servers = job["servers"]
            cost, floor = _round_costs(servers, partitions, arguments.runs)
            share = _idle_share(servers, cost)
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


def _idle_share(servers: str, cost: float) -> str:
    seconds = max(10, 250 * cost)  # Several rounds, however far they are stretched.
    with OURS.start(servers, PATTERN, shard=(SHARD.index, SHARD.count)) as running:
        time.sleep(5)
        began = running.cpu_seconds()
        time.sleep(seconds)
        return f"{(running.cpu_seconds() - began) / seconds:.2%}"
