import json
import socket
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from connectors.kafka import KafkaSource
from discovery import (
    Commit,
    ConfigError,
    FencedError,
    Monitoring,
    Partition,
    Shard,
    Topics,
    Tuning,
    Worker,
)
from discovery.model.address import Address
from discovery.model.status import HintStatus, HintTraffic
from discovery.monitoring import health, info, server
from discovery.monitoring.metrics import PREFIX, families
from discovery.monitoring.server import Page, as_flume
from discovery.testing import MemorySource
from tests.monitoring.snapshots import channel, snapshot
from tests.monitoring.watched import cluster_with, finish, get, make_worker, metric, samples
from tests.support import wait_until


def lags(worker):
    found = samples(get(worker.http_port, "/metrics")[1], "lag")
    return {(s.labels["topic"], int(s.labels["partition"])): s.value for s in found}


def probe(worker, path):
    return get(worker.http_port, path)[0]


def test_a_kafka_worker_through_reading_and_an_outage(fragile_kafka, name):
    fragile_kafka.create_topic(name, 2)
    fragile_kafka.produce(name, ["x" * 100] * 30)
    source = KafkaSource({"bootstrap.servers": fragile_kafka.servers, "group.id": name})
    options = {"tuning": Tuning(lag_interval=0.1), "monitoring": Monitoring(http=0, stuck_after=1)}
    with Worker(source, Topics.named(name), Shard(0, 1), **options) as worker:
        wait_until(lambda: lags(worker) == {(name, 0): 30, (name, 1): 0})
        finish(worker, 30)
        worker.commit()
        assert lags(worker) == {(name, 0): 0, (name, 1): 0}
        assert metric(worker, "records_total") == 30
        assert 3000 <= metric(worker, "bytes_total") < 6000
        assert metric(worker, "partitions_owned") == 2
        assert metric(worker, "commits_total") >= 2
        assert metric(worker, "round_seconds_total") > 0
        assert get(worker.http_port, "/readyz") == (200, "ok\n")

        fragile_kafka.kill()
        wait_until(lambda: probe(worker, "/readyz") == 503, 60)
        assert probe(worker, "/healthz") == 200
        assert lags(worker) == {}
        assert metric(worker, "round_failures_total") + metric(worker, "commit_failures_total") > 0
        fragile_kafka.heal()
        wait_until(lambda: probe(worker, "/readyz") == 200, 60)


def test_the_channel_is_counted_alike_for_prometheus_and_flume():
    before = time.time()
    with make_worker(cluster_with(10, a=1), http="127.0.0.1:0") as worker:
        worker.poll(30).rollback()
        assert (metric(worker, "channel_size"), metric(worker, "channel_in_flight")) == (10, 0)
        batch = worker.poll(30)
        assert (metric(worker, "channel_size"), metric(worker, "channel_in_flight")) == (0, 10)
        batch.ack()
        assert metric(worker, "channel_rollbacks_total") == 1
        attempts = metric(worker, "channel_take_attempts_total")
        ((name, fields),) = json.loads(get(worker.http_port, "/metrics.json")[1]).items()
    assert name == "CHANNEL.worker"
    assert before - 1 < int(fields.pop("StartTime")) / 1000 < time.time()
    assert attempts >= 20
    assert fields == {
        "Type": "CHANNEL",
        "StopTime": "0",
        "ChannelSize": "0",
        "ChannelCapacity": "50000",
        "ChannelFillPercentage": "0.0",
        "EventPutAttemptCount": "10",
        "EventPutSuccessCount": "10",
        "EventTakeAttemptCount": f"{attempts:.0f}",
        "EventTakeSuccessCount": "10",
    }


def test_the_fill_is_a_percentage_of_waiting_records():
    flume = as_flume(channel(capacity=5, size=3, in_flight=1), started=0)
    assert flume["CHANNEL.worker"]["ChannelFillPercentage"] == "60.0"


def test_a_series_goes_with_its_partition_and_names_stay_text():
    odd = 'b"\\\n} 1'
    cluster = cluster_with(2, a=1, **{odd: 1, "c\udcff": 1})
    with make_worker(cluster, http=0) as worker:
        wait_until(lambda: lags(worker) == {("a", 0): 2, (odd, 0): 2, ("c\\udcff", 0): 2})
        cluster.delete_topic(odd)
        wait_until(lambda: metric(worker, "partitions_owned") == 2)
        assert (odd, 0) not in lags(worker)


def test_what_is_unknown_has_no_series_and_hints_have_theirs():
    def values(status):
        reading = health.Watchdog(1).read(status, 0)
        found = {s.name: s.value for family in families([reading]) for s in family.samples}
        return found, dict(info.describe(reading, None, 0, 0, 1))

    status = snapshot()
    found, pairs = values(replace(status, partitions=(replace(status.partitions[0], end=None),)))
    assert not [name for name in found if "lag" in name or "hints" in name]
    assert pairs["lag"] is pairs["transports_hints_port"] is None

    found, pairs = values(snapshot(hints=HintStatus(4243, HintTraffic(7), HintTraffic(drops=2))))
    assert found[PREFIX + "hints_sent_messages_total"] == pairs["hints_sent_messages"] == 7
    assert found[PREFIX + "hints_received_drops_total"] == 2
    assert pairs["transports_hints_port"] == 4243


