"""`run`, with real processes and a real broker."""

import os
import re
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.cli.running import run, started
from tests.support import wait_until

APP = """
import asyncio, os, re, signal, subprocess, sys, threading, time
from pathlib import Path
from discovery import Shard

def show(batch):
    for record in batch:
        print(Shard.from_env(), batch.partition.id, record.value().decode())

def obey(batch):
    order = next(iter(batch)).value()
    if order == b"exit":
        threading.Thread(target=time.sleep, args=[600]).start()
        sys.exit(0)
    if order == b"fail":
        raise ValueError("a poisoned record")
    if order == b"hang":
        print("hanging", subprocess.Popen(["sleep", "600"]).pid)
        re.fullmatch("(a|aa)+b", "a" * 200)
    if order == b"slow":
        print("begun")
        while not Path("go").exists():
            time.sleep(0.02)
    show(batch)

both = threading.Barrier(2, timeout=30)
def meet(batch):
    both.wait()
    show(batch)

both_tasks = asyncio.Barrier(2)
async def meet_async(batch):
    await both_tasks.wait()
    show(batch)

class Meeter:
    async def __call__(self, batch):
        await meet_async(batch)

signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"signalled\\n"))
"""


@pytest.fixture(autouse=True)
def _app(tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(APP)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def call(kafka, name):
    """Fills a topic with one record a partition, and gives the command that reads it."""

    def call(handler, *values):
        kafka.create_topic(name, len(values))
        for partition, value in enumerate(values):
            kafka.produce(name, [value], partition)
        return "run", f"app:{handler}", "-b", kafka.servers, "-t", name, "-G", name

    return call


def pids(launcher, shard=r"\d+/\d+"):
    return [int(p) for p in re.findall(rf"shard {shard} runs as process (\d+)", launcher.stderr)]


def is_alive(pid):
    state = run("-o", "stat=", "-p", pid, program=["ps"]).stdout.strip()
    return bool(state) and not state.startswith("Z")


def offsets(kafka, group):
    return {partition: offset for (_, partition), (offset, _) in kafka.committed(group).items()}


def test_a_host_reads_its_share_to_the_end(call, kafka, name):
    done = run(*call("show", *"abcd"), "--shard", "1/2", "--processes", 2, "--end", "latest")
    assert (done.code, sorted(done.stdout.splitlines())) == (0, ["2/4 2 c", "3/4 3 d"]), done
    assert offsets(kafka, name) == {2: 1, 3: 1}


@pytest.mark.parametrize("handler", ["meet", "meet_async", "Meeter"])
def test_threads_handle_partitions_at_once(call, handler):
    done = run(*call(handler, "a", "b"), "--threads", 2, "--end", "latest")
    assert (done.code, sorted(done.stdout.splitlines())) == (0, ["0/1 0 a", "0/1 1 b"]), done


def test_a_shard_that_dies_or_is_stopped_comes_back_alone(call, kafka, name):
    with started(*call("show", "a", "b"), "--processes", 2) as launcher:
        launcher.wait_until(lambda: len(launcher.lines()) == 2)
        for life, number in enumerate([signal.SIGKILL, signal.SIGTERM], 2):
            os.kill(pids(launcher, "1/2")[-1], number)
            launcher.wait_until(lambda life=life: len(pids(launcher, "1/2")) == life)
            kafka.produce(name, [f"life-{life}"], 1)
            launcher.wait_until(lambda life=life: f"1/2 1 life-{life}" in launcher.lines())
        launcher.process.send_signal(signal.SIGUSR1)
        launcher.wait_until(lambda: launcher.lines().count("signalled") == 2)
        assert launcher.stop() == 0
        assert len(pids(launcher, "0/2")) == 1
        assert re.findall(r"restarting it in (\S+) s", launcher.stderr) == ["0.5", "1"]
    assert offsets(kafka, name) == {0: 1, 1: 3}


def test_a_bounded_read_gives_up_on_a_shard_that_keeps_failing(call, kafka, name):
    done = run(*call("obey", "a", "fail"), "--processes", 2, "--end", "latest")
    assert (done.code, done.stdout) == (1, "0/2 0 a\n")
    assert done.stderr.count("ValueError: a poisoned record") == 4
    assert "shard 1/2 exited with code 1 and is not restarted" in done.stderr
    assert offsets(kafka, name) == {0: 1, 1: 0}


def test_a_handler_that_exits_has_failed_even_if_its_threads_live_on(call):
    done = run(*call("obey", "exit"), "--end", "latest", "--max-restarts", 0)
    assert done.code == 1


def test_a_fenced_shard_is_not_restarted(call):
    command = call("show", "a")
    with started(*command) as first:
        first.wait_until(first.lines)
        with started(*command) as second:
            wait_until(lambda: first.code is not None or second.code is not None, 60)
            loser, winner = (first, second) if first.code is not None else (second, first)
            assert (loser.code, len(pids(loser))) == (3, 1)
            assert winner.stop() == 0


@pytest.mark.parametrize(
    ("number", "more", "code"),
    [(signal.SIGINT, [], 0), (signal.SIGHUP, [], 0), (signal.SIGTERM, ["--end", "latest"], 143)],
)
def test_a_signal_lets_the_batch_in_hand_finish(call, kafka, name, number, more, code):
    with started(*call("obey", "slow"), *more) as launcher:
        launcher.wait_until(launcher.lines)
        launcher.process.send_signal(number)
        for _ in range(3):  # As when systemd signals every process.
            os.kill(pids(launcher)[0], signal.SIGTERM)
            time.sleep(0.1)
        launcher.wait_until(lambda: "stopping" in launcher.stderr)
        assert launcher.code is None
        Path("go").touch()
        assert launcher.wait() == code
    assert offsets(kafka, name) == {0: 1}


def test_a_shard_that_will_not_stop_is_killed(call, kafka, name):
    with started(*call("obey", "slow"), "--stop-timeout", 0.2) as launcher:
        launcher.wait_until(launcher.lines)
        assert launcher.stop() == 1
        assert "was killed by signal 9" in launcher.stderr
    assert not offsets(kafka, name).get(0)


def test_a_killed_launcher_leaves_no_orphan(call):
    with started(*call("obey", "a", "hang"), "--processes", 2) as launcher:
        launcher.wait_until(lambda: len(launcher.lines()) == 2)
        family = [*pids(launcher), int(re.search(r"hanging (\d+)", launcher.stdout)[1])]
        assert [is_alive(pid) for pid in family] == [True] * 3
        launcher.stop(signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, family)))


