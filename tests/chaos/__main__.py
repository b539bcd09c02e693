"""Run real workers under random faults, and check that they lose nothing and never hang."""

import argparse
import logging
import random
import shutil
import sys
import tempfile
from itertools import groupby, islice
from pathlib import Path

from tests.brokers import NoBackendError, start_proxied_cluster
from tests.chaos.plan import Plan
from tests.chaos.run import BROKER_SETTINGS, PATIENCE, Outcome, run
from tests.chaos.worker import PLANTS

FULL_MINUTES, FULL_FAULTS, FULL_RECORDS = 10, 100, 1_000_000
_MOST_SHOWN_OF_A_KIND = 5


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--minutes", type=float, default=FULL_MINUTES, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: random")
    parser.add_argument(
        "--plant",
        choices=PLANTS,
        nargs="+",
        default=[],
        help="spoil the workers, so that the run fails",
    )
    parser.add_argument("--exactly-once", action="store_true", help="check each result in Kafka")
    parser.add_argument("--idle-topics", type=int, default=0, help="empty ones that match too")
    options = parser.parse_args()
    if options.idle_topics < 0:
        parser.error("--idle-topics must be 0 or more")
    if not options.minutes > 0:
        parser.error("--minutes must be above 0")

    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    logging.basicConfig(
        filename=folder / "faults.log", level=logging.INFO, format="%(asctime)s %(message)s"
    )
    print(f"Chaos for {options.minutes:g} min, seed {options.seed}, logs in {folder}", flush=True)
    plan = Plan(
        options.minutes * 60,
        options.seed,
        options.exactly_once,
        tuple(options.plant),
        options.idle_topics,
    )
    with start_proxied_cluster(nodes=3, settings=BROKER_SETTINGS) as cluster:
        outcome = run(cluster, folder, plan)

    problems = outcome.verdict.problems
    too_gentle = outcome.faults.total() < FULL_FAULTS or outcome.acknowledged < FULL_RECORDS
    if options.minutes >= FULL_MINUTES and too_gentle and not problems:
        problems.append(f"too gentle: it takes {FULL_FAULTS} faults and {FULL_RECORDS:,} records")
    print(summary(outcome))
    if not problems:
        shutil.rmtree(folder)
    return 1 if problems else 0


def summary(outcome: Outcome) -> str:
    verdict, faults = outcome.verdict, outcome.faults
    kinds = ", ".join(f"{kind} {count}" for kind, count in sorted(faults.items()))
    repeats = {"replayed": f"{verdict.repeated:,}"}
    if outcome.plan.exactly_once:
        repeats = {"doubled": f"{verdict.repeated:,}", "dead letters": f"{verdict.dead_letters:,}"}
    rows = {
        "faults": f"{faults.total()} ({kinds})",
        "acknowledged": f"{outcome.acknowledged:,}",
        "lost": f"{verdict.lost:,}",
        "out of order": f"{verdict.disorders:,}",
        **repeats,
        "deleted unread": f"{verdict.excused:,} (written after their topic's deletion was decided)",
        "longest wait": f"{outcome.longest_wait:.1f} s (a hang is {PATIENCE} s)",
    }
    lines = [f"{label:<15} {value}" for label, value in rows.items()]
    for _, problems in groupby(verdict.problems, lambda problem: problem.partition(":")[0]):
        lines += islice(problems, _MOST_SHOWN_OF_A_KIND)
    return "\n".join([*lines, "FAILED" if verdict.problems else "PASSED"])


if __name__ == "__main__":
    try:
        sys.exit(main())
    except NoBackendError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