def test_loss_is_counted():
    cluster = cluster_with(10, a=1)
    cluster.commits["billing"][Partition("a", 0)] = Commit(2)
    cluster.delete_records("a", 0, 5)
    with make_worker(cluster, http=0, on_data_loss="continue") as worker:
        finish(worker, 5)
        assert metric(worker, "data_losses_total") == 1


def test_a_fenced_worker_is_counted_and_unhealthy():
    cluster = cluster_with(a=1)
    with make_worker(cluster, http=0) as first, make_worker(cluster):
        with pytest.raises(FencedError):
            first.poll(30)
        assert get(first.http_port, "/healthz") == (503, "failed with FencedError\n")
        assert metric(first, "fencings_total") == 1


@pytest.mark.parametrize("takes", [False, True], ids=["takes nothing", "finishes nothing"])
def test_a_stuck_application_fails_the_probe_until_it_pauses_or_moves(takes):
    with make_worker(cluster_with(3, a=1), http=0, stuck_after=0.1) as worker:
        batch = takes and worker.poll(30)
        wait_until(lambda: probe(worker, "/healthz") == 503)
        worker.pause("a")
        assert probe(worker, "/healthz") == 200
        worker.resume("a")
        wait_until(lambda: probe(worker, "/healthz") == 503)
        (batch or worker.poll(30)).ack()
        assert probe(worker, "/healthz") == 200
        time.sleep(0.3)
        assert probe(worker, "/healthz") == 200


@pytest.mark.parametrize("call", ["read", "get_all_topics"], ids=["reader", "control"])
def test_a_hung_background_loop_fails_the_probe(monkeypatch, call):
    monkeypatch.setattr(health, "LONGEST_STEP", 0.1)
    cluster, released, real = cluster_with(a=1), threading.Event(), getattr(MemorySource, call)
    with make_worker(cluster, http=0, stuck_after=0.1) as worker:
        worker.poll(0)
        monkeypatch.setattr(MemorySource, call, lambda *args: released.wait(60) and real(*args))
        cluster.produce("a", ["x"] * (call == "read"))
        try:
            wait_until(lambda: "loop has hung" in get(worker.http_port, "/healthz")[1])
        finally:
            released.set()
        wait_until(lambda: "loop has hung" not in get(worker.http_port, "/healthz")[1])


def test_workers_share_a_registry_and_leave_it_as_they_found_it():
    registry, cluster = CollectorRegistry(), cluster_with(a=1)
    Gauge("mine", "The application's own", registry=registry)
    before = generate_latest(registry)
    with make_worker(cluster, None, registry=registry, http=0) as first:
        with make_worker(cluster, None, registry=registry):
            text = get(first.http_port, "/metrics")[1]
        assert len(samples(generate_latest(registry).decode(), "partitions_owned")) == 1
    assert len({s.labels["worker"] for s in samples(text, "partitions_owned")}) == 2
    assert text.count(f"# TYPE {PREFIX}partitions_owned ") == 1
    assert "\nmine 0.0\n" in text
    assert generate_latest(registry) == before


def test_workers_with_ports_of_their_own_show_only_themselves():
    cluster = cluster_with(a=1, b=3)
    with (
        make_worker(cluster, topics=Topics.named("a"), http=0) as first,
        make_worker(cluster, topics=Topics.named("b"), http=0) as second,
    ):
        assert [metric(each, "partitions_owned") for each in (first, second)] == [1, 3]
        assert probe(first, "/healthz?verbose") == 200
        assert probe(first, "/other") == 404


def test_a_port_in_use_is_refused_and_is_free_again_after_close():
    cluster, registry = cluster_with(a=1), CollectorRegistry()
    with make_worker(cluster, http=0) as first:
        port = first.http_port
        with pytest.raises(ConfigError, match=f"cannot serve HTTP on 127.0.0.1:{port}"):
            make_worker(cluster, http=port, registry=registry).open()
        silent_client = socket.create_connection(("127.0.0.1", port))
        assert probe(first, "/healthz") == 200
    with silent_client, make_worker(cluster, http=port) as second:
        assert probe(second, "/healthz") == 200
    assert first.http_port is None
    assert generate_latest(registry) == b""


@pytest.mark.parametrize(
    "options",
    [
        {"http": "localhost"},
        {"http": "localhost:70000"},
        {"http": True},
        {"registry": "default"},
        {"info_file": "/some/path"},
        {"stuck_after": 0},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigError):
        Monitoring(**options)


def test_idle_connections_give_way_to_a_probe(monkeypatch):
    monkeypatch.setattr(server._Handler, "timeout", 600)
    with closing(server.Server(Address.parse(0), lambda _: Page(b"ok"))) as http, ExitStack() as s:
        oldest, *_ = (
            s.enter_context(socket.create_connection(("127.0.0.1", http.address.port), 30))
            for _ in range(server.MOST_CONNECTIONS)
        )
        assert get(http.address.port, "/healthz")[0] == 200
        assert oldest.recv(1) == b""
