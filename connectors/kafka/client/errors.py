"""Why a call failed. librdkafka tells the caller only "timed out", and the cause to a callback."""

import re
import time

from confluent_kafka import KafkaError

from connectors.kafka.client.settings import Settings
from discovery import TransientError

NOT_AUTHORIZED = "not authorized: grant Read on the topic"

_FRESH = 30.0
_ADVICE = {
    KafkaError._AUTHENTICATION: "check security.protocol, sasl.mechanism and the credentials",
    KafkaError._SSL: "check security.protocol, and that ssl.ca.location trusts the broker",
    KafkaError._RESOLVE: "check the host name",
}
_GENERAL_ADVICE = "check that the broker is up, its address, and security.protocol"
_NOISE = re.compile(r" \(after \d+ms in state [^()]*(\(s\)[^()]*)?\)")


class ErrorTracker:
    """An `error_cb` that keeps the most telling recent error.

    The thread that polls the client writes it, and any thread may read it.
    """

    def __init__(self, settings: Settings) -> None:
        self.all_down = False
        self._settings = settings
        self._noted: tuple[KafkaError | None, float] = None, 0.0

    def __call__(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.all_down = True
        else:
            self.note(error)
        if users_callback := self._settings.get("error_cb"):
            users_callback(error)

    def note(self, error: KafkaError) -> None:
        if error.code() in _ADVICE or not self.rejected:
            self._noted = error, time.monotonic()

    @property
    def rejected(self) -> bool:
        """Whether a broker has turned down the credentials, or the client its certificate."""
        error = self._recent()
        return error is not None and error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL)

    @property
    def latest(self) -> str | None:
        if (error := self._recent()) is None:
            return None
        return " ".join(_NOISE.sub("", self._settings.redact(error.str())).split())

    def failure(self, doing: str, error: KafkaError) -> TransientError:
        return TransientError(self._explain(f"{doing} failed ({error.name()})"))

    def explain_first_contact(self) -> str:
        problem = f"cannot reach Kafka at {self._settings.servers}"
        if self.all_down and self._recent() is None:  # A hang-up is the one failure not reported.
            return (
                f"{problem}: it accepts the connection and then hangs up or is silent; check "
                "the network, and that it is a Kafka listener for "
                f"security.protocol={self._settings.protocol}"
            )
        return self._explain(problem)

    def _explain(self, problem: str) -> str:
        error = self._recent()
        advice = _ADVICE.get(error.code(), _GENERAL_ADVICE) if error else _GENERAL_ADVICE
        return f"{problem}: {self.latest or 'no answer'}; {advice}"

    def _recent(self) -> KafkaError | None:
        error, noted_at = self._noted
        return error if time.monotonic() - noted_at < _FRESH else None
