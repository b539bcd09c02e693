import pytest
from confluent_kafka.admin import AdminClient


def visible_topics(config):
    return AdminClient(config).list_topics(timeout=30).topics


def test_tls_clients_trust_the_generated_certificate(secured_kafka, name):
    secured_kafka.create_topic(name)
    assert name in visible_topics(secured_kafka.ssl_config())


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "OAUTHBEARER"])
def test_the_sasl_user_sees_a_topic_only_while_granted(secured_kafka, name, mechanism):
    config = secured_kafka.sasl_config(mechanism)
    secured_kafka.create_topic(name)
    secured_kafka.grant("topic", name)
    assert name in visible_topics(config)
    secured_kafka.revoke("topic", name)
    assert name not in visible_topics(config)
