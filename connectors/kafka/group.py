"""The consumer group that holds the offsets: its members, and what its errors mean."""

from typing import Any

from confluent_kafka import KafkaError

from connectors.kafka.admin import GROUP_TIMEOUT, Admin
from discovery import CommitError, SourceError, TransientError
from discovery.model.partition import list_some

VISITOR = "partition-discovery-visitor"
"""The client id under which a worker joins the group for a moment, to keep its offsets."""

_COORDINATOR_TROUBLE = {
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.REQUEST_TIMED_OUT,
}
_MEMBER_TROUBLE = {
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.STALE_MEMBER_EPOCH,
}


class Group:
    def __init__(self, admin: Admin, id: str) -> None:
        self.id = id
        self._admin = admin

    def describe(self) -> Any:
        """Its `ConsumerGroupDescription`, or None if there is none to be had."""
        if self._admin.is_mock:
            return None
        answer = self._admin.ask(
            lambda client: client.describe_consumer_groups([self.id], request_timeout=GROUP_TIMEOUT)
        )[self.id]
        if not isinstance(answer, KafkaError):
            return answer
        if answer.code() == KafkaError.GROUP_ID_NOT_FOUND:
            return None
        raise self._refusal(answer) or self._admin.no_answer("describing the group", answer)

    def clash(self, description: Any) -> str | None:
        """Name the members that use `subscribe()`, if there are any."""
        members = [
            f"{member.member_id!r} on {member.host.lstrip('/')}"
            for member in (description.members if description else ())
            if member.client_id != VISITOR
        ]
        if not members:
            return None
        return (
            f"group {self.id!r} has a live member that uses subscribe() ({list_some(members)}), "
            "and cannot have workers beside it: stop that consumer, or use another group.id"
        )

    def error_for(self, error: KafkaError) -> Exception | None:
        """The exception for an error that concerns the whole group."""
        if error.code() not in _MEMBER_TROUBLE:
            return self._refusal(error)
        if clash := self.clash(self.describe()):
            return CommitError(clash)
        return TransientError(f"group {self.id!r} had a member just now ({error.name()})")

    def _refusal(self, error: KafkaError) -> Exception | None:
        code = error.code()
        if code == KafkaError.GROUP_AUTHORIZATION_FAILED:
            return SourceError(
                f"not authorized for group {self.id!r}: grant Read on the group, "
                "or leave group.id out to read without commits"
            )
        if code in _COORDINATOR_TROUBLE:
            self._admin.renew()  # It would keep asking the former coordinator for 15 minutes.
        elif code != KafkaError.COORDINATOR_LOAD_IN_PROGRESS:
            return None
        return TransientError(f"the group's coordinator is not ready ({error.name()})")


def has_had_members(description: Any) -> bool:
    return bool(description) and not description.is_simple_consumer_group
