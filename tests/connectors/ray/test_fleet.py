"""The fleet on a real Ray cluster of two nodes, which keeps to loopback."""

import os
import signal
import time
from contextlib import suppress

import pytest

from connectors.kafka import KafkaSource
from discovery import (
    ConfigError,
    DiscoveryError,
    End,
    FencedError,
    Start,
    Topics,
    Tuning,
    Worker,
)
from tests.support import wait_until

# Ray refuses a smaller object store. Actors that ask for a processor go to the second node.
HEAD = {"num_cpus": 0, "object_store_memory": 80 * 2**20, "include_dashboard": False}
NODE = {"num_cpus": 3, "object_store_memory": 80 * 2**20}
QUICK_TO_NOTICE_DEATH = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 4,
}
TUNING = Tuning(batch_size=5, commit_interval=0.2)


@pytest.fixture(scope="module")
def cluster(kafka, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray asks cloud metadata services.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("PARTITION_DISCOVERY_RUN_DIR", str(home / "run"))
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Or it binds the outside address.
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "")  # Or it reports that statistics are off.
        ray = pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        # In case Ray was imported before the variable was set.
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        cluster = Cluster()
        try:
            cluster.add_node(**HEAD, _system_config=QUICK_TO_NOTICE_DEATH)
            cluster.add_node(**NODE)
            ray.init(address=cluster.address, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture
def source(kafka, name):
    return KafkaSource(kafka.config | {"group.id": name})


@pytest.fixture
def make_fleet(cluster, source, name, tmp_path):
    from connectors.ray import RayFleet

    def write_down(batch):
        with (tmp_path / "seen").open("a") as seen:
            seen.write("".join(f"{record.value().decode()}\n" for record in batch))

    def make_fleet(count, before=None, **options):
        def handle(batch):
            if before:
                before(batch)
            write_down(batch)

        defaults = {"source": source, "topics": Topics.matching(f"{name}.*"), "handler": handle}
        defaults |= {"tuning": TUNING, "actor_options": {"num_cpus": 1}}
        return RayFleet(count=count, **defaults | options)

    return make_fleet


@pytest.fixture
def seen(tmp_path):
    (tmp_path / "seen").touch()
    return lambda: (tmp_path / "seen").read_text().split()


def fill(kafka, topic, label, partitions):
    values = []
    for partition in range(partitions):
        kafka.produce(topic, mine := [f"{label}-{partition}-{n}" for n in range(20)], partition)
        values += mine
    return values


def test_nothing_is_lost_when_an_actor_and_then_a_node_are_killed(
    cluster, kafka, name, make_fleet, seen, tmp_path
):
    def hold_up(batch):
        """So that each kill finds batches that were taken and are not finished."""
        while (tmp_path / "hold").exists():
            (tmp_path / f"held-{batch.partition.id}").touch()
            time.sleep(0.05)

    def kill_mid_batch(label, kill):
        (tmp_path / "hold").touch()
        sent = fill(kafka, name, label, 2)
        wait_until(lambda: len(list(tmp_path.glob("held-*"))) == 2)
        before = fleet.status(30)
        kill(before)
        (tmp_path / "hold").unlink()
        wait_until(lambda: set(sent) <= set(seen()), 120)
        for marker in tmp_path.glob("held-*"):
            marker.unlink()
        return before, fleet.status(30)

    def replace_the_node(_):
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        wait_until(lambda: {s.state for s in fleet.status(0.2)} == {"unreachable"})
        cluster.add_node(**NODE)

    kafka.create_topic(name, 2)
    with make_fleet(2, hold_up) as fleet:
        before, after = kill_mid_batch("actor", lambda all: os.kill(all[0].pid, signal.SIGKILL))
        assert [old.pid == new.pid for old, new in zip(before, after, strict=True)] == [False, True]
        before, after = kill_mid_batch("node", replace_the_node)
        assert {s.node_id for s in before}.isdisjoint(s.node_id for s in after)
        assert {(s.state, s.host) for s in after} == {("running", "127.0.0.1")}
    assert [offset for offset, _ in kafka.committed(name).values()] == [40, 40]


def test_a_resize_neither_loses_nor_repeats(kafka, name, make_fleet, seen):
    kafka.create_topic(name, 3)
    sent = fill(kafka, name, "one", 3)
    with make_fleet(1) as fleet:
        wait_until(seen)
        with pytest.raises(ConfigError):
            fleet.resize(0)
        assert not fleet.wait(timeout=0)
        fleet.resize(3)
        sent += fill(kafka, name, "three", 3)
        wait_until(lambda: set(seen()) == set(sent))
        owned = [[p.partition.id for p in s.worker.partitions] for s in fleet.status(30)]
        assert owned == [[0], [1], [2]]
    assert sorted(seen()) == sorted(sent)
    assert [status.state for status in fleet.status()] == ["stopped"] * 3


def test_a_hint_finds_a_topic_before_any_poll(kafka, name, make_fleet, seen):
    with make_fleet(2, hints=True, discovery_interval=10**6) as fleet:
        kafka.create_topic(name, 2)
        sent = fill(kafka, name, "new", 2)
        assert not seen()
        assert len(fleet.notify(name).reached) == 2
        wait_until(lambda: set(seen()) == set(sent))


def test_a_bounded_read_outlasts_a_failing_handler(kafka, name, make_fleet, seen, tmp_path):
    def fail_once(batch):
        with suppress(FileNotFoundError):
            (tmp_path / "trap").unlink()
            raise ValueError("only once")

    (tmp_path / "trap").touch()
    kafka.create_topic(name)
    sent = fill(kafka, name, "a", 1)
    with make_fleet(1, fail_once, end=End.latest()) as fleet:
        assert fleet.wait(60)
        assert [(status.state, status.error) for status in fleet.status()] == [("completed", None)]
    assert seen() == sent


def test_an_async_handler_that_keeps_failing_is_reported(kafka, name, make_fleet):
    async def fail(batch):
        raise ValueError("a poisoned record")

    kafka.create_topic(name)
    fill(kafka, name, "a", 1)
    fleet = make_fleet(1, handler=fail, max_restarts=1)
    with pytest.raises(DiscoveryError, match="a poisoned record"), fleet:
        fleet.wait(60)


def test_a_fenced_actor_stays_down(kafka, name, make_fleet, source):
    kafka.create_topic(name)
    with pytest.raises(FencedError), make_fleet(1) as fleet:
        shard = fleet.status(30)[0].shard
        wait_until(lambda: kafka.committed(name))
        with Worker(source, Topics.matching(f"{name}.*"), shard, tuning=TUNING):
            fleet.wait(60)
    assert [status.state for status in fleet.status()] == ["failed"]


def test_a_fleet_that_cannot_start_says_why(kafka, name, make_fleet):
    with pytest.raises(DiscoveryError, match="does not exist"):
        make_fleet(1, topics=Topics.named(name), end=End.latest()).start()
    with pytest.raises(DiscoveryError, match="room for every actor"):
        make_fleet(1, actor_options={"num_gpus": 1}).start(timeout=0)


def test_wrong_calls_are_refused_before_any_actor_starts(kafka, make_fleet):
    groupless = KafkaSource(kafka.config)
    for options in (
        {"count": 0},
        {"count": 1, "handler": "app:handle"},
        {"count": 1, "discovery_interval": -1},
        {"count": 1, "source": groupless, "start": Start.latest()},
    ):
        with pytest.raises(ConfigError):
            make_fleet(**options)
    with pytest.raises(ConfigError, match="hints=True"):
        make_fleet(1).notify("a")
    with pytest.raises(ConfigError, match="no group"):
        make_fleet(1, source=groupless).resize(2)
