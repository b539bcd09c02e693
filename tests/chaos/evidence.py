"""Where a run learns what its workers have done, and hands it to the checker of its mode."""

import logging
from pathlib import Path

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec

from tests.brokers import Cluster
from tests.brokers.topics import TIMEOUT
from tests.chaos.checker import DeliveryChecker, Log, ResultChecker
from tests.chaos.fleet import SHARDS, journal_path
from tests.chaos.plan import Plan
from tests.chaos.traffic import life_of
from tests.support import wait_until

log = logging.getLogger("chaos")

_RESULT_PARTITIONS = 3


class Journals:
    """The files in which at-least-once workers note their batches."""

    def __init__(self, folder: Path) -> None:
        self.checker = DeliveryChecker()
        self._paths = [journal_path(folder, index) for index in range(SHARDS)]
        self._read_up_to = [0] * SHARDS

    def read(self) -> None:
        """Check what the journals have gained since the last call."""
        for index, path in enumerate(self._paths):
            with path.open("rb") as journal:
                journal.seek(self._read_up_to[index])
                whole_lines = b"".join(journal.read().rpartition(b"\n")[:2])
            self._read_up_to[index] += len(whole_lines)
            for line in whole_lines.decode().splitlines():
                pid, topic, *numbers = line.split()
                partition, life, start, stop = map(int, numbers)
                process = f"worker {index} (pid {pid})"
                self.checker.deliver(process, Log(topic, life, partition), range(start, stop))

    def read_to_end(self) -> list[str]:
        self.read()
        return []

    def close(self) -> None:
        pass


class OutputTopics:
    """What exactly-once workers send, as a read_committed reader gets it."""

    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        self.checker = ResultChecker()
        self._cluster, self._plan = cluster, plan
        counts = {plan.result_topic: _RESULT_PARTITIONS, plan.dead_letter_topic: 1}
        for topic, count in counts.items():
            cluster.create_topic(topic, count)
        self._read_up_to = {(topic, i): 0 for topic, count in counts.items() for i in range(count)}
        self._consumer = Consumer(
            {
                "bootstrap.servers": cluster.direct_servers,
                "group.id": f"{plan.group}-checker",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "error",  # Reading again would look like doubled results.
                "log_level": 0,
            }
        )
        self._consumer.assign([TopicPartition(*key, OFFSET_BEGINNING) for key in self._read_up_to])

    def read(self) -> None:
        """Check what has been committed since the last call."""
        for message in self._consumer.consume(20_000, timeout=0):
            if error := message.error():
                self._note(error, message)
            elif message.topic() == self._plan.result_topic:
                self._check_result(message)
            else:
                self._check_dead_letter(message)

    def read_to_end(self) -> list[str]:
        """Read all that was written, so that no late double escapes. Return what prevents it."""
        latest = {TopicPartition(*key): OffsetSpec.latest() for key in self._read_up_to}
        admin = self._cluster.admin
        answers = admin.list_offsets(latest, isolation_level=IsolationLevel.READ_UNCOMMITTED)
        ends = {(p.topic, p.partition): end.result(TIMEOUT).offset for p, end in answers.items()}

        def is_at_end() -> bool:
            self.read()
            return all(self._read_up_to[key] >= end for key, end in ends.items())

        try:
            wait_until(is_at_end, TIMEOUT)
        except TimeoutError:
            return [f"hang: the output ends at {ends}, but can be read only to {self._read_up_to}"]
        return []

    def close(self) -> None:
        self._consumer.close()

    def _check_result(self, message: Message) -> None:
        topic, partition = message.key().decode().split()
        life, offset = map(int, message.value().split())
        self.checker.see(Log(topic, life, int(partition)), offset)

    def _check_dead_letter(self, message: Message) -> None:
        origin = {key.removeprefix("dead-letter."): value for key, value in message.headers()}
        source = Log(origin["topic"].decode(), life_of(message.value()), int(origin["partition"]))
        self.checker.see(source, int(origin["offset"]), is_dead_letter=True)

    def _note(self, error: KafkaError, message: Message) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            self._read_up_to[message.topic(), message.partition()] = message.offset()
        elif error.fatal() or error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise KafkaException(error)
        else:
            log.warning("the reader of the output tries again: %s", error.str())
