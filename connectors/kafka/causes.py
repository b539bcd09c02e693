"""Why a call failed. librdkafka tells the caller only "timed out", and the cause to a callback."""

import re
import time

from confluent_kafka import KafkaError

from connectors.kafka.settings import Settings

_FRESH = 30.0
_ADVICE = {
    KafkaError._AUTHENTICATION: "check security.protocol, sasl.mechanism and the credentials",
    KafkaError._SSL: "check security.protocol, and that ssl.ca.location trusts the broker",
    KafkaError._RESOLVE: "check the host name",
}
_GENERAL_ADVICE = "check that the broker is up, its address, and security.protocol"
_NOISE = re.compile(r" \(after \d+ms in state [^()]*(\(s\)[^()]*)?\)")


class Causes:
    """An `error_cb` that keeps the most telling recent error."""

    def __init__(self, settings: Settings) -> None:
        self.all_down = False
        self._settings = settings
        self._error: KafkaError | None = None
        self._at = 0.0

    def __call__(self, error: KafkaError) -> None:
        code = error.code()
        self.all_down |= code == KafkaError._ALL_BROKERS_DOWN
        if code != KafkaError._ALL_BROKERS_DOWN:
            self.note(error)
        if users_callback := self._settings.get("error_cb"):
            users_callback(error)

    def note(self, error: KafkaError) -> None:
        if error.code() in _ADVICE or not self.rejected:
            self._error, self._at = error, time.monotonic()

    @property
    def rejected(self) -> bool:
        """Whether a broker has turned down the credentials, or the client its certificate."""
        error = self._recent()
        return error is not None and error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL)

    @property
    def latest(self) -> str | None:
        error = self._recent()
        if error is None:
            return None
        return " ".join(_NOISE.sub("", self._settings.redact(error.str())).split())

    def explain(self, problem: str) -> str:
        error = self._recent()
        advice = _ADVICE.get(error.code(), _GENERAL_ADVICE) if error else _GENERAL_ADVICE
        return f"{problem}: {self.latest or 'no answer'}; {advice}"

    def explain_first_contact(self) -> str:
        problem = f"cannot reach Kafka at {self._settings.servers}"
        if self.all_down and self._recent() is None:  # A hang-up is the one failure not reported.
            return (
                f"{problem}: it accepts the connection and then hangs up; check that it is a "
                f"Kafka listener for security.protocol={self._settings.protocol}"
            )
        return self.explain(problem)

    def _recent(self) -> KafkaError | None:
        return self._error if time.monotonic() - self._at < _FRESH else None
