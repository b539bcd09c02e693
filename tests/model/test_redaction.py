"""The command and the Kafka connector hide the same settings."""

import pytest

from connectors.kafka.client.settings import Settings
from discovery import ConfigError
from discovery.cli.redaction import refuse_stray_secrets
from discovery.source import redact

SECRET = "hunter2"
JAAS = "sasl.jaas.config"
KEYS = [
    "sasl.password",
    "ssl.key.password",
    "ssl.keystore.password",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.assertion.private.key.passphrase",
    "sasl.oauthbearer.config",
    "ssl.key.pem",
    "ssl.certificate.pem",
    "ssl.ca.pem",
    "ssl_key",
]


@pytest.mark.parametrize("key", [*KEYS, JAAS])
def test_the_command_refuses_a_stray_secret_without_quoting_it(key):
    for word in (f"{key}={SECRET}", f"--rule={key} = {SECRET}", f"-t{key}={SECRET}"):
        with pytest.raises(ConfigError, match="holds a setting") as raised:
            refuse_stray_secrets(["consume", "-X", f"{key}={SECRET}", word])
        assert "number 4" in str(raised.value)
        assert SECRET not in str(raised.value)


@pytest.mark.parametrize("word", ["secrets", "--pattern=secret.*", "client.id=password"])
def test_a_word_that_only_mentions_a_secret_is_not_the_one_refused(word):
    with pytest.raises(ConfigError, match="number 2"):
        refuse_stray_secrets([word, f"sasl.password={SECRET}"])


@pytest.mark.parametrize("key", KEYS)
def test_kafka_masks_the_value_in_what_the_client_says(key):
    settings = Settings({"bootstrap.servers": "127.0.0.1:9092", "client.id": "mine", key: SECRET})
    assert settings.redact(f"mine cannot use {SECRET}") == "mine cannot use ***"


def test_a_jaas_line_is_masked_too_though_kafka_refuses_it_sooner():
    assert redact(f"cannot use {SECRET}", {JAAS: SECRET}) == "cannot use ***"
