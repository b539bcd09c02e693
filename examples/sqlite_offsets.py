"""Keep rows and offsets in one SQLite transaction, so a crash loses and duplicates nothing."""

import os
import sqlite3
from contextlib import closing

from confluent_kafka import Message

from connectors.kafka import KafkaSource
from discovery import Batch, Partition, Shard, Start, Topics, Worker

db = sqlite3.connect("events.db")
db.executescript("""
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS events (topic, value);
    CREATE TABLE IF NOT EXISTS offsets (topic, id, topic_id, next, PRIMARY KEY (topic, id));
""")


def stored_offset(p: Partition) -> int | None:
    # Called on a background thread. A recreated topic has a new id, so it finds no row.
    query = "SELECT next FROM offsets WHERE topic = ? AND id = ? AND topic_id IS ?"
    with closing(sqlite3.connect("events.db")) as reader:
        row = reader.execute(query, (p.topic, p.id, p.topic_id)).fetchone()
    return row[0] if row else None


def store(batch: Batch[Message]) -> None:
    p = batch.partition
    with db:
        db.executemany("INSERT INTO events VALUES (?, ?)", [(p.topic, r.value()) for r in batch])
        position = (p.topic, p.id, p.topic_id, batch.next_offset)
        db.execute("REPLACE INTO offsets VALUES (?, ?, ?, ?)", position)


source = KafkaSource({"bootstrap.servers": os.environ.get("KAFKA_SERVERS", "localhost:9092")})
start = Start.offsets(stored_offset)

with Worker(source, Topics.matching(r"tenant-.*"), Shard(0, 1), start=start) as worker:
    worker.run(store)
