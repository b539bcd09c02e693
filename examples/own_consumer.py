"""Use the discoverer alone, to tell a Consumer of your own what to read.

Run one process per shard: `python examples/own_consumer.py 0/2`, then 1/2. It stores no offsets,
so every run starts from the beginning. Unlike `Worker`, it leaves offset commits and recreated
topics to you.
"""

import os
import signal
import sys
import time
from contextlib import closing, suppress

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from connectors.kafka import KafkaPartitionDiscoverer
from discovery import Shard, Topics, WakeupError, ownership

config = {"bootstrap.servers": os.environ.get("KAFKA_SERVERS", "localhost:9092")}
shard = Shard.parse(sys.argv[1]) if len(sys.argv) > 1 else Shard(0, 1)

discoverer = KafkaPartitionDiscoverer(
    config, Topics.matching(r"tenant-.*"), shard, ownership.spread
)
signal.signal(signal.SIGINT, lambda *_: discoverer.wakeup())
signal.signal(signal.SIGTERM, lambda *_: discoverer.wakeup())

# The client requires a group.id, but a Consumer that never subscribes joins no group.
consumer = Consumer({**config, "group.id": "own-consumer-example", "enable.auto.commit": False})

with suppress(WakeupError), discoverer, closing(consumer):
    while True:
        changes = discoverer.discover_changes()
        consumer.incremental_unassign([TopicPartition(p.topic, p.id) for p in changes.removed])
        consumer.incremental_assign(
            [TopicPartition(p.topic, p.id, OFFSET_BEGINNING) for p in changes.added]
        )
        next_round = time.monotonic() + 1
        while time.monotonic() < next_round:
            for record in consumer.consume(1000, timeout=0.1):
                if error := record.error():
                    print(error.str(), file=sys.stderr)
                else:
                    print(record.topic(), record.partition(), record.offset(), record.value())
            sys.stdout.flush()
