"""Short rounds of `make chaos`, one after another on one cluster."""

import pytest

from tests.brokers import start_proxied_cluster
from tests.chaos.__main__ import summary
from tests.chaos.plan import Plan
from tests.chaos.run import BROKER_SETTINGS, run
from tests.conftest import _run_or_skip

pytestmark = pytest.mark.timeout(300)
each_mode = pytest.mark.parametrize(
    "exactly_once", [False, True], ids=["at least once", "exactly once"]
)


@pytest.fixture(scope="module")
def cluster():
    yield from _run_or_skip(start_proxied_cluster(nodes=3, settings=BROKER_SETTINGS))


@each_mode
def test_planted_faults_fail_a_round(cluster, tmp_path, name, exactly_once):
    plants = ("loss", "double", "disorder")
    plan = Plan(seconds=1, seed=1, exactly_once=exactly_once, plants=plants, group=name)
    report = summary(run(cluster, tmp_path, plan))
    log = f"{name}-tenant-0[0] (life 0)"
    assert f"lost: 1 records of {log}, the first at 0" in report
    assert "out of order: " in report
    if exactly_once:
        assert f"doubled: 1 results of {log}, the first at 2" in report
    assert report.endswith("FAILED")


@each_mode
def test_a_short_round_passes(cluster, tmp_path, name, exactly_once):
    plan = Plan(seconds=20 if exactly_once else 30, seed=1, exactly_once=exactly_once, group=name)
    outcome = run(cluster, tmp_path, plan)
    assert summary(outcome).endswith("PASSED"), summary(outcome)
    assert outcome.acknowledged > 10_000
    assert bool(outcome.verdict.dead_letters) == exactly_once
    assert {"worker", "broker", "link"} <= {kind.split()[0] for kind in outcome.faults}
