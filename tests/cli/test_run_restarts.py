import sys

import pytest

from discovery import ConfigError
from discovery.worker.restarts import Restarts
from tests.cli.running import run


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


def test_a_shard_that_cannot_be_started_is_tried_again_while_the_others_go_on(tmp_path):
    (tmp_path / "t").mkdir()
    for partition in range(2):
        (tmp_path / "t" / f"{partition}.log").write_text("a\n")
    first_start_fails = """
import errno, os, subprocess
from discovery.cli.app import main
popen = subprocess.Popen
def fail(*_, **__):
    subprocess.Popen = popen
    raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
subprocess.Popen = fail
main()
"""
    done = run(
        *("run", "builtins:print", "--processes", 2, "--end", "latest"),
        *("--source", "files", "-X", f"path={tmp_path}", "-t", "t"),
        program=[sys.executable, "-c", first_start_fails],
    )
    assert (done.code, len(done.stdout.splitlines())) == (0, 2), done
    assert "shard 0/2 could not be started (Cannot allocate memory); restarting" in done.stderr
