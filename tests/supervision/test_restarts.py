import threading

import pytest

from discovery import ConfigError
from discovery.supervision.restarts import Restarts, keep_running


def test_the_delay_doubles_to_a_cap_and_a_healthy_minute_resets_it():
    restarts = Restarts.up_to(None, bounded=False)
    assert [restarts.delay_after(1, uptime=1) for _ in range(8)] == [0.5, 1, 2, 4, 8, 16, 30, 30]
    assert restarts.delay_after(1, uptime=60) == 0.5


@pytest.mark.parametrize(
    ("limit", "bounded", "count"), [(None, True, 3), (0, False, 0), (5, True, 5)]
)
def test_the_limit_counts_every_restart(limit, bounded, count):
    restarts = Restarts.up_to(limit, bounded=bounded)
    assert [restarts.delay_after(-9, uptime=100) for _ in range(count + 1)] == [0.5] * count + [
        None
    ]


@pytest.mark.parametrize("code", [2, 3])
def test_a_wrong_call_and_a_fenced_worker_are_final(code):
    assert Restarts.up_to(None, bounded=False).delay_after(code, uptime=100) is None


def test_a_negative_limit_is_refused():
    with pytest.raises(ConfigError, match="from 0"):
        Restarts.up_to(-1, bounded=False)


class Unhurried(threading.Event):
    def wait(self, timeout=None):
        return self.is_set()


@pytest.mark.parametrize(
    ("codes", "delays", "succeeds"),
    [
        ([0], [], True),
        ([1, 1, 0], [0.5, 1], True),
        ([1, 3], [0.5], False),
        ([1] * 3, [0.5, 1], False),
    ],
)
def test_the_loop_restarts_until_a_run_succeeds_or_is_final(codes, delays, succeeds):
    runs, seen, restarts = iter(codes), [], Restarts(2)
    assert keep_running(runs.__next__, restarts, Unhurried(), seen.append) == succeeds
    assert (seen, list(runs), restarts.count) == (delays, [], 0)


def test_a_stop_during_the_delay_is_no_failure_but_a_failure_while_stopping_is():
    stopping = threading.Event()
    assert keep_running(iter([1]).__next__, Restarts(2), stopping, lambda _: stopping.set())
    stopping.clear()
    assert not keep_running(lambda: stopping.set() or 1, Restarts(2), stopping, pytest.fail)