def test_settings_reach_the_shards_but_not_their_command_lines(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, ["a"])
    reading, writing = os.pipe()
    os.write(writing, f"bootstrap.servers={kafka.servers}\n".encode())
    os.close(writing)
    settings = "-F", f"/dev/fd/{reading}", "-X", "sasl.password=hunter22"
    with started("run", "app:show", "-t", name, *settings, pass_fds=[reading]) as launcher:
        os.close(reading)
        launcher.wait_until(launcher.lines)
        shown = run("eww", "-p", pids(launcher)[0], program=["ps"]).stdout
        assert "SHARD_COUNT=1" in shown
        assert "hunter22" not in shown + launcher.stderr


def free_ports(count):
    """The first of `count` consecutive free ports."""
    for first in range(22000, 23000, count):
        try:
            with ExitStack() as held:
                for port in range(first, first + count):
                    held.enter_context(socket.create_server(("127.0.0.1", port)))
        except OSError:
            continue
        return first
    raise OSError("no free ports")


def test_each_process_has_ports_of_its_own(call, kafka, name):
    first = free_ports(4)
    ports = "--http", first, "--listen", first + 2, "--advertise", f"localhost:{first + 2}"
    with started(*call("show", "a", "b"), "--processes", 2, *ports) as launcher:
        launcher.wait_until(lambda: offsets(kafka, name) == {0: 1, 1: 1})
        for index in range(2):
            with urlopen(f"http://127.0.0.1:{first + index}/healthz", timeout=30) as answer:
                assert answer.status == 200
            socket.create_connection(("127.0.0.1", first + 2 + index)).close()
            assert f"localhost:{first + 2 + index}" in kafka.committed(name)[name, index][1]
        assert launcher.stop() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["app"], "MODULE:FUNCTION"),
        (["app.py:show"], "MODULE:FUNCTION"),
        (["app:show", "--processes", 0], "--processes"),
        (["app:show", "--stop-timeout", "nan"], "--stop-timeout"),
        (["app:show", "--start", "latest"], "skip those in between"),
        (["app:show", "-X", "enable.auto.commit=true", "--processes", 3], "enable.auto.commit"),
        (["app:show", "--http", 65535, "--processes", 2], "65535"),
        (["app:show", "--http", 22000, "--listen", 22001, "--processes", 2], "2 apart"),
    ],
)
def test_a_wrong_call_starts_nothing(kafka, arguments, message):
    assert message in run("run", *arguments, "-b", kafka.servers, "-t", "a").error()


@pytest.mark.parametrize(
    ("handler", "message"),
    [("nope:show", "No module named 'nope'"), ("app:nope", "no attribute"), ("app:os", "function")],
)
def test_a_wrong_handler_is_not_restarted(kafka, handler, message):
    done = run("run", handler, "-b", kafka.servers, "-t", "a", "--processes", 2)
    assert done.code == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stderr.count("runs as process") == 2
