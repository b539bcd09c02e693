"""The user's librdkafka settings: checked once, and kept out of every message."""

import logging
import os
import re
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from connectors.kafka.forks import Client, make_client
from connectors.kafka.tokens import TokenError, primed
from discovery import ConfigError

_DEFAULTS = {
    "client.id": "partition-discovery",
    # librdkafka's own 30 s and 60 s would hide a frozen broker for over a minute.
    "socket.connection.setup.timeout.ms": 5000,
    "socket.timeout.ms": 10_000,
    "reconnect.backoff.max.ms": 1000,
    "socket.nagle.disable": True,
}

# Level 0 still has fatal errors, which reach the caller anyway.
_QUIET = {"log_level": 0, "logger": logging.Logger("librdkafka", logging.CRITICAL + 1)}

# Each with the one value that is harmless, if there is one, and what to do instead.
_REFUSED = {
    "enable.auto.commit": ("false", "the worker commits by itself, once a batch is finished"),
    "auto.offset.reset": ("error", "use start= (--start) and on_data_loss= (--on-data-loss)"),
    "allow.auto.create.topics": ("false", "create topics yourself; the worker waits for them"),
    "transactional.id": (None, "use KafkaSource(..., exactly_once=True), which makes one a shard"),
    "default.topic.config": (None, "give its entries as settings of their own"),
    "on_commit": (None, "call worker.commit(), or watch for CommitFailed in on_event"),
}

_JAVA_ONLY = {
    "sasl.jaas.config": "sasl.username and sasl.password",
    "sasl.login.callback.handler.class": "sasl.oauthbearer.method=oidc, or oauth_cb",
    "sasl.client.callback.handler.class": "oauth_cb",
    "ssl.truststore.location": "ssl.ca.location, with a PEM file",
    "ssl.truststore.password": "ssl.ca.location, with a PEM file and no password",
    "ssl.truststore.type": "ssl.ca.location, with a PEM file",
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.type": "ssl.keystore.location alone, with a PKCS#12 file",
    "ssl.keystore.key": "ssl.key.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.protocol": "security.protocol alone",
    "ssl.enabled.protocols": "security.protocol alone",
    "key.deserializer": "your own deserializer on record.key()",
    "value.deserializer": "your own deserializer on record.value()",
    "key.serializer": "your own serializer before batch.send()",
    "value.serializer": "your own serializer before batch.send()",
    "schema.registry.url": "a SchemaRegistryClient of your own",
    "basic.auth.credentials.source": "a SchemaRegistryClient of your own",
    "basic.auth.user.info": "a SchemaRegistryClient of your own",
    "max.poll.records": "Tuning(batch_size=...)",
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "default.api.timeout.ms": "socket.timeout.ms",
    "receive.buffer.bytes": "socket.receive.buffer.bytes",
    "send.buffer.bytes": "socket.send.buffer.bytes",
    "max.request.size": "message.max.bytes",
    "buffer.memory": "queue.buffering.max.kbytes",
    "exclude.internal.topics": "nothing: patterns leave internal topics out",
}

_FUNCTIONS = {"error_cb", "oauth_cb", "stats_cb", "throttle_cb"}
_FILES = {
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.keystore.location",
    "ssl.crl.location",
    "ssl.ca.location",
}

_KEY = re.compile(r"[\w.-]*")
_SECRET = re.compile(r"password|secret|passphrase|\.pem$|ssl_key|oauthbearer\.config")
# Where librdkafka quotes only part of a value: the rest of a token's settings, or a URL's login.
_QUOTED_SECRET = re.compile(r"(?<=oauthbearer\.config[ :]).*|(?<=://)[^/\s]*(?=@)", re.DOTALL)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ADDRESS = re.compile(r"((?P<scheme>\w+)://)?(\[[\w:.%]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?", re.ASCII)


