"""Reading on the application's thread loses nothing, and runs none of the user's callbacks."""

import threading
import time
from collections import defaultdict
from contextlib import closing

from connectors.kafka.reading.reader import KafkaReader
from connectors.kafka.settings import Settings
from discovery import End, Partition, Topics, Tuning, Worker
from tests.connectors.kafka.workers import ALONE, source_for
from tests.support import is_interrupted, wait_until
from tests.worker.stepping import Stepped


def test_an_interruption_at_any_point_loses_and_repeats_nothing(kafka, name):
    kafka.create_topic(name, 2)
    for partition in (0, 1):
        kafka.produce(name, ["x"] * 30_000, partition)
    engine = Stepped(
        None,
        time.monotonic,
        source=source_for(kafka, **{"fetch.wait.max.ms": 10}),
        topics=Topics.named(name),
        tuning=Tuning(channel_records=100, batch_size=10),
    ).engine
    seen, pump, reader = defaultdict(list), engine.pump, engine.connection.reader

    def drain():
        while batch := engine.take():
            seen[batch.partition.id] += [record.offset() for record in batch]
            batch.ack()
        return sum(map(len, seen.values()))

    def step_until(total):
        wait_until(lambda: any(pump.step(0) or drain() >= total for _ in range(100)))

    with closing(engine.connection.discoverer), closing(reader):
        complete_reads = nth = 0
        while complete_reads < 3:  # Until `nth` is past the last point.
            step_until(drain() + 1)
            before = drain()
            if is_interrupted(pump.move_what_is_at_hand, nth):
                nth += 1
            elif drain() > before:
                complete_reads += 1
        step_until(60_000)
    assert nth > 50
    assert seen == {0: list(range(30_000)), 1: list(range(30_000))}
    channel = engine.channel.status()
    assert (channel.size, channel.in_flight, channel.held_bytes) == (0, 0, 0)


def test_a_partitions_end_that_was_held_back_does_not_outlive_a_seek(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, ["x"] * 5)
    partition, offsets = Partition(name, 0), []

    def note(items):
        offsets.extend(record.offset() for item in items for record in item.records)
        return len(offsets)

    with closing(KafkaReader(Settings(kafka.config))) as reader:
        wait_until(lambda: reader.read(100, 0.01) or reader._pair)
        reader.assign({partition: 3})
        wait_until(lambda: note(reader.read_at_hand(100)) < 0 or reader._held_back)
        offsets.clear()
        reader.unassign([partition])
        reader.assign({partition: 0})
        wait_until(lambda: note(reader.read(100, 0.1)) >= 5)
    assert offsets == [0, 1, 2, 3, 4]


def test_the_users_callbacks_never_run_on_the_applications_thread(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, ["x" * 100] * 300_000)
    threads = set()
    settings = {
        "statistics.interval.ms": 1,
        "stats_cb": lambda _: threads.add(threading.current_thread()),
    }
    source = source_for(kafka, **settings)
    with Worker(source, Topics.named(name), ALONE, end=End.latest()) as worker:
        assert sum(map(len, worker)) == 300_000
    assert threads
    assert threading.current_thread() not in threads


def test_a_full_channel_is_left_to_the_reader_thread_which_waits_for_acks(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, ["x"] * 1000)
    options = {"topics": Topics.named(name), "tuning": Tuning(channel_records=4)}
    engine = Stepped(None, time.monotonic, source=source_for(kafka), **options).engine
    with closing(engine.connection.discoverer), closing(engine.connection.reader):
        while engine.channel.status().in_flight < 4:
            wait_until(lambda: engine.take() or engine.pump.step(0.01))
        for _ in range(100):
            assert not engine.pump.move_what_is_at_hand()
            time.sleep(0.005)
        assert not engine.channel.jammed
