import time
from signal import SIGCONT, SIGSTOP

import pytest
from confluent_kafka import KafkaError, KafkaException

from discovery import FencedError
from tests.connectors.kafka.applications import offsets, read_topic, worker_on
from tests.connectors.kafka.shouting import Shouting, wait_until_stopped
from tests.support import wait_until


def test_a_broker_restart_in_the_middle_of_a_transaction(fragile_kafka, name):
    with Shouting(fragile_kafka, name) as job:
        with job.traffic() as written:
            worker = job.start("0/1", "offsets-sent", "SIGSTOP")
            wait_until_stopped(worker)
            fragile_kafka.kill()
            worker.send_signal(SIGCONT)
            fragile_kafka.start()
        job.check(written, worker)


def test_an_expired_transaction_is_written_again_unless_the_worker_was_replaced(kafka, name):
    """Four cases at once, since each waits for the broker to time a transaction out."""
    with Shouting(kafka, name) as job:
        with job.traffic() as written:
            steps = ["written", "offsets-sent", "answer-lost", "offsets-sent"]
            frozen = [job.start(f"{i}/4", step, "SIGSTOP") for i, step in enumerate(steps)]
            for worker in frozen:
                wait_until_stopped(worker)
            stopped_at = time.monotonic()
            before = offsets(kafka, name)[f"{name}-in", 3]
            successor = job.start("3/4")
            wait_until(lambda: offsets(kafka, name)[f"{name}-in", 3] > before, 60)
        # The successor's results show only once the open transactions before them have expired.
        last = [value for value in written if int(value.split()[1]) % 6 == 3][-1].upper()
        wait_until(lambda: last in job.results(), 60)
        wait_until(lambda: time.monotonic() - stopped_at > 10)  # Their transaction.timeout.ms.
        for worker in frozen:
            worker.send_signal(SIGCONT)
        assert frozen.pop().wait(60) == FencedError.exit_code
        job.check(written, *frozen, successor)


def test_losing_the_groups_coordinator_for_good(three_nodes, name):
    with Shouting(three_nodes, name) as job:
        with job.traffic() as written:
            worker = job.start()
            job.wait_for_progress()
            # Frozen meanwhile, so that it learns of the loss only once the node is unlisted.
            worker.send_signal(SIGSTOP)
            three_nodes.stop(three_nodes.leader("__consumer_offsets"))
            worker.send_signal(SIGCONT)
            job.wait_for_progress()
        job.check(written, worker)


@pytest.mark.parametrize("ended_by", ["commit_transaction", "abort_transaction"])
def test_a_transaction_that_the_coordinator_has_already_ended(kafka, name, ended_by):
    """As it answers when a transaction's first request was lost, and the client then aborts."""

    class Refused:
        def __getattr__(self, attribute):
            return getattr(real, attribute)

        def __len__(self):
            return len(real)

        def commit_transaction(self, timeout):
            getattr(real, ended_by)(timeout)
            raise KafkaException(KafkaError(KafkaError.INVALID_TXN_STATE, fatal=True))

    for topic in ("in", "out"):
        kafka.create_topic(f"{name}-{topic}")
    kafka.produce(f"{name}-in", ["x"])
    with worker_on(
        kafka, name, exactly_once=True, commit_interval=60, heartbeat_interval=60
    ) as worker:
        batch, outputs = worker.poll(30), worker._engine.connection.store._outputs
        worker.commit(30)
        real, outputs._producer = outputs._producer, Refused()
        batch.send(f"{name}-out", "X")
        batch.ack()
        worker.commit(60)
        assert worker.status().counters.commit_failures
    assert len(read_topic(kafka, f"{name}-out")) == offsets(kafka, name)[f"{name}-in", 0] == 1