class Settings:
    def __init__(self, config: Mapping[str, Any]) -> None:
        if not isinstance(config, Mapping) or not all(isinstance(key, str) for key in config):
            raise ConfigError(
                'Kafka settings are a dict, such as {"bootstrap.servers": "host:9092"}'
            )
        for key, value in config.items():
            _check(key, value)
        self._config = dict(config)
        self.protocol = str(config.get("security.protocol") or "plaintext").upper()
        servers = config.get("bootstrap.servers", config.get("metadata.broker.list"))
        self.servers = _servers(servers, self.protocol)
        if self.protocol.startswith("SASL_"):
            _check_sasl(config)
        self._config.pop("metadata.broker.list", None)
        self.has_callbacks = any(config.get(key) for key in (*_FUNCTIONS, "logger"))
        self.group: str | None = self._config.pop("group.id", None)
        if self.group is not None and not (isinstance(self.group, str) and self.group):
            raise ConfigError("group.id must be a name; leave it out to commit nothing")

    def __repr__(self) -> str:
        return f"<Kafka settings for {self.servers}>"

    def get(self, key: str, default: Any = None) -> Any:
        return self._config.get(key, default)

    def client(
        self,
        kind: type[Client],
        defaults: Mapping[str, Any] | None = None,
        forced: Mapping[str, Any] | None = None,
    ) -> Client:
        """Make a client. The user's settings outrank `defaults`, and `forced` outranks them."""
        # Unless asked for, librdkafka's own log stays off stderr: failures come as events.
        quiet = {} if self._config.keys() & {"debug", "logger"} else _QUIET
        config = {
            **_DEFAULTS,
            **quiet,
            **(defaults or {}),
            **self._config,
            "bootstrap.servers": self.servers,
            "allow.auto.create.topics": False,
            **(forced or {}),
        }
        if config.get("oauth_cb") and self.protocol.startswith("SASL_"):
            config["oauth_cb"] = primed(config["oauth_cb"], config.get("sasl.oauthbearer.config"))
        try:
            return make_client(kind, config)
        except (KafkaException, TypeError, ValueError) as error:
            raise self._explain(error) from None

    def redact(self, text: str) -> str:
        for key, value in self._config.items():
            # Masking a very short one would garble the text and, by where, give it away.
            if _SECRET.search(key) and isinstance(value, str) and len(value) > 3:
                text = text.replace(value, "***")
        return _QUOTED_SECRET.sub("***", text)

    def _explain(self, error: Exception) -> Exception:
        cause = error.args[0] if error.args else error
        text = self.redact(cause.str() if isinstance(cause, KafkaError) else str(cause))
        if isinstance(cause, KafkaError) and cause.code() == KafkaError.SASL_AUTHENTICATION_FAILED:
            return TokenError("oauth_cb gave a token that is malformed or has expired")
        for key in _FILES:
            if key in text and not os.access(path := str(self._config.get(key, ".")), os.R_OK):
                # A long value, or one of several lines, is the key or certificate itself.
                shown = repr(path) if len(path) < 200 and "\n" not in path else "its value"
                return ConfigError(f"{key} must be the path of a readable file, and {shown} is not")
        return ConfigError(f"Kafka settings: {re.sub('^Failed to create [a-z ]+: ', '', text)}")


def _check(key: str, value: object) -> None:
    if (name := _KEY.findall(key)[0]) != key:  # The rest may be a password.
        raise ConfigError(f"a setting's name has stray text after {name!r}: give the value apart")
    if key in _FUNCTIONS and not (value is None or callable(value)):
        raise ConfigError(f"{key} must be a function, so it can only be set from Python")
    if isinstance(value, bytes):  # The client would use its repr.
        raise ConfigError(f"{key} must be text, not bytes: decode it")
    if isinstance(value, str) and _SURROGATE.search(value):  # The client would abort.
        raise ConfigError(f"{key} is not valid UTF-8 text")
    if key in _JAVA_ONLY:
        raise ConfigError(f"{key} is a setting of the Java client: use {_JAVA_ONLY[key]}")
    # librdkafka also takes a topic's settings with this prefix.
    harmless, instead = _REFUSED.get(key.removeprefix("topic."), (None, None))
    if instead and str(value).lower() not in {harmless, "0" if harmless == "false" else harmless}:
        raise ConfigError(f"{key} could lose records or create topics, so remove it: {instead}")


def _check_sasl(config: Mapping[str, Any]) -> None:
    mechanism = config.get("sasl.mechanism") or config.get("sasl.mechanisms")
    if not mechanism and config.get("sasl.username"):  # The client would assume Kerberos.
        raise ConfigError("set sasl.mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
    if mechanism == "OAUTHBEARER" and not any("oauth" in key and config[key] for key in config):
        raise ConfigError("OAUTHBEARER needs tokens: set oauth_cb, or sasl.oauthbearer.method=oidc")


def _servers(servers: object, protocol: str) -> str:
    if isinstance(servers, list | tuple):
        servers = ",".join(map(str, servers))
    if not isinstance(servers, str) or not (addresses := servers.replace(",", " ").split()):
        raise ConfigError("no broker is given: set bootstrap.servers (-b) to HOST:PORT")
    if "@" in servers or "=" in servers:
        raise ConfigError("a broker's address takes no login: use sasl.username and sasl.password")
    for address in addresses:
        match = _ADDRESS.fullmatch(address)
        if not match or not 0 < int(match["port"] or 9092) < 2**16:
            raise ConfigError(f"{address!r} is not a broker's address: write HOST:PORT")
        if (match["scheme"] or protocol).upper() != protocol:
            raise ConfigError(
                f"{address!r} does not fit security.protocol={protocol}: write HOST:PORT, "
                "and set security.protocol to what the listener speaks"
            )
    return ",".join(addresses)
