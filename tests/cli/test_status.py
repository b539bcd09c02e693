import os
import pty
import re
import select
import signal
from contextlib import ExitStack

import pytest

from connectors.kafka import KafkaSource
from discovery import Shard, Topics, Tuning, Worker, ownership
from discovery.group.survey import Survey
from discovery.testing import MemorySource
from tests.cli.running import run, started
from tests.monitoring.watched import cluster_with, finish
from tests.support import wait_until


def worker(kafka, name, shard, *, topics=None, exactly_once=False, **options):
    settings = {"bootstrap.servers": kafka.servers, "group.id": name}
    source = KafkaSource(settings, exactly_once=exactly_once)
    return Worker(source, topics or Topics.matching(f"{name}-.*"), Shard.parse(shard), **options)


def status(kafka, name, *more):
    return run("status", "-b", kafka.servers, "-G", name, *more)


def test_a_fleet_from_sound_to_stopped(kafka, name):
    kafka.create_topic(f"{name}-a", 2)
    kafka.produce(f"{name}-a", ["x"] * 5, partition=0)
    kafka.produce(f"{name}-a", ["x"] * 8, partition=1)
    with worker(kafka, name, "0/3") as first:
        finish(first, 5)
        first.commit()
        with worker(kafka, name, "1/3") as second:
            done = status(kafka, name, "--json", "--partitions")
            text = status(kafka, name, "--partitions")
        stopped = status(kafka, name)
        instances = [first.status().instance, second.status().instance, None]

    (report,) = done.json_lines()
    assert (done.code, report["ok"], report["lag"], report["count"]) == (0, True, 8, 3)
    assert [shard["instance"] for shard in report["shards"]] == instances
    assert [(s["state"], s["partitions"], s["lag"]) for s in report["shards"]] == [
        ("live", 1, 0),
        ("live", 1, 8),
        ("idle", 0, None),
    ]
    assert [(p["committed"], p["end"]) for p in report["partitions"]] == [(5, 5), (0, 8)]
    assert (text.code, text.stderr) == (0, "")
    assert text.stdout.splitlines()[-1].split() == [f"{name}-a", "1", "1/3", "yes", "0", "8", "8"]
    assert stopped.code == 1
    assert f"nobody reads {name}-a[1]" in stopped.stdout
    assert re.search(r"(?m)^1/3 +stopped ", stopped.stdout)


@pytest.mark.parametrize("named", [False, True])
def test_a_shard_that_never_started_is_missed_with_its_whole_topic(kafka, name, named):
    candidates = [f"{name}-{number}" for number in range(50)]
    names = [next(t for t in candidates if ownership.spread(t, 0, 2) == index) for index in (0, 1)]
    for topic in names:
        kafka.create_topic(topic)
    topics = Topics.named(*names) if named else None
    with worker(kafka, name, "0/2", topics=topics, rule=ownership.spread):
        done = status(kafka, name, "--json")
    assert done.code == 1
    assert done.json_lines()[0]["problems"] == [
        {"kind": "missing", "message": "no worker is running as shard 1/2: start it"},
        {"kind": "unread", "message": f"nobody reads {names[1]}[0]"},
    ]


def test_looking_does_not_disturb_a_transactional_worker(kafka, name):
    kafka.create_topic(f"{name}-a")
    settings = {"bootstrap.servers": kafka.servers, "group.id": name}
    survey = Survey(KafkaSource(settings, exactly_once=True), None)
    with worker(kafka, name, "0/1", exactly_once=True) as reader, survey.connected():
        wait_until(lambda: not survey.take().problems)
        kafka.produce(f"{name}-a", ["x"])
        finish(reader, 1)
        reader.commit()


def test_watch_in_a_terminal_shows_rates_and_a_death(kafka, name):
    kafka.create_topic(f"{name}-a")
    kafka.produce(f"{name}-a", ["x"] * 50)
    screen = b""
    terminal, device = pty.openpty()

    def shows(pattern):
        nonlocal screen
        while select.select([terminal], [], [], 0)[0]:
            screen += os.read(terminal, 2**16)
        return re.search(pattern, re.sub(rb"\x1b\[[0-9;?]*[a-zA-Z]", b"", screen).decode())

    call = ("status", "-b", kafka.servers, "-G", name, "--watch", "--interval", 0.1)
    env = {"TERM": "xterm", "COLUMNS": "80", "LINES": "24", "PYTHONUTF8": "1"}
    with ExitStack() as stack:
        stack.callback(os.close, terminal)
        stack.callback(os.close, device)
        reader = worker(kafka, name, "0/1", tuning=Tuning(heartbeat_interval=0.2))
        stack.enter_context(reader)
        watch = stack.enter_context(started(*call, stdout=device, env=env))
        watch.wait_until(lambda: shows(r"live .* 50  ■+\r"))
        finish(reader, 50)
        watch.wait_until(lambda: shows(r"live .* ago +1 +[1-9]\d* +0\r"))
        reader.close()
        watch.wait_until(lambda: shows("problem: shard 0/1 closed"))
        watch.process.send_signal(signal.SIGINT)
        wait_until(lambda: shows("$") and watch.code is not None)
        assert (watch.code, watch.stderr) == (0, "")


def test_watch_outlasts_an_outage(fragile_kafka, name):
    call = ("status", "-b", fragile_kafka.servers, "-G", name, "--watch", "--interval", 0.1)
    with started(*call, "--json") as watch:

        def first_problem():
            return watch.json_lines()[-1]["problems"][0]["kind"]

        watch.wait_until(watch.lines)
        fragile_kafka.kill()
        watch.wait_until(lambda: first_problem() == "no-answer")
        fragile_kafka.heal()
        watch.wait_until(lambda: first_problem() == "no-workers")
        assert watch.stop() == 0


def test_any_source_will_do_and_a_silent_worker_is_dead():
    cluster = cluster_with(3, a=1)
    source = MemorySource(cluster, "g")
    survey = Survey(source, None)
    options = {"tuning": Tuning(heartbeat_interval=0.05)}
    with Worker(source, Topics.named("a"), Shard(0, 1), **options):
        left_by_a_kill = cluster.commits["g"].copy()
    cluster.commits["g"] = left_by_a_kill
    with survey.connected():
        wait_until(lambda: survey.take().shards[0].state == "dead")
        assert survey.take().lag == 3


def test_wrong_calls(kafka, name):
    assert "-G GROUP" in run("status", "-b", kafka.servers).error()
    assert "--interval" in status(kafka, name, "--watch", "--interval", 0).error()
    unknown = status(kafka, name)
    assert unknown.code == 1
    assert "no worker has a claim" in unknown.stdout
