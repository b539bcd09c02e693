"""The lists in docs/operations.md are those of the code."""

import json
import re
from pathlib import Path
from typing import get_args

from discovery import Partition
from discovery.model.status import HintStatus, HintTraffic, Stall, StallCause
from discovery.monitoring import info
from discovery.monitoring.health import Watchdog
from discovery.monitoring.measures import MEASURES
from discovery.monitoring.metrics import PREFIX, families
from discovery.monitoring.server import as_flume
from tests.monitoring.snapshots import channel, snapshot

PAGE = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()
HINTS, STALL = HintStatus(1, HintTraffic(), HintTraffic()), Stall(Partition("a", 0), "fetch", "")
READING = Watchdog(1).read(snapshot(hints=HINTS, stalls=(STALL,)), 0)
METRICS = {sample.name for family in families([READING]) for sample in family.samples}


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def names_in(title):
    first_cells = re.findall(r"(?m)^\|(.*?)\|", section(title))
    return set(re.findall(r"`(\w+)`", " ".join(first_cells)))


def test_the_metrics():
    assert {PREFIX + name for name in names_in("Metrics")} == METRICS
    assert all(f"| {measure.meaning} |" in section("Metrics") for measure in MEASURES)


def test_the_causes_of_stalls():
    assert names_in("Stalls") == set(get_args(StallCause))


def test_the_info_file_names():
    written = {name for name, _ in info.describe(READING, None, 0, 0, 1)}
    assert names_in("Info files") | {measure.name for measure in MEASURES} == written == info.NAMES


def test_the_alerts_use_real_metrics():
    used = set(re.findall(rf"{PREFIX}\w+", section("Alert rules")))
    assert used
    assert used <= METRICS


def test_the_flume_sample():
    sample = json.loads(section("Metrics").split("```json")[1].split("```")[0])
    counts = {"put_attempts": 9000, "put_successes": 9000, "take_attempts": 8512}
    status = channel(capacity=50_000, size=500, take_successes=8500, **counts)
    assert sample == as_flume(status, started=1798884000)
