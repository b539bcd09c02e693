"""Keeping the offsets of a group that once had `subscribe()` members.

Kafka expires them all, counting from when its last member left, whatever is committed later. A
member that joins and leaves begins that count again. One that speaks the consumer protocol of
Kafka 4 ends it for good, as each offset then expires by its own age.
"""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, ConsumerGroupType, KafkaException, TopicPartition

from connectors.kafka.client.limits import RequestSize
from connectors.kafka.client.settings import UNSET, Settings
from connectors.kafka.commit.group import TEMPORARY_MEMBER, as_offsets, has_had_members
from discovery import Commit, Partition
from discovery.source import in_background

log = logging.getLogger("discovery")

_JOIN_TIMEOUT = 10.0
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


def counts_from_last_member(description: Any) -> bool:
    return has_had_members(description) and description.type != ConsumerGroupType.CONSUMER


def keep_offsets(settings: Settings, group: str, read_all: ReadAll) -> None:
    """Join the group briefly, unless workers are committing to it. Warn if the count goes on."""
    commits, now = read_all(), time.time()
    if not commits:
        return
    topic = min(commits).topic
    claims = filter(None, (commit.claim for commit in commits.values()))
    if any(claim.is_live_at(now) for claim in claims):
        outcome = "This worker leaves that as it is, since others may be running"
    elif not (failure := _try_join(settings, group, "consumer", topic, read_all)):
        log.info("the offsets of group %r now expire by their own age", group)
        return
    elif not (failure := _try_join(settings, group, "classic", topic, read_all)):
        outcome = "This worker has begun that count again"
    else:
        outcome = f"This worker could not begin that count again ({failure})"
    log.warning(
        "group %r once had subscribe() members, so Kafka drops all its offsets once "
        "offsets.retention.minutes have passed since the last one left. %s. Running workers store "
        "theirs again; to be safe while they are down, copy the offsets to a new group",
        *(group, outcome),
    )


def _try_join(
    settings: Settings, group: str, protocol: str, topic: str, read_all: ReadAll
) -> str | None:
    """Join and leave the group. Give why that failed, if it did."""
    forced = {
        "group.id": group,
        "group.protocol": protocol,
        "client.id": TEMPORARY_MEMBER,
        "enable.auto.commit": False,
        "fetch.wait.max.ms": 10,
        **dict.fromkeys(_MEMBERSHIP_SETTINGS, UNSET),
    }
    # On a thread of its own, since neither a Consumer's commit nor its close has a timeout.
    joining = in_background(
        lambda: _join(settings.client(Consumer, forced=forced), topic, read_all)
    )
    if not wait([joining], 2 * _JOIN_TIMEOUT).done:
        return "the coordinator does not answer"
    if isinstance(error := joining.exception(), KafkaException):
        return settings.redact(error.args[0].str())
    return joining.result()


def _join(consumer: Consumer, topic: str, read_all: ReadAll) -> str | None:
    joined: list[list[TopicPartition]] = []

    def fetch_nothing(consumer: Consumer, partitions: list[TopicPartition]) -> None:
        joined.append(partitions)
        consumer.pause(partitions)

    with closing(consumer):
        consumer.subscribe([topic], on_assign=fetch_nothing)
        deadline = time.monotonic() + _JOIN_TIMEOUT
        while not joined:
            if (message := consumer.poll(0.02)) is not None and (error := message.error()):
                raise KafkaException(error)
            if time.monotonic() > deadline:
                return "it was not let in"
        # Nobody else can commit now. The old members' offsets may be old enough to expire at once.
        offsets = as_offsets({p: c for p, c in read_all().items() if c.claim is None})
        for start in range(0, len(offsets), RequestSize.MOST):
            consumer.commit(offsets=offsets[start : start + RequestSize.MOST], asynchronous=False)
    return None
