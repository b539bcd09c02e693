"""What a thousand idle partitions write to a real broker. The workers' time is stepped."""

import time
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from connectors.kafka import KafkaSource
from discovery import FencedError, OffsetsReset, Shard, Topics
from tests.connectors.kafka.workers import claims_of, commit_as_a_tool
from tests.support import FakeClock, wait_until
from tests.worker.stepping import Stepped

RECORD_BYTES, BATCH_BYTES = 12, 61  # What the log adds to keys and values, at most.


def bytes_logged(kafka, group, action):
    """How much `action` adds to __consumer_offsets for this group."""
    log, sizes = TopicPartition("__consumer_offsets", 0), []
    settings = {"group.id": "unused", "isolation.level": "read_uncommitted"}
    with closing(Consumer(kafka.config | settings)) as consumer:
        log.offset = consumer.get_watermark_offsets(log, 30)[1]
        action()
        end = consumer.get_watermark_offsets(log, 30)[1]
        consumer.assign([log])

        def has_read_all():
            records = consumer.consume(1000, 0.1)
            sizes.extend(len(r.key()) + len(r) for r in records if group.encode() in r.key())
            return consumer.position([log])[0].offset >= end

        wait_until(has_read_all)
    return sum(sizes) + RECORD_BYTES * len(sizes)


@pytest.fixture
def longest_topic(kafka, name):
    kafka.create_topic(topic := name.ljust(249, "x"), 1000)
    yield topic
    kafka.delete_topic(topic)


def test_they_write_little_and_resets_newcomers_and_twins_are_noticed(kafka, name, longest_topic):
    clock, topics = FakeClock(time.time()), Topics.matching(f"{name}x*|".ljust(185, "y"))
    with ExitStack() as stack:

        def start(shard):
            source = KafkaSource(kafka.config | {"group.id": name})
            worker = Stepped(
                None, clock, source=source, topics=topics, shard=shard, discovery_interval=600
            )
            stack.callback(worker.engine.connection.discoverer.close)
            stack.callback(worker.engine.connection.store.close)
            return worker

        def run(seconds, *workers):
            for _ in range(2 * seconds):
                clock.advance(0.5)
                for worker in workers:
                    worker.step_control()
                    worker.engine.take([])

        owner = start(Shard(0, 1))
        wait_until(lambda: run(1, owner) or len(owner.held) == 1000)
        run(5, owner)
        assert claims_of(kafka, name)[longest_topic, 999].owner.pattern
        counters = owner.engine.control.context.counters
        before = counters.commits
        logged = bytes_logged(kafka, name, lambda: run(120, owner))
        logged += BATCH_BYTES * (counters.commits - before)
        assert 20e6 < logged * 86_400 / 120 < 80e6

        commit_as_a_tool(kafka, name, (longest_topic, 999, 0))
        run(15, owner)
        assert [event.partition.id for event in owner.saw(OffsetsReset)] == [999]

        newcomer = start(Shard(0, 10))
        run(20, owner, newcomer)
        run(10, newcomer)
        assert not newcomer.held
        run(8, newcomer)
        assert len(newcomer.held) == 100
        with pytest.raises(FencedError):
            run(15, owner)
