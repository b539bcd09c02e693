import os
import re
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from discovery.monitoring.folder import live_files
from tests.cli.running import run, started
from tests.monitoring.watched import cluster_with, finish, get, info_when, make_worker, run_dir
from tests.support import wait_until

FORKING_WORKER = """
import os, sys
from tests.monitoring.watched import cluster_with, info_when, make_worker
worker = make_worker(cluster_with(a=1), http=0)
worker.open()
info_when(worker)
if (brief := os.fork()) == 0:
    sys.exit()
os.waitpid(brief, 0)
if os.fork() == 0:
    print(worker.http_port, flush=True)
sys.stdin.read()
"""


def ps():
    (entries,) = run("ps", "--json").json_lines()
    return entries


def test_no_workers():
    done = run("ps", env={"PARTITION_DISCOVERY_RUN_DIR": str(run_dir() / "absent")})
    assert (done.code, done.stdout) == (0, "")
    assert "no live workers" in done.stderr
    assert ps() == []


def test_a_folder_that_is_none(tmp_path):
    (tmp_path / "file").touch()
    done = run("ps", env={"PARTITION_DISCOVERY_RUN_DIR": str(tmp_path / "file")})
    assert "PARTITION_DISCOVERY_RUN_DIR" in done.error(1)


def test_it_says_what_each_worker_waits_on():
    odd = "z" * 100 + "\x1b[2J[red]"
    with (
        make_worker(cluster_with(5, a=2), "quick", http=0) as quick,
        make_worker(cluster_with(5, a=1), odd, stuck_after=0.1) as stuck,
    ):
        quick.publish("app_version", 3)
        finish(quick, 5)
        stuck.poll(30)
        info_when(quick, lambda pairs: pairs["records"] == ["5"])
        info_when(stuck, lambda pairs: pairs["healthy"] == ["0"])
        (first, second), lines, port = ps(), run("ps").stdout.splitlines(), quick.http_port
    assert (first["waiting_on"], second["waiting_on"]) == ("kafka", "application")
    assert (first["pid"], first["records"], first["partition"]) == (os.getpid(), 5, ["a:0", "a:1"])
    assert first["published"] == {"app_version": ["3"]}
    assert (second["group"], second["transports_http_port"]) == (odd, None)
    assert lines[1].split()[1:] == ["quick", "0/1", "running", "kafka", "2", "5", "0", str(port)]
    assert lines[2].split()[2:] == ["0/1", "stuck", "application", "1", "0", "5", "-"]
    assert all(len(line) < 80 and line.isprintable() for line in lines)
    assert ps() == []


def test_a_frozen_consumer_is_silent_and_a_killed_one_is_swept(kafka, name):
    kafka.create_topic(name)
    with started("consume", "-b", kafka.servers, "-t", name, "--http", 0) as consumer:
        consumer.wait_until(lambda: list(run_dir().glob("*.info")))
        (entry,) = ps()
        assert entry["pid"] == consumer.process.pid
        consumer.wait_until(lambda: get(entry["transports_http_port"], "/readyz")[0] == 200)
        consumer.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: " silent:" in run("ps").stdout)
        consumer.stop(signal.SIGKILL)
    # As if the pid had gone to another process.
    (path,) = run_dir().glob("*.info")
    path.write_text(re.sub(r"(?m)^pid \d+", f"pid {os.getpid()}", path.read_text()))
    assert ps() == []
    assert list(run_dir().iterdir()) == []


def test_forked_children_neither_remove_the_file_nor_keep_a_killed_worker_alive():
    reading, writing = os.pipe()
    try:
        with started(program=(sys.executable, "-c", FORKING_WORKER), stdin=reading) as parent:
            (port,) = parent.wait_until(parent.lines)
            assert [entry["pid"] for entry in ps()] == [parent.process.pid]
            parent.stop(signal.SIGKILL)
            assert ps() == []
            socket.create_server(("127.0.0.1", int(port))).close()
    finally:
        os.close(writing)  # Ends the child.
        os.close(reading)


def test_sweeps_side_by_side_do_not_take_each_other_for_workers():
    for number in range(100):
        (run_dir() / f"dead-{number}.worker-lock").touch()
        (run_dir() / f"dead-{number}.info").write_text("pid 1\n")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(live_files, [run_dir()] * 3)) == [[], [], []]
    assert list(run_dir().iterdir()) == []
