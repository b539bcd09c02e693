"""Run the benchmark, or the scenarios named. It needs Linux and an otherwise idle machine."""

import argparse
import os
import platform
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, nullcontext

from confluent_kafka import __version__ as confluent_version

from benchmarks import clusters
from benchmarks.report import table
from benchmarks.scenarios import (
    command,
    discovery,
    footprint,
    latency,
    listing,
    network,
    slow,
    throughput,
)

# Scenarios that need the same cluster share it. The most easily disturbed come first.
BY_CLUSTER = {
    clusters.prompt: [
        latency.steady,
        throughput.peers,
        throughput.limit,
        throughput.interfaces,
        throughput.threads,
        command.pipes,
        throughput.sizes,
    ],
    clusters.proxied: [
        network.proxy,
        network.network,
        network.variants,
        slow.slow,
        footprint.memory,
    ],
    clusters.stock: [footprint.idle, discovery.hints, latency.lifecycle, discovery.growth],
    nullcontext: [listing.listing, listing.newcomer],
}
NAMES = [scenario.__name__ for scenarios in BY_CLUSTER.values() for scenario in scenarios]


def parse_arguments() -> argparse.Namespace:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in text.split(",")]

    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(NAMES))
    add("--runs", type=int, default=3, help="rounds behind each median; long races take half")
    add("--scale", type=float, default=1, help="multiplies backlogs and windows, such as 0.1")
    add("--chart", help="write the chart of `peers` to this SVG file")
    add("--round-trips", type=numbers, default="2,20,80", help="in ms, for `network` and `proxy`")
    add("--partitions", type=numbers, default="1,10,1000", help="for `network`")
    add("--fetch-mib", type=int, help="the tuned Consumer's fetches; by default they suit the link")
    add(
        "--variants",
        type=lambda text: text.split(","),
        default=list(network.VARIANTS),
        help=f"for `variants`: some of {','.join(network.VARIANTS)}",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(NAMES):
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    if unknown := set(arguments.variants) - network.VARIANTS.keys():
        parser.error(f"no such variant: {', '.join(sorted(unknown))}")
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be above 0")
    return arguments


def run(start_cluster, scenarios: list, arguments) -> list[tuple[str, str, str]]:
    """Give each scenario's name, seconds and outcome. One that fails takes its cluster with it."""
    outcomes, cluster = [], None
    with ExitStack() as stack:
        for scenario in scenarios:
            began, outcome = time.monotonic(), "ok"
            try:
                cluster = cluster or stack.enter_context(start_cluster())
                scenario(cluster, arguments)
            except Exception:
                traceback.print_exc()
                outcome, cluster = "FAILED", None
                stack.close()
            seconds = f"{time.monotonic() - began:.0f}"
            print(f"\n`{scenario.__name__}`: {outcome} after {seconds} s", flush=True)
            outcomes.append((scenario.__name__, seconds, outcome))
    return outcomes


def main() -> None:
    arguments = parse_arguments()
    print(
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, confluent-kafka {confluent_version}, "
        f"{arguments.runs} runs, scale {arguments.scale:g}"
    )
    # Readers start as installed programs do: from compiled bytecode, with buffered output.
    for variable in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"):
        os.environ.pop(variable, None)
    outcomes, began = [], time.monotonic()
    with tempfile.TemporaryDirectory() as run_dir:
        os.environ["PARTITION_DISCOVERY_RUN_DIR"] = run_dir
        for start_cluster, scenarios in BY_CLUSTER.items():
            chosen = [one for one in scenarios if one.__name__ in (arguments.scenarios or NAMES)]
            outcomes += run(start_cluster, chosen, arguments)
    minutes = (time.monotonic() - began) / 60
    table(f"Done in {minutes:.1f} minutes", ["Scenario", "Seconds", "Outcome"], outcomes)
    if failed := [name for name, _, outcome in outcomes if outcome != "ok"]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
