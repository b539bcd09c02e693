import socket
from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.brokers import start_proxied_cluster
from tests.conftest import _run_or_skip
from tests.support import wait_until


@pytest.fixture(scope="module")
def cluster():
    yield from _run_or_skip(start_proxied_cluster())


@pytest.fixture
def tls_cluster():
    yield from _run_or_skip(start_proxied_cluster(tls=True))


def first_value(cluster, topic):
    with closing(Consumer(cluster.config | {"group.id": topic})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return wait_until(lambda: consumer.consume(timeout=0.1))[0].value()


def test_clients_go_through_the_link_and_the_harness_goes_around_it(cluster, name):
    link, value = cluster.links[1], bytes(500_000)
    link.black_hole()
    cluster.create_topic(name)
    cluster.produce(name, [value])
    cluster.heal()
    assert name in cluster.admin.list_topics(timeout=30).topics
    with pytest.raises(KafkaException):
        AdminClient(cluster.config).list_topics(timeout=1)
    cluster.heal_links()
    before = link.to_client.bytes
    assert first_value(cluster, name) == value
    assert link.to_client.bytes - before > len(value)


def test_a_link_can_carry_tls(tls_cluster, name):
    value = bytes(500_000)
    tls_cluster.create_topic(name)
    tls_cluster.produce(name, [value])
    assert tls_cluster.config["security.protocol"] == "SSL"
    assert first_value(tls_cluster, name) == value
    assert tls_cluster.links[1].to_client.bytes > len(value)


def test_the_size_of_a_log_follows_what_is_written(cluster, name):
    cluster.create_topic(name)
    assert cluster.log_bytes(name) == 0
    cluster.produce(name, [bytes(5000)])
    assert 5000 < cluster.log_bytes(name) < 5100


def test_the_same_bootstrap_address_leads_to_a_readdressed_node(cluster, name):
    cluster.create_topic(name)
    cluster.produce(name, [b"kept"])
    servers, (host, old_port) = cluster.servers, cluster.advertised_address().split(":")
    cluster.readdress()
    assert cluster.servers == servers
    broker = AdminClient(cluster.config).list_topics(timeout=30).brokers[1]
    assert f"{broker.host}:{broker.port}" == cluster.advertised_address()
    assert first_value(cluster, name) == b"kept"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, int(old_port)))
