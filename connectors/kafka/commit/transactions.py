"""Exactly-once: the records that batches send, and their offsets, in one transaction."""

import logging
import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from connectors.kafka.client.cluster import Cluster
from connectors.kafka.client.limits import TIMEOUT
from connectors.kafka.commit.group import as_offsets
from connectors.kafka.commit.producer import OutputProducer, TooLargeError, TooSlowError
from connectors.kafka.commit.store import TOO_MANY_OFFSETS, KafkaStore
from discovery import Commit, CommitError, FencedError, Output, Partition, Shard, TransientError
from discovery.source import in_background

log = logging.getLogger("discovery")

# A killed worker's transaction holds others up this long, plus the broker's 10 s between checks.
_TRANSACTION_TIMEOUT_MS = 10_000
_LONGEST_TRANSACTION_TIMEOUT_MS = 320_000
_REPLACE_AFTER = 10.0  # Seconds of failures, after which a producer is taken to be stuck.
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
    """Also owns the state of the open transaction. The control thread calls it.

    The next call settles a failed transaction, before anything else is read or written.
    """

    is_transactional = True

    def __init__(self, cluster: Cluster, group: str, shard: Shard) -> None:
        super().__init__(cluster, group)
        # Without the count, so that after a change of N each index fences its last worker.
        self._id = f"partition-discovery.{group}.{shard.index}"
        timeout = cluster.settings.get("transaction.timeout.ms", _TRANSACTION_TIMEOUT_MS)
        settings = {"transactional.id": self._id, "transaction.timeout.ms": timeout}
        self._outputs = OutputProducer(cluster.settings, settings | _PRODUCER)
        self._ready = self._must_abort = self._must_replace = False
        self._began: float | None = None
        self._failing_since = math.inf
        self._slow_writes = 0
        self._committing: tuple[Mapping[Partition, Commit], Sequence[Output]] | None = None

    def take_over(self) -> None:
        if not self._ready:
            with self._translating():
                self._outputs.producer.init_transactions(TIMEOUT)
            self._ready = True
        if self._isolation != "read_committed":
            self._isolation = "read_committed"
            self._discard_consumer()

    def read(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        self._settle()
        return super().read(partitions)

    def write(
        self, commits: Mapping[Partition, Commit], outputs: Sequence[Output] = ()
    ) -> dict[Partition, str]:
        self._settle()
        if not self._ready:
            # The claims just read named no successor. Only now can none add one unnoticed.
            self.take_over()
            raise TransientError("the claims must be read again for the new producer")
        commits, producer = self._fitted(commits), self._outputs.producer
        outputs = [output for output in outputs if not output.delivered]
        with self._translating():
            self._began = time.monotonic()
            producer.begin_transaction()
            self._must_abort = True
            self._write_outputs(outputs)
            offsets, most = as_offsets(commits), self._write_size.at(self._began)
            for start in range(0, len(offsets), most):
                self._send_offsets(offsets[start : start + most])
        self._must_abort, self._committing = False, (commits, outputs)
        self._settle()
        return {}

    def _write_outputs(self, outputs: Sequence[Output]) -> None:
        try:
            self._outputs.write(outputs, mark=False)
        except TooLargeError:
            self._must_replace = True
            raise
        except TooSlowError:
            self._allow_more_time()
            raise
        self._slow_writes = 0 if outputs else self._slow_writes

    def _allow_more_time(self) -> None:
        """A batch's outputs cannot be split, and may take longer than any default allows."""
        self._slow_writes += 1
        if self._slow_writes < 2 or self._cluster.settings.get("transaction.timeout.ms"):
            return
        longer = min(2000 * self._timeout, _LONGEST_TRANSACTION_TIMEOUT_MS)
        if longer > 1000 * self._timeout:
            log.warning("transactions time out, so their timeout is now %g s", longer / 1000)
            self._outputs.extra["transaction.timeout.ms"] = int(longer)
            self._must_replace = True

    @property
    def _timeout(self) -> float:
        return float(self._outputs.extra["transaction.timeout.ms"]) / 1000

    def _send_offsets(self, offsets: list[TopicPartition]) -> None:
        """librdkafka 2.16 can wait for ever here, for a coordinator that it has discarded."""
        group = self._group_consumer().consumer_group_metadata()
        send = self._outputs.producer.send_offsets_to_transaction
        try:
            in_background(partial(send, offsets, group, TIMEOUT)).result(TIMEOUT + 1)
        except TimeoutError:
            raise self._start_over("the group's coordinator does not answer") from None
        except KafkaException as exception:
            code = exception.args[0].code()
            if code in TOO_MANY_OFFSETS:
                self._write_size.note_too_many(len(offsets), time.monotonic())
            elif code == KafkaError.OFFSET_METADATA_TOO_LARGE:
                self._shorten_claims()
            raise

    def _settle(self) -> None:
        if self._must_replace:
            self._replace_producer()  # The next one aborts what this one has left open.
        with self._translating():
            if self._must_abort:
                self._outputs.producer.abort_transaction(TIMEOUT)
                self._must_abort, self._committing = False, None
            if self._committing:
                commits, outputs = self._committing
                if self._ready:  # After a timeout, only asking again tells its fate.
                    self._outputs.producer.commit_transaction(TIMEOUT)
                if self._ready or commits.items() & super().read(commits).items():
                    self._failing_since = math.inf
                    for output in outputs:
                        output.delivered = True
                self._committing = None
        self._began = None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """Turn the client's errors into ours, and give up on a producer that keeps failing.

        It may know only addresses that are gone, or have an id that the broker has forgotten.
        """
        began = time.monotonic()
        try:
            try:
                yield
            except KafkaException as exception:
                raise self._translate(exception.args[0]) from None
        except TransientError as error:
            self._failing_since = min(self._failing_since, began)
            if time.monotonic() - self._failing_since >= max(_REPLACE_AFTER, self._timeout):
                log.info("a new producer takes over from one that keeps failing: %s", error)
                self._replace_producer()
            raise

    def _translate(self, error: KafkaError) -> Exception:
        code, cause = error.code(), self._cluster.settings.redact(error.str())
        if code in _FORBIDDEN:
            return CommitError(
                f"{cause}: grant Write on transactional id {self._id!r} and on the "
                "topics written, and Read on the group and the topics read"
            )
        if code == KafkaError.INVALID_PRODUCER_ID_MAPPING:
            return self._start_over("the broker has let the transactional id expire")
        if code == KafkaError.INVALID_TXN_STATE:  # The stored claims will tell how it has ended.
            return self._start_over(f"the coordinator has ended it already ({cause})")
        if error.txn_requires_abort():
            self._must_abort = True
        elif not error.retriable():
            return self._judge_fatal(code, cause)
        return TransientError(f"the transaction did not go through yet: {cause}")

    def _judge_fatal(self, code: int, cause: str) -> Exception:
        """The broker fences a transaction that runs out of time just as it does for a rival."""
        expired = self._began is not None and time.monotonic() - self._began >= self._timeout
        if expired:
            self._allow_more_time()
            return self._start_over(f"it outlasted transaction.timeout.ms ({cause})")
        if code in _FENCED:
            return FencedError(
                f"another worker has taken over transactional id {self._id!r}: "
                "give every worker of a group its own index"
            )
        return CommitError(f"the transaction failed, and a restart is safe: {cause}")

    def _start_over(self, cause: str) -> Exception:
        log.warning("a transaction is tried again with a new producer: %s", cause)
        self._replace_producer()
        return TransientError(f"the transaction did not go through yet: {cause}")

    def _replace_producer(self) -> None:
        self._outputs.close()
        self._ready = self._must_abort = self._must_replace = False
        self._began, self._failing_since = None, math.inf
