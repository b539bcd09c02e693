"""Commits as ordinary group offsets, so that Kafka's own tools can read them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicPartition,
)

from connectors.kafka.admin import GROUP_TIMEOUT, TIMEOUT, Admin
from connectors.kafka.causes import Causes
from connectors.kafka.leaks import expected_to_fail
from connectors.kafka.outputs import Outputs
from discovery import Commit, CommitError, Output, Partition, SourceError, TransientError
from discovery.source import OffsetStore
from discovery.waiting import in_background

_PER_REQUEST = 1000  # The client matches answers to questions in quadratic time.
_NOT_AUTHORIZED = KafkaError.GROUP_AUTHORIZATION_FAILED
_COORDINATOR_TROUBLE = {
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.REQUEST_TIMED_OUT,
}
_TOPIC_TROUBLE = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
}
_MEMBER_TROUBLE = {
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.STALE_MEMBER_EPOCH,
}


class KafkaStore(OffsetStore):
    """Reads with a Consumer and writes with the AdminClient, as each does only that half well.

    `Consumer.commit` has no timeout, and librdkafka 2.16 crashes the process when
    `list_consumer_group_offsets` meets a coordinator that is starting or has moved.
    """

    accepts_outputs = True
    _isolation = "read_uncommitted"  # An open transaction's offsets need not be waited for.

    def __init__(self, admin: Admin, group: str) -> None:
        self._admin = admin
        self._group = group
        self._causes = Causes(admin.settings)
        self._outputs = Outputs(admin.settings)
        self._consumer: Consumer | None = None

    def open(self) -> None:
        with expected_to_fail():  # Only so that it finds the coordinator meanwhile.
            self._group_consumer().committed([], 0.001)
        if (group := self._describe_group()) and group.members:
            raise SourceError(self._clash())

    def close(self) -> None:
        self._outputs.close()
        if self._consumer is not None:
            self._consumer.close()

    def read(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        consumer, asked = self._group_consumer(), list(partitions)
        found: dict[Partition, Commit | None] = {}
        for start in range(0, len(asked), _PER_REQUEST):
            part = asked[start : start + _PER_REQUEST]
            for partition, answer in zip(part, self._committed(consumer, part), strict=True):
                if not (error := answer.error):
                    stored = answer.offset >= 0
                    found[partition] = Commit(answer.offset, _metadata(answer)) if stored else None
                elif error.code() == KafkaError.UNSTABLE_OFFSET_COMMIT:
                    raise TransientError(f"an open transaction holds the offset of {partition}")
                elif error.code() not in _TOPIC_TROUBLE:
                    problem = f"reading the offset of {partition} failed ({error.name()})"
                    raise self._group_error(error) or TransientError(problem)
        return found

    def read_all(self) -> dict[Partition, Commit]:
        group = self._describe_group()
        if not self._admin.is_mock and (not group or group.state == ConsumerGroupState.DEAD):
            return {}
        topics = self._admin.list_topics().topics
        found = self.read([Partition(t, id) for t in topics for id in topics[t].partitions])
        return {partition: commit for partition, commit in found.items() if commit}

    def write(
        self, commits: Mapping[Partition, Commit], outputs: Sequence[Output] = ()
    ) -> dict[Partition, str]:
        self._outputs.deliver(outputs)
        if not commits:
            return {}
        request = [ConsumerGroupTopicPartitions(self._group, as_offsets(commits))]
        answer = self._admin.ask(
            lambda client: client.alter_consumer_group_offsets(
                request, request_timeout=GROUP_TIMEOUT
            )
        )[self._group]
        if isinstance(answer, KafkaError):
            raise self._group_error(answer) or self._admin.no_answer("committing", answer)
        refused = {}
        for part in answer.topic_partitions:
            if part.error:
                if error := self._group_error(part.error):
                    raise error
                refused[Partition(part.topic, part.partition)] = part.error.str()
        return refused

    def _group_consumer(self) -> Consumer:
        if self._consumer is None:
            forced = {
                "group.id": self._group,
                "enable.auto.commit": False,
                "isolation.level": self._isolation,
                "error_cb": self._causes,
            }
            # Right after a transaction its offsets are unstable, for far less than 100 ms.
            self._consumer = self._admin.settings.client(Consumer, {"retry.backoff.ms": 10}, forced)
        return self._consumer

    def _committed(self, consumer: Consumer, partitions: list[Partition]) -> list[TopicPartition]:
        consumer.consume(100, 0)  # Runs the callbacks, whose events would pile up otherwise.
        try:
            return consumer.committed([TopicPartition(p.topic, p.id) for p in partitions], TIMEOUT)
        except KafkaException as exception:
            error = exception.args[0]
        # A refusal to name the coordinator reaches the caller only as a timeout.
        for notice in consumer.consume(100, 0):
            if (cause := notice.error()) and cause.code() == _NOT_AUTHORIZED:
                error = cause
        if error.code() == KafkaError._TIMED_OUT:
            self._consumer = None  # It may cling to a frozen coordinator.
            in_background(consumer.close)
        problem = f"reading the group's offsets failed ({error.name()})"
        raise self._group_error(error) or TransientError(self._causes.explain(problem))

    def _describe_group(self) -> Any:
        if self._admin.is_mock:
            return None
        answer = self._admin.ask(
            lambda client: client.describe_consumer_groups(
                [self._group], request_timeout=GROUP_TIMEOUT
            )
        )[self._group]
        if not isinstance(answer, KafkaError):
            return answer
        if answer.code() == KafkaError.GROUP_ID_NOT_FOUND:
            return None
        raise self._group_error(answer) or self._admin.no_answer("describing the group", answer)

    def _group_error(self, error: KafkaError) -> Exception | None:
        """The exception for an error that concerns the whole group."""
        code = error.code()
        if code == _NOT_AUTHORIZED:
            return SourceError(
                f"not authorized for group {self._group!r}: grant Read on the group, "
                "or leave group.id out to read without commits"
            )
        if code in _MEMBER_TROUBLE:
            return CommitError(self._clash())
        if code == KafkaError.OFFSET_METADATA_TOO_LARGE:
            return CommitError(
                "the claims do not fit: raise offset.metadata.max.bytes on the broker"
            )
        if code in _COORDINATOR_TROUBLE:
            self._admin.renew()  # It would keep asking the former coordinator for 15 minutes.
        elif code != KafkaError.COORDINATOR_LOAD_IN_PROGRESS:
            return None
        return TransientError(f"the group's coordinator is not ready ({error.name()})")

    def _clash(self) -> str:
        return (
            f"group {self._group!r} has a live member that uses subscribe(), and Kafka then takes "
            "no commits from workers: stop that consumer, or use another group.id"
        )


def as_offsets(commits: Mapping[Partition, Commit]) -> list[TopicPartition]:
    return [TopicPartition(p.topic, p.id, c.offset, c.metadata) for p, c in commits.items()]


def _metadata(answer: TopicPartition) -> str:
    try:
        return answer.metadata or ""
    except UnicodeDecodeError:  # Another client's, then.
        return ""
