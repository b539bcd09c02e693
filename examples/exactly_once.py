"""Copy `words` to `shouts` in capitals, exactly once: python exactly_once.py [INDEX/COUNT]"""

import os
import sys

from confluent_kafka import Message

from connectors.kafka import KafkaSource
from discovery import Batch, Shard, Topics, Worker


def shout(batch: Batch[Message]) -> None:
    for record in batch:
        batch.send("shouts", (record.value() or b"").upper(), key=record.key())


servers = os.environ.get("KAFKA_SERVERS", "localhost:9092")
source = KafkaSource({"bootstrap.servers": servers, "group.id": "shouter"}, exactly_once=True)
shard = Shard.parse(sys.argv[1] if sys.argv[1:] else "0/1")

with Worker(source, Topics.named("words"), shard) as worker:
    worker.run(shout)
