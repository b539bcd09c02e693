"""Writing the records that batches send."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from connectors.kafka.client.errors import ErrorTracker
from connectors.kafka.client.limits import TIMEOUT, AdaptiveTimeout
from connectors.kafka.client.settings import Settings
from connectors.kafka.client.workarounds import unwrapping_system_errors
from discovery import CommitError, Output, TransientError
from discovery.source import header_pairs

log = logging.getLogger("discovery")

_DEFAULTS = {
    "partitioner": "murmur2_random",  # Places a key where Java clients do.
    "message.max.bytes": 10**9,  # The most that the client allows, so the topic's limit decides.
    "topic.metadata.propagation.max.ms": 3000,
}
_FORCED = {"enable.idempotence": True, "delivery.report.only.error": False}
# Or the records behind a refused one would be written, and it would follow them out of order.
_WITHOUT_TRANSACTIONS = {"enable.gapless.guarantee": True}
_TIMEOUTS = {KafkaError._MSG_TIMED_OUT, KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE}
# These speak of the producer, its transaction or the cluster's health, not of the record.
_RETRIABLE = _TIMEOUTS | {
    KafkaError._PURGE_QUEUE,
    KafkaError._PURGE_INFLIGHT,
    KafkaError._STATE,
    KafkaError._FATAL,
    KafkaError._FENCED,
    KafkaError.PRODUCER_FENCED,
    KafkaError.INVALID_PRODUCER_EPOCH,
    KafkaError.INVALID_PRODUCER_ID_MAPPING,
    KafkaError.INVALID_TXN_STATE,
    KafkaError.UNKNOWN_PRODUCER_ID,
    KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER,
}
_TOO_LARGE = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE}
_ADVICE = {
    KafkaError.UNKNOWN_TOPIC_OR_PART: "create the topic",
    KafkaError._UNKNOWN_TOPIC: "create the topic",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "grant Write on the topic",
    KafkaError.MSG_SIZE_TOO_LARGE: "raise the topic's max.message.bytes above the record's size",
    KafkaError.RECORD_LIST_TOO_LARGE: "raise the topic's segment.bytes above the record's size",
    KafkaError.INVALID_RECORD: "a compacted topic takes only records with a key",
}
_COMPRESSIONS = (("zstd", 3), ("zstd", 12), ("gzip", 9))

_Failure = tuple[Output, KafkaError]


class TooLargeError(TransientError):
    """A topic has refused a batch, and the next producer will make smaller ones."""


class TooSlowError(TransientError):
    """The broker has not acknowledged the records in time."""


class OutputProducer:
    """Owns a Producer, which it makes on first use. The control thread calls it."""

    def __init__(self, settings: Settings, extra: Mapping[str, Any] | None = None) -> None:
        self.extra = dict(extra or _WITHOUT_TRANSACTIONS)
        """Settings for the next producer."""
        self._errors = ErrorTracker(settings)
        self._settings = settings
        self._producer: Producer | None = None
        self._known_topics: set[str] = set()
        self._flush_timeout = AdaptiveTimeout(least=10, most=160)
        size = str(settings.get("batch.size"))
        self._batching = Batching(int(size) if size.isdecimal() else 10**6)

    @property
    def producer(self) -> Producer:
        if self._producer is None:
            forced = _FORCED | self.extra | self._batching.settings | {"error_cb": self._errors}
            # A request that times out begins again, so it may take as long as the whole write.
            longest = self.extra.get("transaction.timeout.ms", 1000 * self._flush_timeout.seconds)
            defaults = _DEFAULTS | {"socket.timeout.ms": min(int(longest), 300_000)}
            self._producer = self._settings.client(Producer, defaults, forced)
        return self._producer

    def deliver(self, outputs: Sequence[Output]) -> None:
        """Write `outputs`, and mark each that the broker acknowledges."""
        while outputs := [output for output in outputs if not output.delivered]:
            try:
                self.write(outputs, mark=True)
            except BaseException as error:
                self.close()  # What it still holds would land out of order with the next try.
                if isinstance(error, KafkaException):  # Fatal to this producer, not to the next.
                    raise TransientError(f"the producer failed: {error.args[0].str()}") from None
                if not isinstance(error, TooLargeError):
                    raise

    def write(self, outputs: Sequence[Output], *, mark: bool) -> None:
        """Produce `outputs`, and wait for the broker as long as it makes progress."""
        producer = self.producer
        failures: list[_Failure] = []

        def report(output: Output, error: KafkaError | None, _: Message | None) -> None:
            if error:
                failures.append((output, error))
            else:
                output.delivered = mark

        for output in outputs:
            if output.topic not in self._known_topics:
                self._look_up(output.topic)
            arguments = (output.topic, output.value, output.key)
            options: dict[str, Any] = {"on_delivery": partial(report, output)}
            if output.headers:
                options["headers"] = header_pairs(output.headers)
            try:
                try:
                    producer.produce(*arguments, **options)
                except BufferError:
                    self._flush()
                    producer.produce(*arguments, **options)
            except KafkaException as error:
                report(output, error.args[0], None)
                break
        self._flush()
        if failures:
            raise self._classify(failures)

    def close(self) -> None:
        if self._producer is not None:
            with suppress(KafkaException), unwrapping_system_errors():  # A fenced one raises again.
                self._producer.purge(blocking=False)
                self._producer.poll(0)
        self._producer = None
        self._known_topics.clear()

    def _look_up(self, topic: str) -> None:
        # Otherwise the producer comes across a topic only in its once-a-second scan.
        try:
            self.producer.list_topics(topic, timeout=TIMEOUT)
        except KafkaException as error:
            raise self._errors.failure(f"looking {topic!r} up", error.args[0]) from None
        self._known_topics.add(topic)

    def _flush(self) -> None:
        producer, longest = self.producer, 0.0
        while before := len(producer):
            began = time.monotonic()
            try:
                with unwrapping_system_errors():
                    left = producer.flush(self._flush_timeout.seconds)
            except KafkaException as error:
                if error.args[0].code() != KafkaError._GAPLESS_GUARANTEE:
                    raise
                continue  # The delivery reports that follow have the cause.
            if left >= before:
                self._flush_timeout.note_timeout()
                raise TooSlowError(f"{left} sent records are not acknowledged yet")
            longest = max(longest, time.monotonic() - began)
            self._flush_timeout.note_answer(longest)

    def _classify(self, failures: list[_Failure]) -> Exception:
        # One refusal can take the other records down with it.
        output, error = min(failures, key=lambda failure: failure[1].code() in _RETRIABLE)
        code, problem = error.code(), f"writing to {output.topic!r} failed: {error.str()}"
        if code in _RETRIABLE:
            return (TooSlowError if code in _TIMEOUTS else TransientError)(problem)
        sizes = [each.size for each, cause in failures if cause.code() in _TOO_LARGE]
        if code in _TOO_LARGE and self._batching.shrink(sizes):
            log.info("%s; trying again with %s", problem, self._batching.settings)
            return TooLargeError(problem)
        advice = _ADVICE.get(code, "check the topic's name and settings")
        return CommitError(
            f"cannot write to topic {output.topic!r}, so the offsets stay put: {error.str()}; "
            f"{advice}"
        )


class Batching:
    """A producer's batch size and compression, which change when a topic refuses a batch."""

    def __init__(self, batch_size: int) -> None:
        self.settings: dict[str, int | str] = {}
        self._batch_size = batch_size
        self._compressions = list(_COMPRESSIONS)

    def shrink(self, refused: Collection[int]) -> bool:
        """Given the sizes of the records refused as too large, say if there is more to try."""
        together = [size for size in refused if size < self._batch_size]
        if len(together) > 1:
            self._batch_size = max(1, min(self._batch_size, sum(together)) // 2)
            self.settings["batch.size"] = self._batch_size
        elif self._compressions:  # It may have fitted its own topic only when compressed.
            kind, level = self._compressions.pop(0)
            self.settings |= {"compression.codec": kind, "compression.level": level}
        else:
            return False
        return True
