import errno
import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.kafka import KafkaSource
from discovery import ConfigError, Monitoring, Shard, Topics, Worker
from discovery.monitoring import folder, info, monitor
from tests.monitoring.watched import (
    cluster_with,
    finish,
    get,
    info_path,
    info_when,
    make_worker,
    run_dir,
)
from tests.support import wait_until

OPEN_WORKER = """
import sys, time
from discovery import Shard, Topics, Worker
from discovery.testing import MemoryCluster, MemorySource
worker = Worker(MemorySource(MemoryCluster(), "g"), Topics.named("a"), Shard(0, 1))
"""


@pytest.fixture(autouse=True)
def _frequent_refreshes(monkeypatch):
    monkeypatch.setattr(monitor, "_HEAD_START", 0.001)
    monkeypatch.setattr(monitor, "_INTERVAL", 0.005)
    monkeypatch.setattr(monitor, "_CPU_SHARE", 1)


def python(code, **env):
    command = [sys.executable, "-c", OPEN_WORKER + code]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env, timeout=60)
    assert done.returncode == 0, done.stderr
    return done


def test_a_kafka_worker_describes_itself_and_keeps_its_secrets(fragile_kafka, name):
    fragile_kafka.create_topic(name, 2)
    fragile_kafka.produce(name, ["x"] * 7)
    settings = {"bootstrap.servers": fragile_kafka.servers, "group.id": name}
    source = KafkaSource(settings | {"sasl.password": "hunter2"})
    with Worker(source, Topics.named(name), Shard(0, 2), monitoring=Monitoring(http=0)) as worker:
        finish(worker, 7)
        pairs = info_when(worker, lambda pairs: pairs["records"] == ["7"] and "lag" in pairs)
        text = info_path(worker).read_text()
        assert "hunter2" not in text + get(worker.http_port, "/metrics")[1]
        assert f"\ntransports_http_port {worker.http_port}\n" in text
    expected = {"pid": str(os.getpid()), "shard": "0/2", "group": name, "subscription": name}
    expected |= {"partition": f"{name}:0", "state": "running", "lag": "0", "healthy": "1"}
    assert {key: pairs[key] for key in expected} == {key: [v] for key, v in expected.items()}
    assert abs(float(pairs["time_updated"][0]) - time.time()) < 60
    assert pairs.keys() <= info.NAMES
    assert list(run_dir().iterdir()) == []


def test_the_folder_and_its_files_are_private(monkeypatch, tmp_path):
    monkeypatch.setenv(folder.RUN_DIR, str(tmp_path / "new" / "run"))
    with make_worker(cluster_with(a=1)) as worker:
        info_when(worker)
        paths = (run_dir().parent, run_dir(), info_path(worker))
        assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600]


def test_a_reader_never_sees_half_a_file():
    with make_worker(cluster_with(a=300)) as worker:
        worker.publish("last", "line")
        info_when(worker, lambda pairs: "last" in pairs)
        path, versions, deadline = info_path(worker), set(), time.monotonic() + 60
        while len(versions) < 30:
            text = path.read_text()
            assert text.startswith("format 1\n")
            assert text.endswith("\nlast line\n")
            assert time.monotonic() < deadline
            versions.add(text)


def test_pairs_are_replaced_appended_and_removed():
    worker = make_worker(cluster_with(a=1))
    worker.publish("app_version", 1)
    worker.publish("app_gone", "soon")
    with worker:
        worker.publish("app_version", "2\npid 1")
        worker.publish("app_gone", None)
        worker.publish("app_tenant", "a", append=True)
        worker.publish("app_tenant", "b", append=True)
        pairs = info_when(worker, lambda pairs: pairs.get("app_tenant") == ["a", "b"])
    assert pairs["app_version"] == ["2\npid 1"]
    assert pairs["pid"] == [str(os.getpid())]
    assert "app_gone" not in pairs


@pytest.mark.parametrize(
    ("key", "value"),
    [("pid", 1), ("two words", 1), ("a\n", 1), ("", 1), ("a", {"k": "v"}), ("a", "x" * 5000)],
)
def test_bad_pairs_are_refused(key, value):
    with pytest.raises(ConfigError):
        make_worker(cluster_with()).publish(key, value)


