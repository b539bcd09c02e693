"""`wakeup()` ends every blocking call while the broker is frozen, and nothing is lost."""

import signal
import threading
import time
from contextlib import closing

import pytest
import tenacity

from connectors.kafka import KafkaPartitionDiscoverer
from discovery import Partition, Topics, WakeupError, Worker
from tests.connectors.kafka.workers import ALONE, offsets_of, source_for

PROMPTLY = 2  # Far above the real figure, and well below every timeout that could end the call.


@pytest.fixture(params=["thread", "signal"])
def wake(request):
    """Gives a function that makes a call block, wakes it, and checks that it ends."""
    previous = signal.getsignal(signal.SIGUSR1)

    def wake(target, call, after=0.3):
        woken_at = []

        def wake_up(*_):
            woken_at.append(time.monotonic())
            target.wakeup()

        signal.signal(signal.SIGUSR1, wake_up)
        by_signal = (signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
        timer = threading.Timer(after, *(by_signal if request.param == "signal" else [wake_up]))
        timer.start()
        try:
            with pytest.raises(WakeupError):
                call()
            assert time.monotonic() - woken_at[0] < PROMPTLY
        finally:
            timer.join()

    yield wake
    signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("subscribe", [Topics.named, Topics.matching])
def test_a_blocked_round_ends_and_the_next_finds_its_partitions(
    fragile_kafka, name, wake, subscribe
):
    with KafkaPartitionDiscoverer(fragile_kafka.config, subscribe(name), ALONE) as discoverer:
        fragile_kafka.create_topic(name)
        with fragile_kafka.frozen():
            wake(discoverer, discoverer.discover_partitions)
        assert discoverer.discover_partitions() == [Partition(name, 0)]


def test_the_wait_between_retries_ends(fragile_kafka, name):
    woken_at = []

    def wake_up():
        woken_at.append(time.monotonic())
        discoverer.wakeup()

    retry = tenacity.Retrying(
        wait=tenacity.wait_fixed(60), before_sleep=lambda _: threading.Timer(0.3, wake_up).start()
    )
    config = fragile_kafka.config
    with KafkaPartitionDiscoverer(config, Topics.named(name), ALONE, retry=retry) as discoverer:
        with fragile_kafka.frozen(), pytest.raises(WakeupError):
            discoverer.discover_partitions()
        assert time.monotonic() - woken_at[0] < PROMPTLY


def test_a_discoverers_open_ends_and_can_be_tried_again(fragile_kafka, name, wake):
    fragile_kafka.create_topic(name)
    discoverer = KafkaPartitionDiscoverer(fragile_kafka.config, Topics.named(name), ALONE)
    with fragile_kafka.frozen():
        wake(discoverer, discoverer.open)
    with discoverer:
        assert discoverer.discover_partitions() == [Partition(name, 0)]


def test_a_workers_open_ends(fragile_kafka, name, wake):
    worker = Worker(source_for(fragile_kafka, name), Topics.named(name), ALONE)
    with fragile_kafka.frozen(), closing(worker):
        wake(worker, worker.open)
        assert worker.status().state == "closed"


def test_poll_the_loop_run_and_commit_end_and_the_worker_goes_on(fragile_kafka, name, wake):
    fragile_kafka.create_topic(name)
    with Worker(source_for(fragile_kafka, name), Topics.named(name), ALONE) as worker:
        wake(worker, worker.poll)
        fragile_kafka.produce(name, ["a"])
        batch = worker.poll(30)
        with fragile_kafka.frozen():
            batch.ack()
            wake(worker, worker.commit)
            wake(worker, worker.poll)
            wake(worker, lambda: next(iter(worker)))
            wake(worker, lambda: worker.run(print, threads=2))
        fragile_kafka.produce(name, ["b"])
        batch = worker.poll(30)
        assert [record.value() for record in batch] == [b"b"]
        batch.ack()
    assert offsets_of(fragile_kafka, name) == {(name, 0): 2}
