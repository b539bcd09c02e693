"""Commits as ordinary group offsets, so that Kafka's own tools can read them."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicPartition,
)

from connectors.kafka.client.cluster import Cluster
from connectors.kafka.client.errors import ErrorTracker
from connectors.kafka.client.limits import LONG_SOCKET_TIMEOUT, TIMEOUT, RequestSize
from connectors.kafka.client.workarounds import COORDINATOR_TIMEOUT
from connectors.kafka.commit.expiry import keep_offsets
from connectors.kafka.commit.group import Group, as_commit, as_offsets, has_had_members
from connectors.kafka.commit.producer import OutputProducer
from discovery import Commit, CommitError, Output, Partition, SourceError, TransientError
from discovery.source import OffsetStore, in_background, name_some

log = logging.getLogger("discovery")

_FEW = 100
_TOPIC_ERRORS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
}
# One request must fit one batch of __consumer_offsets. Kafka 4 answers UNKNOWN if it does not.
TOO_MANY_OFFSETS = {KafkaError.INVALID_COMMIT_OFFSET_SIZE, KafkaError.UNKNOWN}


class KafkaStore(OffsetStore):
    """Owns a Consumer that reads offsets, and the producer. The control thread calls it.

    An AdminClient writes the offsets, since `Consumer.commit` has no timeout. It cannot read them:
    librdkafka 2.16 crashes in `list_consumer_group_offsets` if the coordinator starts or has moved.
    """

    accepts_outputs = True

    def __init__(self, cluster: Cluster, group: str) -> None:
        self._cluster = cluster
        self._group = Group(cluster, group)
        self._errors = ErrorTracker(cluster.settings)
        self._outputs = OutputProducer(cluster.settings)
        self._consumer: Consumer | None = None
        self._isolation = "read_uncommitted"  # An open transaction's offsets are not waited for.
        self._read_size, self._write_size = RequestSize(), RequestSize()
        self._shortens_claims = self._had_members = False
        self._with_epochs: set[Partition] = set()  # Consumers commit one; resets and workers don't.

    @property
    def cluster_id(self) -> str | None:
        return self._cluster.id

    def open(self) -> None:
        with suppress(KafkaException):  # Only so that it finds the coordinator meanwhile.
            self._group_consumer().committed([], 0.001)
        description = self._group.describe()
        if conflict := self._group.member_conflict(description):
            raise SourceError(conflict)
        self._had_members = has_had_members(description)
        keep_offsets(self._cluster.settings, self._group, description, self.read_all)

    def close(self) -> None:
        self._outputs.close()
        if self._consumer is not None:
            self._consumer.close()

    def other_consumer(self, unclaimed: Collection[Partition] = ()) -> str | None:
        description = self._group.describe()
        if conflict := self._group.member_conflict(description):
            return conflict
        looks_consumed = not (self._had_members and self._with_epochs.isdisjoint(unclaimed))
        if unclaimed and has_had_members(description) and looks_consumed:
            return (
                f"a consumer that uses subscribe() has committed {name_some(unclaimed)} in group "
                f"{self._group.id!r}, and has left again: give it another group.id"
            )
        return None

    def read(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        consumer, rest = self._group_consumer(), iter(partitions)
        found: dict[Partition, Commit | None] = {}
        while part := list(islice(rest, self._read_size.at(time.monotonic()))):
            self._with_epochs.difference_update(part)
            for partition, answer in zip(part, self._committed(consumer, part), strict=True):
                if not (error := answer.error):
                    found[partition] = as_commit(answer)
                    if answer.leader_epoch is not None:
                        self._with_epochs.add(partition)
                elif error.code() == KafkaError.UNSTABLE_OFFSET_COMMIT:
                    raise TransientError(f"an open transaction holds the offset of {partition}")
                elif error.code() not in _TOPIC_ERRORS:
                    problem = f"reading the offset of {partition} failed ({error.name()})"
                    raise self._group.error_for(error) or TransientError(problem)
        return found

    def read_all(self) -> dict[Partition, Commit]:
        if not self._group.describe():
            return {}
        topics = self._cluster.commits.list_topics()
        found = self.read([Partition(t, id) for t in topics for id in topics[t].partitions])
        return {partition: commit for partition, commit in found.items() if commit}

    def write(
        self, commits: Mapping[Partition, Commit], outputs: Sequence[Output] = ()
    ) -> dict[Partition, str]:
        self._outputs.deliver(outputs)
        rest, refused = list(commits), dict[Partition, str]()
        while part := rest[: self._write_size.at(time.monotonic())]:
            errors = self._alter(self._fitted({p: commits[p] for p in part}))
            codes = {error.code() for error in errors.values()}
            if KafkaError.OFFSET_METADATA_TOO_LARGE in codes:
                self._shorten_claims()
            elif codes.isdisjoint(TOO_MANY_OFFSETS):
                refused |= {partition: error.str() for partition, error in errors.items()}
                rest = rest[len(part) :]
            elif len(part) > 1:
                self._write_size.note_too_many(len(part), time.monotonic())
            else:
                self._write_size = RequestSize()  # The size was not the cause.
                return refused | dict.fromkeys(rest, errors[part[0]].str())
        return refused

    def _alter(self, commits: Mapping[Partition, Commit]) -> dict[Partition, KafkaError]:
        request = [ConsumerGroupTopicPartitions(self._group.id, as_offsets(commits))]
        admin = self._cluster.commits
        answer = admin.ask(
            lambda client: client.alter_consumer_group_offsets(
                request, request_timeout=COORDINATOR_TIMEOUT
            )
        )[self._group.id]
        if isinstance(answer, KafkaError):
            raise self._group.error_for(answer) or admin.no_answer("committing", answer)
        errors = {Partition(p.topic, p.partition): p.error for p in answer.topic_partitions}
        for error in {error.code(): error for error in errors.values() if error}.values():
            if exception := self._group.error_for(error):
                raise exception
        return {partition: error for partition, error in errors.items() if error}

    def _fitted(self, commits: Mapping[Partition, Commit]) -> Mapping[Partition, Commit]:
        if not self._shortens_claims:
            return commits
        return {
            p: Commit(commit.offset, claim.shortened().encode())
            if (claim := commit.claim)
            else commit
            for p, commit in commits.items()
        }

    def _shorten_claims(self) -> None:
        advice = "raise offset.metadata.max.bytes on the broker"
        if self._shortens_claims:
            raise CommitError(f"the claims do not fit: {advice}")
        log.warning("claims are stored without their details, which do not fit: %s", advice)
        self._shortens_claims = True

    def _group_consumer(self) -> Consumer:
        if self._consumer is None:
            forced = {
                "group.id": self._group.id,
                "enable.auto.commit": False,
                "isolation.level": self._isolation,
                "error_cb": self._errors,
            }
            # Right after a transaction its offsets are unstable, for far less than 100 ms.
            defaults = {**LONG_SOCKET_TIMEOUT, "retry.backoff.ms": 10}
            self._consumer = self._cluster.settings.client(Consumer, defaults, forced)
        return self._consumer

    def _discard_consumer(self) -> None:
        if (consumer := self._consumer) is not None:
            self._consumer = None
            in_background(consumer.close)

    def _committed(self, consumer: Consumer, partitions: list[Partition]) -> list[TopicPartition]:
        consumer.consume(100, 0)  # Runs the callbacks, whose events would pile up otherwise.
        try:
            return consumer.committed([TopicPartition(p.topic, p.id) for p in partitions], TIMEOUT)
        except KafkaException as exception:
            error = exception.args[0]
        # A refusal to name the coordinator reaches the caller only as a timeout.
        for message in consumer.consume(100, 0):
            if (cause := message.error()) and cause.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                error = cause
        if error.code() == KafkaError._TIMED_OUT:
            self._discard_consumer()  # It may cling to a frozen coordinator.
            if len(partitions) > _FEW:  # Or the link is slow.
                self._read_size.note_too_many(len(partitions), time.monotonic())
        doing = "reading the group's offsets"
        raise self._group.error_for(error) or self._errors.failure(doing, error)
