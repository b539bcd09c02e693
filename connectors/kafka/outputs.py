"""Writing the records that batches send."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from connectors.kafka.admin import TIMEOUT
from connectors.kafka.settings import Settings
from discovery import CommitError, Output, TransientError
from discovery.model.record import header_pairs

_DEFAULTS = {
    "partitioner": "murmur2_random",  # Places a key where Java clients do.
    "message.max.bytes": 100_000_000,  # The topic's own limit decides.
    "topic.metadata.propagation.max.ms": 3000,
}
_FORCED = {"enable.idempotence": True, "delivery.report.only.error": False}
# These speak of the producer or its transaction, not of the record.
_PASSING = {
    KafkaError._MSG_TIMED_OUT,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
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
_ADVICE = {
    KafkaError.UNKNOWN_TOPIC_OR_PART: "create the topic",
    KafkaError._UNKNOWN_TOPIC: "create the topic",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "grant Write on the topic",
    KafkaError.MSG_SIZE_TOO_LARGE: (
        "raise the topic's max.message.bytes above both the record's size and batch.size"
    ),
    KafkaError.INVALID_RECORD: "a compacted topic takes only records with a key",
}


class Outputs:
    """A producer, made on first use."""

    def __init__(self, settings: Settings, extra: Mapping[str, Any] | None = None) -> None:
        self._settings = settings
        self._extra = extra or {}
        self._producer: Producer | None = None
        self._known_topics: set[str] = set()

    @property
    def producer(self) -> Producer:
        if self._producer is None:
            self._producer = self._settings.client(Producer, _DEFAULTS, {**_FORCED, **self._extra})
        return self._producer

    def deliver(self, outputs: Sequence[Output]) -> None:
        """Write `outputs`, and mark each that the broker acknowledges."""
        if not outputs:
            return
        try:
            self.write(outputs, mark=True)
        except BaseException as error:
            self.close()  # What it still holds would land out of order with the next try.
            if isinstance(error, KafkaException):  # Fatal to that producer, but not to the next.
                raise TransientError(f"the producer failed: {error.args[0].str()}") from None
            raise

    def write(self, outputs: Sequence[Output], *, mark: bool) -> None:
        """Produce `outputs`, and wait for the broker as long as it makes progress."""
        producer = self.producer
        failures: list[tuple[str, KafkaError]] = []

        def report(output: Output, error: KafkaError | None, _: Message | None) -> None:
            if error:
                failures.append((output.topic, error))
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
                    self._drain()
                    producer.produce(*arguments, **options)
            except KafkaException as error:
                report(output, error.args[0], None)
                break
        self._drain()
        if failures:  # One refusal can take the other records down with it.
            raise _classify(*min(failures, key=lambda failure: failure[1].code() in _PASSING))

    def close(self) -> None:
        if self._producer is not None:
            with suppress(KafkaException), _unmasking():  # A fenced producer says so again.
                self._producer.purge(blocking=False)
                self._producer.poll(0)
        self._producer = None
        self._known_topics.clear()

    def _look_up(self, topic: str) -> None:
        # Otherwise the producer comes across a topic only in its once-a-second scan.
        try:
            self.producer.list_topics(topic, timeout=TIMEOUT)
        except KafkaException as error:
            raise TransientError(f"cannot look {topic!r} up: {error.args[0].str()}") from None
        self._known_topics.add(topic)

    def _drain(self) -> None:
        producer = self.producer
        with _unmasking():
            while (before := len(producer)) and (left := producer.flush(TIMEOUT)):
                if left >= before:
                    raise TransientError(f"{left} sent records are not acknowledged yet")


@contextmanager
def _unmasking() -> Iterator[None]:
    """The client runs further callbacks after a fatal error, which wraps it in `SystemError`s."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KafkaException):
            raise cause from None
        raise


def _classify(topic: str, error: KafkaError) -> Exception:
    if error.code() in _PASSING:
        return TransientError(f"writing to {topic!r} failed: {error.str()}")
    advice = _ADVICE.get(error.code(), "check the topic's name and settings")
    return CommitError(
        f"cannot write to topic {topic!r}, so the offsets stay put: {error.str()}; {advice}"
    )
