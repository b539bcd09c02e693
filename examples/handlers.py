"""Bill every tenant's orders on eight threads, with retries and a dead-letter topic."""

import json
import os
import sys

import tenacity
from confluent_kafka import Message

from connectors.kafka import KafkaSource
from discovery import Batch, Shard, Topics, Worker, ownership


def bill(batch: Batch[Message]) -> None:
    orders = [json.loads(record.value() or b"") for record in batch]
    sys.stdout.writelines(f"{batch.partition.topic} {order}\n" for order in orders)
    sys.stdout.flush()


retry = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(OSError),  # Retrying cannot fix bad JSON.
    wait=tenacity.wait_exponential(multiplier=0.1, max=30),
)
servers = os.environ.get("KAFKA_SERVERS", "localhost:9092")
source = KafkaSource({"bootstrap.servers": servers, "group.id": "billing"})

with Worker(source, Topics.matching(r"tenant-.*"), Shard(0, 1), rule=ownership.spread) as worker:
    worker.run(bill, threads=8, retry=retry, dead_letter_topic="billing-dead-letters")
