"""Exactly-once: the records that batches send, and their offsets, in one transaction."""

import logging
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from confluent_kafka import KafkaError, KafkaException

from connectors.kafka.admin import TIMEOUT, Admin
from connectors.kafka.outputs import Outputs
from connectors.kafka.store import KafkaStore, as_offsets
from discovery import Commit, CommitError, FencedError, Output, Partition, Shard, TransientError
from discovery.waiting import in_background

log = logging.getLogger("discovery")

# A killed worker's transaction holds others up this long, plus the broker's 10 s between checks.
_TRANSACTION_TIMEOUT_MS = 10_000
_PRODUCER = {
    "retry.backoff.ms": 10,
    # Bootstrapping again discards the known brokers, which sets off the hang in `_send_offsets`.
    "metadata.recovery.strategy": "none",
}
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
        self._outputs = Outputs(admin.settings, settings | _PRODUCER)
        self._timeout = float(timeout) / 1000
        self._ready = self._has_committed = self._must_abort = False
        self._began: float | None = None
        self._committing: tuple[Mapping[Partition, Commit], Sequence[Output]] | None = None

    def open(self) -> None:
        super().open()
        self._take_the_id()  # Before any offset is read: it settles what the last worker left open.

    def read(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        self._settle()
        return super().read(partitions)

    def write(
        self, commits: Mapping[Partition, Commit], outputs: Sequence[Output] = ()
    ) -> dict[Partition, str]:
        self._settle()
        if not self._ready:
            # The claims just read named no successor. Only now can none add one unnoticed.
            self._take_the_id()
            raise TransientError("the claims must be read again for the new producer")
        outputs = [output for output in outputs if not output.delivered]
        producer = self._outputs.producer
        with self._translating():
            self._began = time.monotonic()
            producer.begin_transaction()
            self._must_abort = True
            self._outputs.write(outputs, mark=False)
            if commits:
                self._send_offsets(commits)
        self._must_abort, self._committing = False, (commits, outputs)
        self._settle()
        return {}

    def _send_offsets(self, commits: Mapping[Partition, Commit]) -> None:
        """librdkafka 2.16 can wait for ever here, for a coordinator that it has discarded."""
        group = self._group_consumer().consumer_group_metadata()
        send = self._outputs.producer.send_offsets_to_transaction
        try:
            in_background(partial(send, as_offsets(commits), group, TIMEOUT)).result(TIMEOUT + 1)
        except TimeoutError:
            raise self._start_over("the group's coordinator does not answer") from None

    def _take_the_id(self) -> None:
        with self._translating():
            self._outputs.producer.init_transactions(TIMEOUT)
        self._ready = True

    def _settle(self) -> None:
        with self._translating():
            if self._committing:
                commits, outputs = self._committing
                if self._ready:  # After a timeout, only asking again tells its fate.
                    self._outputs.producer.commit_transaction(TIMEOUT)
                if self._ready or commits.items() & super().read(commits).items():
                    self._has_committed = True
                    for output in outputs:
                        output.delivered = True
                self._committing = None
            if self._must_abort:
                self._outputs.producer.abort_transaction(TIMEOUT)
                self._must_abort = False
        self._began = None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as exception:
            raise self._translate(exception.args[0]) from None

    def _translate(self, error: KafkaError) -> Exception:
        if error.code() in _FORBIDDEN:
            return CommitError(
                f"{error.str()}: grant Write on transactional id {self._id!r} and on the "
                "topics written, and Read on the group and the topics read"
            )
        if error.txn_requires_abort():
            self._must_abort, self._committing = True, None
        elif not error.retriable():
            return self._judge_fatal(error)
        return TransientError(f"the transaction did not go through yet: {error.str()}")

    def _judge_fatal(self, error: KafkaError) -> Exception:
        """The broker fences a transaction that runs out of time just as it does for a rival."""
        expired = self._began is not None and time.monotonic() - self._began >= self._timeout
        if expired:
            return self._start_over(f"it outlasted transaction.timeout.ms ({error.str()})")
        if error.code() in _FENCED:
            return FencedError(
                f"another worker has taken over transactional id {self._id!r}: "
                "give every worker of a group its own index"
            )
        return _failed(error.str())

    def _start_over(self, cause: str) -> Exception:
        # Without a stored claim, this worker could not tell that another has moved on meanwhile.
        if not self._has_committed:
            return _failed(cause)
        log.warning("a transaction is tried again with a new producer: %s", cause)
        self._outputs.close()
        self._ready, self._must_abort, self._began = False, False, None
        return TransientError(f"the transaction did not go through yet: {cause}")


def _failed(cause: str) -> CommitError:
    return CommitError(f"the transaction failed, and a restart is safe: {cause}")