def test_appending_has_a_limit():
    worker = make_worker(cluster_with())
    for number in range(1000):
        worker.publish("a", number, append=True)
    with pytest.raises(ConfigError, match="1000 values"):
        worker.publish("a", 0, append=True)
    worker.publish("a", "replaced")


@given(st.text(st.characters()) | st.sampled_from(['"', " a", "\x1b[2J", "a\u2028b", "\udcff"]))
def test_any_text_is_one_printable_line_and_comes_back(value):
    text = info.encode([("name", value)])
    assert text[:-1].isprintable()
    assert info.decode(text.encode().decode()) == {"name": [value]}


@pytest.mark.parametrize(("switch", "info_file"), [("0", True), (" OFF ", True), ("1", False)])
def test_either_switch_turns_it_off(monkeypatch, switch, info_file):
    monkeypatch.setenv("PARTITION_DISCOVERY_INFO_FILE", switch)
    with make_worker(cluster_with(a=1), info_file=info_file, http=0):
        time.sleep(0.2)
        assert list(run_dir().iterdir()) == []


def test_an_unclear_switch_is_refused(monkeypatch):
    monkeypatch.setenv("PARTITION_DISCOVERY_INFO_FILE", "never")
    with pytest.raises(ConfigError, match="0 or 1"):
        make_worker(cluster_with()).open()


def test_a_folder_that_cannot_be_made_costs_one_warning(monkeypatch, tmp_path, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv(folder.RUN_DIR, str(tmp_path / "file" / "run"))
    with make_worker(cluster_with(3, a=1)) as worker:
        wait_until(lambda: "cannot write the info file" in caplog.text)
        finish(worker, 3)
        (tmp_path / "file").unlink()
        info_when(worker)
    assert caplog.text.count("cannot write the info file") == 1


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failing_disk_leaves_the_last_file_and_the_worker(monkeypatch, caplog, code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    with make_worker(cluster_with(3, a=1)) as worker:
        info_when(worker)
        with monkeypatch.context() as disk:
            disk.setattr(folder, "privately", fail)
            wait_until(lambda: os.strerror(code) in caplog.text)
            finish(worker, 3)
            assert info_when(worker)["records"] == ["0"]
        info_when(worker, lambda pairs: pairs["records"] == ["3"])


def test_files_that_a_cleaner_removed_come_back():
    with make_worker(cluster_with(a=1)) as worker:
        info_when(worker)
        run_dir().rename(run_dir().with_name(f"{run_dir().name}-gone"))
        wait_until(lambda: folder.live_files(run_dir()) == [info_path(worker)])
        info_when(worker)


def test_other_programs_files_are_left_alone():
    others = [run_dir() / name for name in ("db.lock", "db.info", "notes")]
    for path in others:
        path.touch()
    with make_worker(cluster_with(a=1)) as worker:
        info_when(worker)
        assert folder.live_files(run_dir()) == [info_path(worker)]
    assert sorted(run_dir().iterdir()) == sorted(others)


def test_the_default_folder_is_quiet_and_an_exit_without_close_cleans_it(tmp_path):
    tmp_path.chmod(0o700)
    code = """
worker.open()
from discovery.monitoring.folder import run_dir
while not (found := list(run_dir().glob("*.info"))):
    time.sleep(0.02)
print(found[0])
"""
    done = python(code, PARTITION_DISCOVERY_RUN_DIR="", XDG_RUNTIME_DIR=str(tmp_path))
    assert Path(done.stdout.strip()).parent == tmp_path / "partition-discovery"
    assert list((tmp_path / "partition-discovery").iterdir()) == []
    code = "from discovery.monitoring.folder import run_dir; run_dir()"
    assert python(code, PARTITION_DISCOVERY_RUN_DIR="", XDG_RUNTIME_DIR="").stderr == ""


def test_the_default_loads_no_library_on_the_way_to_the_first_record():
    code = """
from discovery.monitoring import monitor
monitor._HEAD_START = 600
with worker:
    print({"prometheus_client", "http.server", "filelock", "platformdirs"} & sys.modules.keys())
"""
    assert python(code).stdout == "set()\n"
