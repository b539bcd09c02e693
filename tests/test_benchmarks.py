"""The parts of the benchmark that could mislead without failing."""

from contextlib import contextmanager

import pytest

from benchmarks.__main__ import run
from benchmarks.readers.sinks import rate_of_whole_bursts


@pytest.mark.parametrize("period", [0.05, 0.3, 1.1])
@pytest.mark.parametrize("limit", [3.31, 3.7, 4.0, 4.41])
def test_a_rate_does_not_depend_on_where_the_window_ends(period, limit):
    marks = []
    while not marks or marks[-1][0] < limit:
        burst, batch = divmod(len(marks), 10)
        marks.append((burst * period + batch * 0.004, len(marks) * 5000))
    assert rate_of_whole_bursts(marks) == pytest.approx(50_000 / period)


def test_a_steady_rate_is_kept():
    assert rate_of_whole_bursts([(n / 100, n * 7) for n in range(400)]) == pytest.approx(700)


def test_scenarios_share_a_cluster_until_one_fails(capsys):
    history = []

    @contextmanager
    def start_cluster():
        history.append("start")
        yield "cluster"
        history.append("stop")

    def works(cluster, _arguments):
        history.append(cluster)

    def fails(_cluster, _arguments):
        raise RuntimeError("the cause")

    outcomes = run(start_cluster, [works, works, fails, works], None)
    assert [outcome for _, _, outcome in outcomes] == ["ok", "ok", "FAILED", "ok"]
    assert history == ["start", "cluster", "cluster", "stop", "start", "cluster", "stop"]
    assert "the cause" in capsys.readouterr().err
