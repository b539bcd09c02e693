"""Admin requests, with timeouts that hold and a new client after a failure."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient, TopicDescription, TopicMetadata

from connectors.kafka.client.errors import ErrorTracker
from connectors.kafka.client.limits import LONG_SOCKET_TIMEOUT, TIMEOUT, AdaptiveTimeout
from connectors.kafka.client.settings import Settings
from connectors.kafka.client.workarounds import COORDINATOR_TIMEOUT
from discovery import ClosedError, Partition, SourceError, TransientError
from discovery.source import Wakeup, in_background

log = logging.getLogger("discovery")

K = TypeVar("K")
Listing = Mapping[str, TopicMetadata]
Descriptions = dict[str, list[Partition] | KafkaError]

_CONNECT_TIMEOUT = 8.0
_DOWN_TIMEOUT = 2.0  # When every address refuses, there is little to wait for.
_MANY_TOPICS = 200
_NO_ID = "A" * 22  # The zero UUID, from brokers that predate topic ids.


class Admin:
    """Owns one AdminClient, which it makes on first use and replaces after a failure.

    One thread sends its requests, but a call that was woken runs on beside later ones and beside
    `close`. So each request holds its own reference to the client: dropping the last one would
    abandon the request.
    """

    def __init__(self, settings: Settings, *, is_open: bool = True) -> None:
        self._settings = settings
        self._errors = ErrorTracker(settings)
        self._timeouts = defaultdict[str, AdaptiveTimeout](lambda: AdaptiveTimeout(TIMEOUT, 60))
        self._client: AdminClient | None = None
        self._is_open = is_open
        self._is_stale = self._has_warned_of_ids = False

    def connect(self, wakeup: Wakeup) -> str:
        """Reach a broker and give the cluster's id, or raise `SourceError` with the cause."""
        try:
            # No local names the client, since a traceback would keep it alive.
            self._client = wakeup.call(self._new_client)
            errors, began = self._errors, time.monotonic()
            while (cluster_id := wakeup.call(lambda: _cluster_id(self._current(), 0.1))) is None:
                patience = _DOWN_TIMEOUT if errors.all_down else _CONNECT_TIMEOUT
                if (errors.rejected and errors.all_down) or time.monotonic() - began > patience:
                    raise SourceError(errors.explain_first_contact())
        except BaseException:
            self.close(patience=0)  # Or it would go on trying a wrong password.
            raise
        return cluster_id

    def close(self, patience: float = 0.5) -> None:
        self._is_open = False
        self._discard(patience)

    def renew(self) -> None:
        """Use a new client next. An old one clings to a frozen broker or a former coordinator."""
        self._is_stale = True

    def list_topics(self) -> Listing:
        client = self._current()
        try:
            with self._timeout_for("listing") as timeout:
                return client.list_topics(timeout=timeout).topics
        except KafkaException as error:
            raise self.no_answer("listing topics", error.args[0]) from None

    def describe_topics(self, topics: Collection[str], needs_read: bool = False) -> Descriptions:
        """Each topic's partitions, or its error. This also refreshes the cached leaders."""
        names = TopicCollection(list(topics))
        # Timed apart, or a quick answer about a few topics would cut short the next about many.
        with self._timeout_for("many topics" if len(topics) > _MANY_TOPICS else "few") as timeout:
            answers = self.ask(
                lambda client: client.describe_topics(
                    names, include_authorized_operations=needs_read, request_timeout=timeout
                ),
                timeout,
            )
        return {topic: self._partitions_in(answer) for topic, answer in answers.items()}

    def describe_group(self, group: str) -> Any:
        """Its `ConsumerGroupDescription`, or a `KafkaError`."""
        return self.ask(
            lambda client: client.describe_consumer_groups(
                [group], request_timeout=COORDINATOR_TIMEOUT
            )
        )[group]

    def ask(
        self, request: Callable[[AdminClient], Mapping[K, Future[Any]]], timeout: float = TIMEOUT
    ) -> dict[K, Any | KafkaError]:
        """Send a request, which must carry a timeout, and give each part's result or error."""
        client = self._current()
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
        """Renew the client, and give the exception to raise."""
        if (client := self._client) is not None:
            client.poll(0)
        self.renew()
        return self._errors.failure(doing, error)

    def _partitions_in(self, topic: TopicDescription | KafkaError) -> list[Partition] | KafkaError:
        if isinstance(topic, KafkaError):
            return topic
        # A broker that reports ACLs at all reports Describe for a topic that it has described.
        allowed = topic.authorized_operations or ()
        if AclOperation.DESCRIBE in allowed and AclOperation.READ not in allowed:
            return KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED)
        topic_id = None if (text := str(topic.topic_id)) == _NO_ID else text
        if topic_id is None and not self._has_warned_of_ids:
            self._has_warned_of_ids = True
            log.warning(
                "this broker has no topic ids, so a topic that is deleted and created again may go "
                "unnoticed, and its first records be skipped: upgrade to Kafka 2.8 or later, or "
                "never use a topic's name twice"
            )
        return [Partition(topic.name, each.id, topic_id=topic_id) for each in topic.partitions]

    @contextmanager
    def _timeout_for(self, kind: str) -> Iterator[float]:
        """The seconds to allow a request whose answer grows with the cluster."""
        timeout, began = self._timeouts[kind], time.monotonic()
        try:
            yield timeout.seconds
        finally:
            if (took := time.monotonic() - began) < timeout.seconds:
                timeout.note_answer(took)
            elif _cluster_id(self._client, 0):  # It has had an answer, so this is no outage.
                timeout.note_timeout()

    def _current(self) -> AdminClient:
        if self._is_stale:
            self._is_stale = False
            self._discard(patience=0)
        if (client := self._client) is None and self._is_open:
            client = self._client = self._new_client()
        if client is None or not self._is_open:
            self._discard(patience=0)  # `close` may have come while the client was being made.
            raise ClosedError("the connection to Kafka is closed")
        client.poll(0)  # Runs the callbacks, whose events would pile up otherwise.
        return client

    def _new_client(self) -> AdminClient:
        return self._settings.client(AdminClient, LONG_SOCKET_TIMEOUT, {"error_cb": self._errors})

    def _discard(self, patience: float) -> None:
        # Dropping the last reference joins the client's threads, which a stuck DNS look-up delays.
        last_reference, self._client = [self._client], None
        wait([in_background(last_reference.clear)], patience)


def _cluster_id(client: AdminClient | None, timeout: float) -> str | None:
    with suppress(KafkaException):
        return None if client is None else client.cluster_id(timeout)
    return None
