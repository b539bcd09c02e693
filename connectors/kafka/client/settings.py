"""The user's librdkafka settings, made into clients and kept out of every message."""

import logging
import os
import re
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from connectors.kafka.client.validation import check_each, check_sasl, checked_servers
from connectors.kafka.client.workarounds import Client, TokenError, make_client, with_first_token
from discovery import ConfigError
from discovery.source import redact

UNSET = object()
"""As a forced value, it leaves the setting to the client."""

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

_FILES = {
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.keystore.location",
    "ssl.crl.location",
    "ssl.ca.location",
}

# Where librdkafka quotes only part of a value: the rest of a token's settings, or a URL's login.
_QUOTED_SECRET = re.compile(r"(?<=oauthbearer\.config[ :]).*|(?<=://)[^/\s]*(?=@)", re.DOTALL)


class Settings:
    """The checked settings. They never change, so any thread may use them."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        check_each(config)
        self._config = dict(config)
        self.protocol = str(config.get("security.protocol") or "plaintext").upper()
        servers = config.get("bootstrap.servers", config.get("metadata.broker.list"))
        self.servers = checked_servers(servers, self.protocol)
        if self.protocol.startswith("SASL_"):
            check_sasl(config)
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
        if "compression.codec" in (forced or {}):
            config.pop("compression.type", None)  # Its other name.
        if (callback := config.get("oauth_cb")) and self.protocol.startswith("SASL_"):
            config["oauth_cb"] = with_first_token(callback, config.get("sasl.oauthbearer.config"))
        config = {key: value for key, value in config.items() if value is not UNSET}
        try:
            return make_client(kind, config)
        except (KafkaException, TypeError, ValueError) as error:
            raise self._explain(error) from None

    def redact(self, text: str) -> str:
        return _QUOTED_SECRET.sub("***", redact(text, self._config))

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
