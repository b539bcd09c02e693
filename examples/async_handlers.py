"""Handle up to 32 partitions at once on an event loop."""

import asyncio
import os

from confluent_kafka import Message

from connectors.kafka import KafkaSource
from discovery import Batch, Shard, Topics, Worker, ownership


async def notify(batch: Batch[Message]) -> None:
    for record in batch:
        await asyncio.sleep(0.001)  # Your HTTP call goes here.
        print(batch.partition.topic, record.value(), flush=True)


async def main() -> None:
    servers = os.environ.get("KAFKA_SERVERS", "localhost:9092")
    source = KafkaSource({"bootstrap.servers": servers, "group.id": "notifier"})
    topics = Topics.matching(r"tenant-.*")
    async with Worker(source, topics, Shard(0, 1), rule=ownership.spread) as worker:
        await worker.run_async(notify, concurrency=32)


asyncio.run(main())
