"""Read one worker's share of every tenant's topic, those created later included.

Run one process per shard: `python examples/tenants.py 0/3`, then 1/3 and 2/3.
"""

import os
import signal
import sys

from connectors.kafka import KafkaSource
from discovery import Shard, Topics, Worker, ownership

servers = os.environ.get("KAFKA_SERVERS", "localhost:9092")
source = KafkaSource({"bootstrap.servers": servers, "group.id": "tenants-example"})
shard = Shard.parse(sys.argv[1]) if len(sys.argv) > 1 else Shard(0, 1)

worker = Worker(source, Topics.matching(r"tenant-.*"), shard, rule=ownership.spread)
signal.signal(signal.SIGINT, lambda *_: worker.stop())
signal.signal(signal.SIGTERM, lambda *_: worker.stop())

with worker:
    for batch in worker:  # Asking for the next batch acknowledges this one.
        for record in batch:
            print(record.topic(), record.partition(), record.offset(), record.value())
        sys.stdout.flush()
