from signal import SIGCONT, SIGKILL

import pytest

from connectors.kafka import KafkaSource
from discovery import ConfigError, FencedError
from discovery.runtime.waiting import in_background
from tests.connectors.kafka.applications import offsets, read_topic, values, worker_on
from tests.connectors.kafka.shouting import Shouting, wait_until_stopped
from tests.support import wait_until


@pytest.fixture
def job(kafka, name):
    with Shouting(kafka, name) as job:
        yield job


def test_kills_at_every_step_of_a_transaction_and_between_them(job):
    with job.traffic() as written:
        for step in ("written", "offsets-sent", "committed"):
            assert job.start("0/1", step, "SIGKILL").wait(60) == -SIGKILL
            worker = job.start()
            job.wait_for_progress()
            worker.kill()
            worker.wait()
        last = job.start()
        job.wait_for_progress()
    job.check(written, last)
    assert len(job.results("read_uncommitted")) > len(written)


def test_a_doubled_worker_is_fenced(job):
    with job.traffic() as written:
        first = job.start()
        job.wait_for_progress()
        second = job.start()
        assert first.wait(60) == FencedError.exit_code
    job.check(written, second)


@pytest.mark.parametrize("step", ["written", "offsets-sent"])
def test_a_worker_that_thaws_after_it_was_replaced_adds_nothing(job, step):
    with job.traffic() as written:
        zombie = job.start("0/1", step, "SIGSTOP")
        wait_until_stopped(zombie)
        successor = job.start()
        job.wait_for_progress()
        zombie.send_signal(SIGCONT)
        assert zombie.wait(60) == FencedError.exit_code
    job.check(written, successor)


def test_a_stop_and_start_change_of_the_count(job):
    with job.traffic() as written:
        pair = [job.start(f"{index}/2") for index in range(2)]
        wait_until(lambda: sum(map(bool, offsets(job.kafka, job.name).values())) == 6, 60)
        for worker in pair:
            worker.terminate()
        assert [worker.wait(30) for worker in pair] == [0, 0]
        # Index 2 leaves a transaction open, and has no successor to end it.
        trio = [job.start(f"{index}/3", "offsets-sent", "SIGKILL") for index in range(3)]
        assert [worker.wait(60) for worker in trio] == [-SIGKILL] * 3
    job.check(written, job.start("0/2"), job.start("1/2"))


def test_deleting_one_input_leaves_the_transactions_of_the_others_going(kafka, name):
    for topic in ("in-a", "in-b", "out"):
        kafka.create_topic(f"{name}-{topic}")
    kafka.produce(f"{name}-in-a", ["a"])

    def copy(batch):
        if batch.partition.topic.endswith("a"):
            kafka.produce(f"{name}-in-b", ["b"])
            kafka.delete_topic(batch.partition.topic)
        batch.send(f"{name}-out", batch[0].value())

    with worker_on(kafka, name, bounded=False, exactly_once=True) as worker:
        running = in_background(lambda: worker.run(copy))
        wait_until(lambda: running.done() or offsets(kafka, name) == {(f"{name}-in-b", 0): 1})
        worker.stop()
        running.result(30)
    assert values(read_topic(kafka, f"{name}-out")).count(b"b") == 1


def test_exactly_once_needs_a_group():
    with pytest.raises(ConfigError, match=r"group\.id"):
        KafkaSource({"bootstrap.servers": "127.0.0.1:9092"}, exactly_once=True)
