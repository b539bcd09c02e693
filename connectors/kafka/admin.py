"""The AdminClient that discovery, offset look-ups and commits share."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata

from connectors.kafka.causes import Causes
from connectors.kafka.leaks import expected_to_fail
from connectors.kafka.limits import Timeout
from connectors.kafka.settings import Settings
from discovery import ClosedError, SourceError, TransientError
from discovery.runtime.waiting import Wakeup, in_background

K = TypeVar("K")

TIMEOUT = 5.0
"""For one request, in seconds."""

GROUP_TIMEOUT = 3000.0
"""For requests to a group's coordinator, which only `Admin.ask` may time out.

librdkafka 2.16 aborts the process if it has timed one out itself and then finds the coordinator.
"""

OWN_TIMEOUTS = {"socket.timeout.ms": 60_000}
"""For a client whose requests are timed out here, and which is then replaced."""

_LONGEST_TIMEOUT = 60.0
_CONNECT_TIMEOUT = 8.0
_DOWN_TIMEOUT = 2.0  # When every address refuses, there is little to wait for.


class Admin:
    """One client for all three, since a describe is what refreshes the cache that the rest use."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_mock = False
        """librdkafka's mock cluster cannot describe topics or groups."""
        self.cluster_id: str | None = None
        self._causes = Causes(settings)
        self._timeouts = defaultdict[str, Timeout](lambda: Timeout(TIMEOUT, _LONGEST_TIMEOUT))
        self._client: AdminClient | None = None
        self._open = self._stale = False

    def connect(self, wakeup: Wakeup) -> None:
        """Reach a broker, or raise `SourceError` with the cause."""
        self._causes = Causes(self.settings)
        self._client = wakeup.call(self._new_client)
        self._open, self._stale = True, False
        try:
            self.cluster_id = self._cluster_id(wakeup)
            self.is_mock = self.cluster_id.startswith("mockCluster")
        except BaseException:
            self.close(patience=0)  # Or it would go on trying a wrong password.
            raise

    def close(self, patience: float = 0.5) -> None:
        self._open = False
        self._discard(patience)

    def renew(self) -> None:
        """Use a new client next. An old one clings to a frozen broker or a former coordinator."""
        self._stale = True

    def list_topics(self) -> ClusterMetadata:
        client = self._current()
        try:
            with self.timeout_for("listing") as timeout:
                return client.list_topics(timeout=timeout)
        except KafkaException as error:
            raise self.no_answer("listing topics", error.args[0]) from None

    @contextmanager
    def timeout_for(self, kind: str) -> Iterator[float]:
        """The seconds to allow a request whose answer grows with the cluster."""
        timeout, began = self._timeouts[kind], time.monotonic()
        try:
            yield timeout.seconds
        finally:
            if (took := time.monotonic() - began) < timeout.seconds:
                timeout.note_answer(took)
            elif self._is_connected():  # In an outage, the client that replaces it never is.
                timeout.note_timeout()

    def ask(
        self, request: Callable[[AdminClient], Mapping[K, Future[Any]]], timeout: float = TIMEOUT
    ) -> dict[K, Any | KafkaError]:
        """Send a request, which must carry a timeout, and give each part's result or error."""
        client = self._current()  # Held to the end: dropping a client abandons its futures.
        futures = request(client)
        deadline = time.monotonic() + timeout + 1
        answers = {}
        for key, future in futures.items():
            try:
                # Raising it would tie `client` into a cycle, to outlive its renewal.
                error = future.exception(max(0, deadline - time.monotonic()))
            except TimeoutError:
                error = KafkaException(KafkaError(KafkaError._TIMED_OUT))
                if self._client is client:  # At once, or it would send a stale commit some day.
                    client.poll(0)
                    self._discard(patience=0)
            answers[key] = error.args[0] if isinstance(error, KafkaException) else future.result()
        return answers

    def no_answer(self, doing: str, error: KafkaError) -> TransientError:
        if (client := self._client) is not None:
            client.poll(0)
        self.renew()
        return TransientError(self._causes.explain(f"{doing} failed ({error.name()})"))

    def _cluster_id(self, wakeup: Wakeup) -> str:
        causes, began = self._causes, time.monotonic()
        while True:
            # No local names the client, since a traceback would keep it alive.
            if (cluster_id := wakeup.call(self._try_cluster_id)) is not None:
                return cluster_id
            patience = _DOWN_TIMEOUT if causes.all_down else _CONNECT_TIMEOUT
            if (causes.rejected and causes.all_down) or time.monotonic() - began > patience:
                raise SourceError(causes.explain_first_contact())

    def _is_connected(self) -> bool:
        """Whether the client has had an answer from the cluster."""
        with expected_to_fail():
            return (client := self._client) is not None and bool(client.cluster_id(0))
        return False

    def _try_cluster_id(self) -> str | None:
        try:
            return str(self._current().cluster_id(0.1))
        except KafkaException:
            return None

    def _current(self) -> AdminClient:
        if self._stale:
            self._stale = False
            self._discard(patience=0)
        client = self._client
        if client is None and self._open:
            client = self._new_client()
        if client is None or not self._open:  # A woken call runs on, perhaps past `close`.
            raise ClosedError("the connection to Kafka is closed")
        self._client = client
        client.poll(0)  # Runs the callbacks, whose events would pile up otherwise.
        return client

    def _new_client(self) -> AdminClient:
        return self.settings.client(AdminClient, OWN_TIMEOUTS, {"error_cb": self._causes})

    def _discard(self, patience: float) -> None:
        # Dropping the last reference joins the client's threads, which a stuck DNS look-up delays.
        last_reference, self._client = [self._client], None
        wait([in_background(last_reference.clear)], patience)
