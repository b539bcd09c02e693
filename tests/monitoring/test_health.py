import pytest

from discovery import Partition
from discovery.monitoring.health import Watchdog
from tests.monitoring.snapshots import snapshot


def last_reading(*statuses, apart=200, stuck_after=300):
    watchdog = Watchdog(stuck_after)
    return [watchdog.read(status, apart * turn) for turn, status in enumerate(statuses)][-1]


@pytest.mark.parametrize("records", [{"size": 5}, {"in_flight": 5}])
def test_records_that_wait_with_none_finished_are_a_stall(records):
    assert last_reading(*[snapshot(**records)] * 2).unhealthy is None
    reading = last_reading(*[snapshot(**records)] * 3)
    assert reading.unhealthy == "records wait, and the application has finished none for 400 s"
    assert reading.unready == reading.unhealthy


@pytest.mark.parametrize(
    "statuses",
    [
        pytest.param([snapshot()] * 5, id="idle"),
        pytest.param([snapshot(connected=False)] * 5, id="outage"),
        pytest.param([snapshot(in_flight=5, paused=True)] * 5, id="paused"),
        pytest.param([snapshot(size=90, finished=n) for n in range(5)], id="slow"),
        pytest.param([*[snapshot()] * 5, snapshot(size=1)], id="first record after a lull"),
        pytest.param([*[snapshot(size=5)] * 5, snapshot(size=4, finished=1)], id="recovered"),
        pytest.param([snapshot(size=5, state="stopped")] * 5, id="stopping"),
    ],
)
def test_what_a_restart_would_not_cure_is_healthy(statuses):
    assert last_reading(*statuses).unhealthy is None


def test_a_step_may_outlast_a_short_limit_but_not_every_timeout():
    assert last_reading(snapshot(step_seconds=45), stuck_after=5).unhealthy is None
    assert "hung for 121 s" in last_reading(snapshot(step_seconds=121), stuck_after=5).unhealthy


@pytest.mark.parametrize(
    ("status", "why"),
    [
        (snapshot(), None),
        (snapshot(waiting=(Partition("a", 1),)), None),
        (snapshot(state="opening"), "opening"),
        (snapshot(connected=False), "cut off from the source"),
        (snapshot(state="failed", error="FencedError"), "failed with FencedError"),
    ],
)
def test_readiness(status, why):
    assert last_reading(status).unready == why


@pytest.mark.parametrize(
    ("statuses", "side"),
    [
        ([snapshot(), snapshot()], "kafka"),
        ([snapshot(in_flight=3), snapshot(in_flight=3, finished=900)], "kafka"),
        ([snapshot(size=9), snapshot(size=7, finished=2)], "application"),
        ([snapshot(size=90), snapshot(size=90, finished=900)], "application"),
        ([snapshot(paused=True)], "application"),
    ],
)
def test_the_slow_side(statuses, side):
    assert last_reading(*statuses, apart=1).waiting_on == side
