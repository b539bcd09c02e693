"""TLS and SASL on real listeners."""

import logging
import time
import traceback

import pytest

from connectors.kafka import KafkaPartitionDiscoverer, KafkaSource
from discovery import Disconnected, Partition, Reconnected, SourceError, Topics, Worker
from tests.brokers.secured import PASSWORD, generate_keystore, unsigned_token
from tests.connectors.kafka.workers import ALONE, Application, offsets_of

WRONG = "not-the-password"


@pytest.fixture
def topic(secured_kafka, name):
    secured_kafka.create_topic(name)
    secured_kafka.produce(name, ["a"])
    secured_kafka.grant("topic", name)
    secured_kafka.grant("group", name)
    return name


@pytest.mark.parametrize("way", ["TLS", "PLAIN", "SCRAM-SHA-256", "OAUTHBEARER"])
def test_a_worker_reads_and_commits(secured_kafka, topic, way, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    config = secured_kafka.ssl_config() if way == "TLS" else secured_kafka.sasl_config(way)
    source = KafkaSource(config | {"group.id": topic})
    with Application(source, Topics.matching(topic)) as app:
        app.until_read("a")
        secured_kafka.grow_topic(topic, 2)
        secured_kafka.produce(topic, ["b"], partition=1)
        app.until_read("b")
    assert offsets_of(secured_kafka, topic) == {(topic, 0): 1, (topic, 1): 1}
    assert PASSWORD not in f"{caplog.text} {app.seen} {secured_kafka.committed(topic)}"
    assert capfd.readouterr() == ("", "")


def test_the_clients_own_debug_log_holds_no_password(secured_kafka, topic, capfd):
    config = secured_kafka.sasl_config() | {"debug": "all"}
    with Application(KafkaSource(config), Topics.named(topic)) as app:
        app.until_read("a")
    log = capfd.readouterr().err
    assert "sasl.password" in log
    assert PASSWORD not in log


def at(listener, cluster):
    return {"bootstrap.servers": cluster.address(1, listener)}


def trusting_another(cluster, folder):
    generate_keystore(folder)
    return cluster.ssl_config() | {"ssl.ca.location": str(folder / "certificate.pem")}


def with_token(cluster, token):
    return cluster.sasl_config("OAUTHBEARER") | {"oauth_cb": lambda _: (token, time.time() + 60)}


MISTAKES = {
    "plain password": (lambda c, _: c.sasl_config("PLAIN", WRONG), "Invalid username or password"),
    "scram password": (lambda c, _: c.sasl_config("SCRAM-SHA-256", WRONG), "invalid credentials"),
    "mechanism": (lambda c, _: c.sasl_config("SCRAM-SHA-512"), "Unsupported SASL mechanism"),
    "token": (lambda c, _: with_token(c, WRONG), "SASL authentication error"),
    "certificate": (trusting_another, "certificate verify failed"),
    "plaintext to tls": (lambda c, _: at("SSL", c), "security.protocol=PLAINTEXT"),
    "plaintext to sasl": (lambda c, _: at("SASL_PLAINTEXT", c), "security.protocol=PLAINTEXT"),
    "tls to plaintext": (
        lambda c, _: c.ssl_config() | c.config,
        "SSL (handshake failed|connection closed by peer).*security.protocol",
    ),
    "sasl to plaintext": (lambda c, _: c.sasl_config() | c.config, "mechanism handshake failed"),
    "sasl to tls": (lambda c, _: c.sasl_config() | at("SSL", c), "protocol=SASL_PLAINTEXT"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_fails_within_seconds_naming_the_cause(secured_kafka, tmp_path, mistake, capfd):
    configure, cause = MISTAKES[mistake]
    worker = Worker(KafkaSource(configure(secured_kafka, tmp_path)), Topics.named("a"), ALONE)
    began = time.monotonic()
    with pytest.raises(SourceError, match=cause) as caught:
        worker.open()
    assert time.monotonic() - began < 15
    assert str(caught.value).isprintable()
    shown = "".join(traceback.format_exception(caught.value))
    assert WRONG not in shown
    assert PASSWORD not in shown
    assert capfd.readouterr() == ("", "")


def test_discovery_alone_serves_the_token_callback(secured_kafka, topic):
    config = secured_kafka.sasl_config("OAUTHBEARER")
    with KafkaPartitionDiscoverer(config, Topics.matching(topic), ALONE) as discoverer:
        assert discoverer.discover_partitions() == [Partition(topic, 0)]


def test_tokens_are_renewed_and_an_outage_of_their_service_is_outlasted(secured_kafka, topic):
    calls, down = [], False

    def short_lived_token(config):
        calls.append(config)
        if down:
            raise ConnectionError
        return unsigned_token(config)[0], time.time() + 3

    config = secured_kafka.sasl_config("OAUTHBEARER") | {"oauth_cb": short_lived_token}
    with Application(KafkaSource(config | {"group.id": topic}), Topics.named(topic)) as app:
        app.until_read("a")
        at_first = len(calls)
        app.until(lambda: len(calls) >= 2 * at_first)
        down = True
        secured_kafka.kill()  # Every client now has to log in again.
        app.until_event(Disconnected)
        secured_kafka.heal()
        secured_kafka.produce(topic, ["b"])
        down = False
        app.until_read("b")
        app.until_event(Reconnected)
    assert app.values == ["a", "b"]
    assert offsets_of(secured_kafka, topic) == {(topic, 0): 2}
