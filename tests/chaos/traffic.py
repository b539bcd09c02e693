"""A steady flow of records into the living topics, and what Kafka has acknowledged of it."""

import threading
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial

from confluent_kafka import KafkaException, Producer

from tests.chaos.checker import Log
from tests.support import wait_until

RECORDS_PER_SECOND = 2500
_CONFIG = {"enable.idempotence": True, "message.timeout.ms": 30_000, "log_level": 0}


@dataclass
class _Flow:
    life: int
    partitions: int
    producer: Producer  # Its own, since a client distrusts the metadata of a recreated topic.
    sent: int = 0


class Traffic:
    def __init__(self, servers: str) -> None:
        self.acknowledged = 0
        self._config = _CONFIG | {"bootstrap.servers": servers}
        self._lock = threading.RLock()
        self._flows: dict[str, _Flow] = {}
        self._ends = Counter[Log]()
        self._paced_until = time.monotonic()

    def ends(self, topic: str | None = None) -> dict[Log, int]:
        """The offset after the last acknowledged record of every log, or of a living topic's."""
        with self._lock:
            if topic is None:
                return dict(self._ends)
            flow = self._flows[topic]
            logs = (Log(topic, flow.life, partition) for partition in range(flow.partitions))
            return {log: self._ends[log] for log in logs}

    def begin(self, topic: str, life: int, partitions: int) -> None:
        with self._lock:
            self._flows[topic] = _Flow(life, partitions, Producer(self._config))

    def widen(self, topic: str, partitions: int) -> None:
        flow = self._flows[topic]
        wait_until(lambda: _partitions_known(flow.producer, topic) >= partitions, 60)
        flow.partitions = partitions

    def end(self, topic: str) -> None:
        """Stop writing, and wait for the answers, so that no record lands in a later life."""
        with self._lock:
            flow = self._flows.pop(topic)
        wait_until(lambda: self._is_answered(flow), 60)

    def flush(self, topic: str) -> None:
        """Wait for the answers to what is written so far."""
        flow = self._flows[topic]
        sent = flow.sent

        def only_later_records_wait() -> bool:
            with self._lock:
                return flow.producer.flush(0) <= flow.sent - sent

        wait_until(only_later_records_wait, 60)

    def write(self, topic: str, records: int) -> None:
        with self._lock:
            flow = self._flows[topic]
            value, report = f"{flow.life} ".ljust(100, "x"), partial(self._note, flow.life)
            for number in range(flow.sent, flow.sent + records):
                partition = number % flow.partitions
                flow.producer.produce(topic, value, partition=partition, on_delivery=report)
            flow.sent += records
            flow.producer.poll(0)

    def keep_pace(self) -> None:
        with self._lock:
            now = time.monotonic()
            due, self._paced_until = (now - self._paced_until) * RECORDS_PER_SECOND, now
            for topic in self._flows:
                self.write(topic, round(due / len(self._flows)))

    def _is_answered(self, flow: _Flow) -> bool:
        with self._lock:
            return flow.producer.flush(0) == 0

    def _note(self, life: int, error, message) -> None:
        if not error and message.offset() is not None:
            log = Log(message.topic(), life, message.partition())
            self._ends[log] = max(self._ends[log], message.offset() + 1)
            self.acknowledged += 1


def life_of(value: bytes) -> int:
    """The life of its topic in which a record was written."""
    return int(value.split()[0])


def _partitions_known(producer: Producer, topic: str) -> int:
    try:
        return len(producer.list_topics(topic, timeout=3).topics[topic].partitions)
    except KafkaException:
        return 0
