"""Refuses Kafka settings that cannot work or would break a guarantee, and says what to do."""

import re
from collections.abc import Mapping
from typing import Any

from discovery import ConfigError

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

_CALLBACKS = {"error_cb", "oauth_cb", "stats_cb", "throttle_cb"}

_KEY = re.compile(r"[\w.-]*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ADDRESS = re.compile(r"((?P<scheme>\w+)://)?(\[[\w:.%]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?", re.ASCII)


def check_each(config: Mapping[str, Any]) -> None:
    if not isinstance(config, Mapping) or not all(isinstance(key, str) for key in config):
        raise ConfigError('Kafka settings are a dict, such as {"bootstrap.servers": "host:9092"}')
    for key, value in config.items():
        _check(key, value)


def _check(key: str, value: object) -> None:
    if (name := _KEY.findall(key)[0]) != key:  # The rest may be a password.
        raise ConfigError(f"a setting's name has stray text after {name!r}: give the value apart")
    if key in _CALLBACKS and not (value is None or callable(value)):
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


def check_sasl(config: Mapping[str, Any]) -> None:
    mechanism = config.get("sasl.mechanism") or config.get("sasl.mechanisms")
    if not mechanism and config.get("sasl.username"):  # The client would assume Kerberos.
        raise ConfigError("set sasl.mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
    if mechanism == "OAUTHBEARER" and not any("oauth" in key and config[key] for key in config):
        raise ConfigError("OAUTHBEARER needs tokens: set oauth_cb, or sasl.oauthbearer.method=oidc")


def checked_servers(servers: object, protocol: str) -> str:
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
