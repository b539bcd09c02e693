"""Run the benchmark, or the scenarios named. It needs Linux and an otherwise idle machine."""

import argparse
import os
import platform
import tempfile

from confluent_kafka import __version__ as confluent_version

from benchmarks.scenarios import command, discovery, footprint, latency, listing, throughput
from tests.brokers import start_cluster
from tests.brokers.settings import STOCK_JVM

SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        throughput.peers,
        throughput.limit,
        throughput.interfaces,
        throughput.threads,
        throughput.sizes,
        command.pipes,
        latency.steady,
        latency.lifecycle,
        discovery.growth,
        discovery.hints,
        footprint.idle,
        footprint.memory,
        listing.listing,
    )
}

parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("scenarios", nargs="*", metavar="|".join(SCENARIOS))
parser.add_argument("--runs", type=int, default=5, help="rounds behind each median")
parser.add_argument("--chart", help="write the chart of `peers` to this SVG file")
arguments = parser.parse_args()
if unknown := set(arguments.scenarios) - SCENARIOS.keys():
    parser.error(f"no such scenario: {', '.join(sorted(unknown))}")

print(
    f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
    f"Python {platform.python_version()}, confluent-kafka {confluent_version}"
)
# Readers start as installed programs do: from compiled bytecode, with buffered output.
for variable in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"):
    os.environ.pop(variable, None)
with tempfile.TemporaryDirectory() as run_dir:
    os.environ["PARTITION_DISCOVERY_RUN_DIR"] = run_dir
    for name in arguments.scenarios or SCENARIOS:
        # A broker each, so that none pays for another's topics. Kafka's own default delay.
        settings = {"group.initial.rebalance.delay.ms": 3000, "log.segment.delete.delay.ms": 0}
        with start_cluster(settings=settings, jvm_options=STOCK_JVM) as cluster:
            SCENARIOS[name](cluster, arguments)
