import pytest

from discovery import ConfigError
from discovery.supervision.restarts import Restarts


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
