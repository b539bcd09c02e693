"""Exactly-once: the records that batches send, and their offsets, in one transaction."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException

from connectors.kafka.admin import TIMEOUT, Admin
from connectors.kafka.outputs import Outputs
from connectors.kafka.store import KafkaStore, as_offsets
from discovery import Commit, CommitError, FencedError, Output, Partition, Shard, TransientError

_TRANSACTION_TIMEOUT_MS = 20_000  # How long a killed worker's transaction can hold readers up.
_FENCED = {KafkaError._FENCED, KafkaError.PRODUCER_FENCED}
_FORBIDDEN = {
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
}


class TransactionalStore(KafkaStore):
    """A failed transaction is settled by the next call, before anything else is read or written."""

    _isolation = "read_committed"

    def __init__(self, admin: Admin, group: str, shard: Shard) -> None:
        super().__init__(admin, group)
        # Without the count, so that after a change of N each index ends its forerunner's work.
        self._id = f"partition-discovery.{group}.{shard.index}"
        timeout = admin.settings.get("transaction.timeout.ms", _TRANSACTION_TIMEOUT_MS)
        settings = {"transactional.id": self._id, "transaction.timeout.ms": timeout}
        self._outputs = Outputs(admin.settings, settings | {"retry.backoff.ms": 10})
        self._must_abort = False
        self._committing: Sequence[Output] | None = None

    def open(self) -> None:
        super().open()
        # Before any offset is read: this settles whatever the last worker left open.
        with self._translating():
            self._outputs.producer.init_transactions(TIMEOUT)

    def read(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        self._settle()
        return super().read(partitions)

    def write(
        self, commits: Mapping[Partition, Commit], outputs: Sequence[Output] = ()
    ) -> dict[Partition, str]:
        self._settle()
        outputs = [output for output in outputs if not output.delivered]
        producer = self._outputs.producer
        with self._translating():
            self._must_abort = True
            producer.begin_transaction()
            self._outputs.write(outputs, mark=False)
            if commits:
                group = self._group_consumer().consumer_group_metadata()
                producer.send_offsets_to_transaction(as_offsets(commits), group, TIMEOUT)
        self._must_abort, self._committing = False, outputs
        self._settle()
        return {}

    def _settle(self) -> None:
        with self._translating():
            if self._committing is not None:  # After a timeout, only asking again tells its fate.
                self._outputs.producer.commit_transaction(TIMEOUT)
                for output in self._committing:
                    output.delivered = True
                self._committing = None
            if self._must_abort:
                self._outputs.producer.abort_transaction(TIMEOUT)
                self._must_abort = False

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as exception:
            raise self._translate(exception.args[0]) from None

    def _translate(self, error: KafkaError) -> Exception:
        if error.code() in _FENCED:
            return FencedError(
                f"another worker has taken over transactional id {self._id!r}: "
                "give every worker of a group its own index"
            )
        if error.code() in _FORBIDDEN:
            return CommitError(
                f"{error.str()}: grant Write on transactional id {self._id!r} and on the "
                "topics written, and Read on the group and the topics read"
            )
        if error.txn_requires_abort():
            self._must_abort, self._committing = True, None
        elif not error.retriable():
            return CommitError(f"the transaction failed, and a restart is safe: {error.str()}")
        return TransientError(f"the transaction did not go through yet: {error.str()}")
