"""The AdminClient that discovery, offset look-ups and commits share."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata

from connectors.kafka.causes import Causes
from connectors.kafka.settings import Settings
from discovery import ClosedError, SourceError, TransientError
from discovery.waiting import Wakeup, in_background

K = TypeVar("K")

TIMEOUT = 5.0
"""For one request, in seconds."""

_CONNECT_TIMEOUT = 8.0
_DOWN_TIMEOUT = 2.0  # When every address refuses, there is little to wait for.


class Admin:
    """One client for all three, since a describe is what refreshes the cache that the rest use."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_mock = False
        """librdkafka's mock cluster cannot describe topics or groups."""
        self._causes = Causes(settings)
        self._client: AdminClient | None = None
        self._stale = False

    def connect(self, wakeup: Wakeup) -> None:
        """Reach a broker, or raise `SourceError` with the cause."""
        causes = self._causes = Causes(self.settings)
        client = wakeup.call(self._new_client)
        began = time.monotonic()
        while True:
            try:
                self.is_mock = wakeup.call(client.cluster_id, 0.1).startswith("mockCluster")
                break
            except KafkaException:
                client.poll(0)
            patience = _DOWN_TIMEOUT if causes.all_down else _CONNECT_TIMEOUT
            if (causes.rejected and causes.all_down) or time.monotonic() - began > patience:
                raise SourceError(causes.explain(f"cannot reach Kafka at {self.settings.servers}"))
        self._client = client

    def close(self) -> None:
        self._discard(patience=0.5)

    def renew(self) -> None:
        """Use a new client next. An old one clings to a frozen broker or a former coordinator."""
        self._stale = True

    def list_topics(self) -> ClusterMetadata:
        client = self._current()
        try:
            return client.list_topics(timeout=TIMEOUT)
        except KafkaException as error:
            raise self.no_answer("listing topics", error.args[0]) from None

    def ask(
        self, request: Callable[[AdminClient], Mapping[K, Future[Any]]]
    ) -> dict[K, Any | KafkaError]:
        """Send a request, which must carry `TIMEOUT`, and give each part's result or error."""
        client = self._current()  # Held to the end: dropping a client abandons its futures.
        futures = request(client)
        deadline = time.monotonic() + TIMEOUT + 1
        answers = {}
        for key, future in futures.items():
            try:
                answers[key] = future.result(max(0, deadline - time.monotonic()))
            except KafkaException as error:
                answers[key] = error.args[0]
            except TimeoutError:
                answers[key] = KafkaError(KafkaError._TIMED_OUT)
        return answers

    def no_answer(self, doing: str, error: KafkaError) -> TransientError:
        if (client := self._client) is not None:
            client.poll(0)
        self.renew()
        return TransientError(self._causes.explain(f"{doing} failed ({error.name()})"))

    def _current(self) -> AdminClient:
        if self._client is None:
            raise ClosedError("the connection to Kafka is closed")
        if self._stale:
            try:
                fresh = self._new_client()
            except SourceError as error:  # The token service may be down for a while.
                raise TransientError(str(error)) from None
            self._discard(patience=0)
            self._client, self._stale = fresh, False
        client = self._client
        client.poll(0)  # Runs the callbacks, whose events would pile up otherwise.
        return client

    def _new_client(self) -> AdminClient:
        return self.settings.client(AdminClient, forced={"error_cb": self._causes})

    def _discard(self, patience: float) -> None:
        # Dropping the last reference joins the client's threads, which a stuck DNS look-up delays.
        last_reference, self._client = [self._client], None
        wait([in_background(last_reference.clear)], patience)
