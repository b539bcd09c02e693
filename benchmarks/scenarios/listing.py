"""The cost of discovery in a very large cluster, on librdkafka's mock."""

import subprocess
import sys
import time

from confluent_kafka import Producer

from benchmarks.contenders import OURS
from benchmarks.report import ms, table
from connectors.kafka import KafkaPartitionDiscoverer
from discovery import Shard, Topics

PATTERN, SHARD = "tenant-.*", Shard(0, 1000)


def listing(_cluster, arguments) -> None:
    rows = []
    for partitions in (1000, 10_000, 100_000):
        host = [sys.executable, "-m", __name__, str(partitions // 4)]
        with subprocess.Popen(host, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as mock:
            servers = mock.stdout.readline().decode().strip()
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
    seconds = max(20, 300 * cost)  # Several rounds, however far they are stretched.
    with OURS.start(servers, PATTERN, shard=(SHARD.index, SHARD.count)) as running:
        time.sleep(5)
        began = running.cpu_seconds()
        time.sleep(seconds)
        return f"{(running.cpu_seconds() - began) / seconds:.2%}"


def _host(topics: int) -> None:
    """Serve `topics` topics of four partitions, until standard input closes."""
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = owner.list_topics(timeout=10).brokers.values()
    for start in range(0, topics, 250):  # A client slows down as it meets more topics.
        creator = Producer({"bootstrap.servers": f"{broker.host}:{broker.port}", "log_level": 0})
        for number in range(start, min(start + 250, topics)):
            creator.list_topics(f"tenant-{number}", timeout=30)
    print(f"{broker.host}:{broker.port}", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _host(int(sys.argv[1]))
