"""The user's librdkafka settings: checked once, and kept out of every message."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from discovery import ConfigError, SourceError

Client = TypeVar("Client")

_DEFAULTS = {
    "client.id": "partition-discovery",
    # librdkafka's own 30 s and 60 s would hide a frozen broker for over a minute.
    "socket.connection.setup.timeout.ms": 5000,
    "socket.timeout.ms": 10_000,
    "reconnect.backoff.max.ms": 1000,
    "socket.nagle.disable": True,
}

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
    "max.poll.records": "Tuning(batch_size=...)",
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "default.api.timeout.ms": "socket.timeout.ms",
    "receive.buffer.bytes": "socket.receive.buffer.bytes",
    "send.buffer.bytes": "socket.send.buffer.bytes",
    "max.request.size": "message.max.bytes",
    "buffer.memory": "queue.buffering.max.kbytes",
    "exclude.internal.topics": "nothing: patterns leave internal topics out",
}

_SECRET = re.compile(r"password|secret|passphrase|\.pem$|ssl_key|oauthbearer\.config")
_ADDRESS = re.compile(r"(\w+://)?(\[[\w:.%]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?")


class Settings:
    def __init__(self, config: Mapping[str, Any]) -> None:
        if not isinstance(config, Mapping) or not all(isinstance(key, str) for key in config):
            raise ConfigError(
                'Kafka settings are a dict, such as {"bootstrap.servers": "host:9092"}'
            )
        for key, value in config.items():
            _check(key, value)
        self._config = dict(config)
        self.servers = _servers(config.get("bootstrap.servers", config.get("metadata.broker.list")))
        self._config.pop("metadata.broker.list", None)
        self.group: str | None = self._config.pop("group.id", None)
        if self.group is not None and not (isinstance(self.group, str) and self.group):
            raise ConfigError("group.id must be a name; leave it out to commit nothing")

    def __repr__(self) -> str:
        return f"<Kafka settings for {self.servers}>"

    def get(self, key: str, default: Any = None) -> Any:
        return self._config.get(key, default)

    def client(
        self,
        kind: Callable[[dict[str, Any]], Client],
        defaults: Mapping[str, Any] | None = None,
        forced: Mapping[str, Any] | None = None,
    ) -> Client:
        """Make a client. The user's settings outrank `defaults`, and `forced` outranks them."""
        # Unless asked for, librdkafka's own log stays off stderr: failures come as events.
        quiet = {} if self._config.keys() & {"debug", "logger"} else {"log_level": 0}
        config = {
            **_DEFAULTS,
            **quiet,
            **(defaults or {}),
            **self._config,
            "bootstrap.servers": self.servers,
            "allow.auto.create.topics": False,
            **(forced or {}),
        }
        try:
            return kind(config)
        except (KafkaException, TypeError, ValueError) as error:
            raise self._explain(error) from None

    def redact(self, text: str) -> str:
        for key, value in self._config.items():
            # Masking a very short one would garble the text and, by where, give it away.
            if _SECRET.search(key) and isinstance(value, str) and len(value) > 3:
                text = text.replace(value, "***")
        return text

    def _explain(self, error: Exception) -> Exception:
        cause = error.args[0] if error.args else error
        text = self.redact(cause.str() if isinstance(cause, KafkaError) else str(cause))
        if isinstance(cause, KafkaError) and cause.code() == KafkaError.SASL_AUTHENTICATION_FAILED:
            return SourceError(f"authentication failed, as oauth_cb gave no token: {text}")
        return ConfigError(f"Kafka settings: {text}")


def _check(key: str, value: object) -> None:
    if key in _JAVA_ONLY:
        raise ConfigError(f"{key} is a setting of the Java client: use {_JAVA_ONLY[key]}")
    # librdkafka also takes a topic's settings with this prefix.
    harmless, instead = _REFUSED.get(key.removeprefix("topic."), (None, None))
    if instead and str(value).lower() not in {harmless, "0" if harmless == "false" else harmless}:
        raise ConfigError(f"{key} could lose records or create topics, so remove it: {instead}")


def _servers(servers: object) -> str:
    if isinstance(servers, list | tuple):
        servers = ",".join(map(str, servers))
    if not isinstance(servers, str) or not (addresses := servers.replace(",", " ").split()):
        raise ConfigError("no broker is given: set bootstrap.servers (-b) to HOST:PORT")
    if "@" in servers:
        raise ConfigError("a broker's address takes no login: use sasl.username and sasl.password")
    for address in addresses:
        match = _ADDRESS.fullmatch(address)
        if not match or not 0 < int(match["port"] or 9092) < 2**16:
            raise ConfigError(f"{address!r} is not a broker's address: write HOST:PORT")
    return ",".join(addresses)
