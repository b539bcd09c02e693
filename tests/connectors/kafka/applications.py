"""Running whole programs on a broker, and reading what they wrote."""

import os
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from itertools import count, takewhile
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition

from connectors.kafka import KafkaSource
from discovery import End, Shard, Topics, Tuning, Worker
from discovery.runtime.waiting import in_background
from tests.support import wait_until

EXAMPLES = Path(__file__).parents[3] / "examples"


def worker_on(kafka, name, *, bounded=True, exactly_once=False, settings=None, **tuning):
    """A worker of group `name` on the topics `name-in...`."""
    config = kafka.config | {"group.id": name} | (settings or {})
    return Worker(
        KafkaSource(config, exactly_once=exactly_once),
        Topics.matching(f"{name}-in.*"),
        Shard(0, 1),
        end=End.latest() if bounded else None,
        tuning=Tuning(**{"commit_interval": 0.1} | tuning),
    )


def offsets(kafka, group):
    return {key: offset for key, (offset, _) in kafka.committed(group).items()}


def read_topic(kafka, topic, isolation="read_committed"):
    """What a plain Consumer sees of a one-partition topic."""
    config = {"group.id": "check", "isolation.level": isolation, "enable.partition.eof": True}
    records = []
    with closing(Consumer(kafka.config | config | {"fetch.wait.max.ms": 20})) as consumer:
        consumer.list_topics(topic, timeout=30)
        consumer.assign([TopicPartition(topic, 0, 0)])
        while not any(record.error() for record in records[-1000:]):
            records += wait_until(lambda: consumer.consume(1000, 0.05))
    return list(takewhile(lambda record: not record.error(), records))


def values(records):
    return [record.value() for record in records]


@contextmanager
def running(*arguments, kafka, **options):
    """A Python program that is killed at the end, if it still runs."""
    environment = os.environ | {"KAFKA_SERVERS": kafka.servers}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def trickling(kafka, topic, partitions):
    """Keep writing `record N` to partition N % `partitions`, and list the values written."""
    written, failures, done = [], [], threading.Event()
    producer = Producer(kafka.config | {"enable.idempotence": True, "log_level": 0})
    producer.list_topics(topic, timeout=30)

    def write():
        for number in count():
            if done.is_set():
                return
            written.append(value := f"record {number}".encode())
            producer.produce(
                topic,
                value,
                partition=number % partitions,
                on_delivery=lambda error, _: error and failures.append(error),
            )
            time.sleep(0.003)

    writing = in_background(write)
    try:
        yield written
    finally:
        done.set()
        writing.result(30)
    assert (producer.flush(60), failures) == (0, [])


@contextmanager
def open_transaction(kafka, topic, values, partition=0):
    """Write `values` in a transaction, which stays open for the block."""
    config = {"transactional.id": f"{topic}-writer", "transaction.timeout.ms": 300_000}
    producer = Producer(kafka.config | config | {"log_level": 0})
    producer.init_transactions(60)
    producer.begin_transaction()
    for value in values:
        producer.produce(topic, value, partition=partition)
    assert producer.flush(30) == 0
    yield
    producer.commit_transaction(60)
