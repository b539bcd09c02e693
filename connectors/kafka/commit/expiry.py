"""Keeping the offsets of a group that once had `subscribe()` members.

Kafka expires them all, counting from when its last member left, whatever is committed later. A
member that joins and leaves begins that count again. One that speaks the consumer protocol of
Kafka 4 ends it for good, as each offset then expires by its own age.

Kafka refuses the workers' commits while the group has a member, and any number of workers may join
at once. So a temporary member never waits for anything that another one holds.
"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, ConsumerGroupType, KafkaError, KafkaException, TopicPartition

from connectors.kafka.client.limits import TIMEOUT, RequestSize
from connectors.kafka.client.settings import UNSET, Settings
from connectors.kafka.commit.group import TEMPORARY_MEMBER, Group, as_commit, has_had_members
from discovery import Commit, Partition, TransientError
from discovery.source import in_background

log = logging.getLogger("discovery")

_JOIN_TIMEOUT = 10.0
_LEAVE_TIMEOUT = 10.0
_SHORTEST_SESSION_MS = 6000  # That a broker allows by default.
# A member that waited for a partition would get it only at a heartbeat after its holder had left.
_NO_TOPIC = "^$"
_KEPT = "kept by partition-discovery"  # The metadata of an offset that has been committed again.
# Each fits only one of the protocols, and a static member would not leave at once.
_MEMBERSHIP_SETTINGS = (
    "group.instance.id",
    "group.protocol.type",
    "group.remote.assignor",
    "heartbeat.interval.ms",
    "partition.assignment.strategy",
    "session.timeout.ms",
)

ReadAll = Callable[[], Mapping[Partition, Commit]]


def keep_offsets(settings: Settings, group: Group, description: Any, read_all: ReadAll) -> None:
    """Join the group briefly if its offsets need that. Warn if the count goes on.

    Raises `TransientError` while another worker's member may still commit. That commit could
    overwrite a transaction's offsets, which Kafka accepts even while the group has members.
    """
    if _counts_from_last_member(description) and (commits := read_all()):
        if outcome := _end_or_restart_count(settings, group, commits):
            log.warning(
                "group %r once had subscribe() members, so Kafka drops all its offsets once "
                "offsets.retention.minutes have passed since the last one left. %s. Running "
                "workers store theirs again; to be safe while they are down, copy the offsets to "
                "a new group",
                *(group.id, outcome),
            )
        description = group.describe()
    if description and description.members and description.type == ConsumerGroupType.CONSUMER:
        raise TransientError(f"another worker has joined group {group.id!r} to keep its offsets")


def _counts_from_last_member(description: Any) -> bool:
    return has_had_members(description) and description.type != ConsumerGroupType.CONSUMER


def _end_or_restart_count(
    settings: Settings, group: Group, commits: Mapping[Partition, Commit]
) -> str | None:
    """Give what was done instead, if the count has not ended."""
    if not _counts_from_last_member(group.describe()):  # Reading the commits may have taken long.
        return None
    claims, now = filter(None, (commit.claim for commit in commits.values())), time.time()
    if any(claim.is_live_at(now, claim.time) for claim in claims):
        return "This worker leaves that as it is, since others may be running"
    if not (failure := _end_count(settings, group, list(commits))):
        log.info("the offsets of group %r now expire by their own age", group.id)
        return None
    # A classic member would undo the change of protocol, or prolong another worker's join.
    if not _counts_from_last_member(description := group.describe()):
        log.warning(
            "the offsets of group %r now expire by their own age, and this worker could not commit "
            "the old ones again (%s): start every shard now, before its offsets expire",
            *(group.id, settings.redact(failure)),
        )
        return None
    if description.members:
        return "Another worker is beginning that count again"
    if failure := _restart_count(settings, group, min(commits).topic):
        return f"This worker could not begin that count again ({settings.redact(failure)})"
    return "This worker has begun that count again"


def _end_count(settings: Settings, group: Group, partitions: Sequence[Partition]) -> str | None:
    """Join with the consumer protocol, commit and leave. Give why that failed, if it did."""
    member = _new_member(settings, group, {"group.protocol": "consumer"})

    def has_joined() -> bool:
        """The client has no callback for an empty assignment."""
        description = group.describe()
        return bool(description) and member.memberid() in [m.member_id for m in description.members]

    return _join(member, _NO_TOPIC, has_joined) or _leave(member, partitions)


def _restart_count(settings: Settings, group: Group, topic: str) -> str | None:
    """Join with the classic protocol, and leave. Give why that failed, if it did."""
    # These limit how long the group waits for a worker that dies, and for others that join.
    timeout = settings.get("session.timeout.ms", _SHORTEST_SESSION_MS)
    timeouts = {"session.timeout.ms": timeout, "max.poll.interval.ms": timeout}
    member = _new_member(settings, group, {"group.protocol": "classic", **timeouts})
    assignments: list[list[TopicPartition]] = []  # This protocol reports an empty one too.

    def fetch_nothing(consumer: Consumer, partitions: list[TopicPartition]) -> None:
        assignments.append(partitions)
        consumer.pause(partitions)

    failure = _join(member, topic, lambda: bool(assignments), on_assign=fetch_nothing)
    return failure or _leave(member)


def _new_member(settings: Settings, group: Group, membership: Mapping[str, Any]) -> Consumer:
    forced = {
        "group.id": group.id,
        "client.id": TEMPORARY_MEMBER,
        "enable.auto.commit": False,
        "fetch.wait.max.ms": 10,
        "isolation.level": "read_uncommitted",  # An open transaction's offsets are not waited for.
        **dict.fromkeys(_MEMBERSHIP_SETTINGS, UNSET),
        **membership,
    }
    return settings.client(Consumer, forced=forced)


def _join(
    member: Consumer, topic: str, has_joined: Callable[[], bool], **callbacks: Any
) -> str | None:
    """Give why it failed, if it did. The member is then closed."""
    joined = False
    try:
        member.subscribe([topic], **callbacks)
        deadline = time.monotonic() + _JOIN_TIMEOUT
        while not joined and time.monotonic() < deadline:
            if (message := member.poll(0.02)) is not None and (error := message.error()):
                raise KafkaException(error)
            joined = has_joined()
    except KafkaException as exception:
        return str(exception.args[0].str())
    except TransientError as exception:
        return str(exception)
    finally:
        if not joined:
            _leave(member)
    return None if joined else "it was not let in"


def _leave(member: Consumer, to_commit: Sequence[Partition] = ()) -> str | None:
    """Commit the old offsets of `to_commit` again, and close. Give why that failed, if it did."""

    def commit_and_close() -> None:
        with closing(member):
            for start in range(0, len(to_commit), RequestSize.MOST):
                _commit_again(member, to_commit[start : start + RequestSize.MOST])

    # On a thread of its own, since neither a Consumer's commit nor its close has a timeout.
    leaving = in_background(commit_and_close)
    if not wait([leaving], _LEAVE_TIMEOUT).done:
        return "the coordinator does not answer"
    try:
        leaving.result()
    except KafkaException as exception:
        return str(exception.args[0].str())
    return None


def _commit_again(member: Consumer, partitions: Sequence[Partition]) -> None:
    """The former members' offsets may be old enough to expire at once.

    They are read as a member, when only a transaction could change them. No worker opens until the
    first members have left, and one that joins later finds `_KEPT`, and so commits nothing.
    """
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            stored = member.committed([TopicPartition(p.topic, p.id) for p in partitions], TIMEOUT)
            if old := [
                TopicPartition(answer.topic, answer.partition, commit.offset, _KEPT)
                for answer in stored
                if (commit := as_commit(answer)) and not commit.claim and commit.metadata != _KEPT
            ]:
                member.commit(offsets=old, asynchronous=False)
            return
        except KafkaException as exception:
            # Its epoch changes at a heartbeat if another member has joined or left.
            is_stale = exception.args[0].code() == KafkaError.STALE_MEMBER_EPOCH
            if not is_stale or time.monotonic() > deadline:
                raise
