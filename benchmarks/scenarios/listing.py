"""The cost of discovery in a very large cluster, on librdkafka's mock."""

import time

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
            cost = _round_cost(servers, partitions, arguments.runs)
            share = _idle_share(servers, cost)
        rows.append([f"{partitions:,}", ms(cost), f"{cost / partitions * 1e6:.1f}", share])
    table(
        "Discovery among many partitions, as shard 0 of 1,000",
        ["Partitions", "CPU ms a round", "µs a partition", "The whole worker, idle"],
        rows,
    )


def _round_cost(servers: str, partitions: int, runs: int) -> float:
    config = {"bootstrap.servers": servers}
    with KafkaPartitionDiscoverer(config, Topics.matching(PATTERN), SHARD) as discoverer:
        discoverer.discover_changes()
        if len(discoverer.seen_partitions()) != partitions:
            raise RuntimeError(f"the mock cluster does not hold {partitions} partitions")
        began = time.process_time()
        for _ in range(runs):
            discoverer.discover_changes()
        return (time.process_time() - began) / runs


def _idle_share(servers: str, cost: float) -> str:
    seconds = max(10, 250 * cost)  # Several rounds, however far they are stretched.
    with OURS.start(servers, PATTERN, shard=(SHARD.index, SHARD.count)) as running:
        time.sleep(5)
        began = running.cpu_seconds()
        time.sleep(seconds)
        return f"{(running.cpu_seconds() - began) / seconds:.2%}"
