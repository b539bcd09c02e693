"""The consumer group that holds the offsets: its members, and what its errors mean."""

from collections.abc import Mapping
from typing import Any

from confluent_kafka import ConsumerGroupState, KafkaError, TopicPartition

from connectors.kafka.client.cluster import Cluster
from discovery import Commit, CommitError, Partition, SourceError, TransientError
from discovery.source import list_some

TEMPORARY_MEMBER = "partition-discovery-visitor"
"""The client id under which a worker joins the group for a moment, to keep its offsets."""

_COORDINATOR_ERRORS = {
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.REQUEST_TIMED_OUT,
}
_MEMBER_ERRORS = {
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.STALE_MEMBER_EPOCH,
}


class Group:
    """Asks through the store's admin client, so only the control thread calls it."""

    def __init__(self, cluster: Cluster, id: str) -> None:
        self.id = id
        self._cluster = cluster

    def describe(self) -> Any:
        """Its `ConsumerGroupDescription`, or None if there is no such group."""
        # The client asks once for each protocol, and misses a group that changes in between.
        return self._describe_once() or self._describe_once()

    def _describe_once(self) -> Any:
        admin = self._cluster.commits
        answer = admin.describe_group(self.id)
        if not isinstance(answer, KafkaError):
            return None if answer.state == ConsumerGroupState.DEAD else answer
        if answer.code() == KafkaError.GROUP_ID_NOT_FOUND:
            return None
        raise self._refusal(answer) or admin.no_answer("describing the group", answer)

    def member_conflict(self, description: Any) -> str | None:
        """Name the members that use `subscribe()`, if there are any."""
        members = [
            f"{member.member_id!r} on {member.host.lstrip('/')}"
            for member in (description.members if description else ())
            if member.client_id != TEMPORARY_MEMBER
        ]
        if not members:
            return None
        return (
            f"group {self.id!r} has a live member that uses subscribe() ({list_some(members)}), "
            "and cannot have workers beside it: stop that consumer, or use another group.id"
        )

    def error_for(self, error: KafkaError) -> Exception | None:
        """The exception for an error that concerns the whole group."""
        if error.code() not in _MEMBER_ERRORS:
            return self._refusal(error)
        if conflict := self.member_conflict(self.describe()):
            return CommitError(conflict)
        return TransientError(f"group {self.id!r} had a member just now ({error.name()})")

    def _refusal(self, error: KafkaError) -> Exception | None:
        code = error.code()
        if code == KafkaError.GROUP_AUTHORIZATION_FAILED:
            return SourceError(
                f"not authorized for group {self.id!r}: grant Read on the group, "
                "or leave group.id out to read without commits"
            )
        if code in _COORDINATOR_ERRORS:
            self._cluster.commits.renew()  # It would ask the former coordinator for 15 minutes.
        elif code != KafkaError.COORDINATOR_LOAD_IN_PROGRESS:
            return None
        return TransientError(f"the group's coordinator is not ready ({error.name()})")


def has_had_members(description: Any) -> bool:
    return bool(description) and not description.is_simple_consumer_group


def as_offsets(commits: Mapping[Partition, Commit]) -> list[TopicPartition]:
    return [TopicPartition(p.topic, p.id, c.offset, c.metadata) for p, c in commits.items()]


def as_commit(answer: TopicPartition) -> Commit | None:
    if answer.offset < 0:
        return None
    try:
        return Commit(answer.offset, answer.metadata or "")
    except UnicodeDecodeError:  # Another client's, then.
        return Commit(answer.offset, "")
