"""Writing the records that batches send."""

from collections.abc import Mapping, Sequence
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
_PASSING = {KafkaError._MSG_TIMED_OUT, KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT}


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
        except TransientError:
            self.close()  # What it still holds would land out of order with the next try.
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
        if failures:
            raise _classify(*failures[0])

    def close(self) -> None:
        if self._producer is not None:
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
        while (before := len(producer)) and (left := producer.flush(TIMEOUT)):
            if left >= before:
                raise TransientError(f"{left} sent records are not acknowledged yet")


def _classify(topic: str, error: KafkaError) -> Exception:
    if error.code() in _PASSING:
        return TransientError(f"writing to {topic!r} failed: {error.str()}")
    return CommitError(
        f"cannot write to topic {topic!r}, so the offsets stay put: {error.str()}; "
        "check that it exists, that Write is granted, and its max.message.bytes"
    )
