"""A source over SQLite, in which the table `orders/2` is partition 2 of the topic `orders`."""

import sqlite3
from collections.abc import Collection
from contextlib import closing
from typing import Any

from discovery import Partition, PlainRecord, PollingSource, TransientError


class SqliteSource(PollingSource[PlainRecord]):
    """Tables are `(id INTEGER PRIMARY KEY AUTOINCREMENT, value BLOB)`, and ids are offsets."""

    def __init__(self, settings: dict[str, str]) -> None:
        self.path = settings.get("path", "log.db")

    def get_all_topics(self) -> set[str]:
        return {partition.topic for partition in self.partitions()}

    def get_all_partitions_for_topics(self, topics: Collection[str]) -> list[Partition]:
        return [partition for partition in self.partitions() if partition.topic in topics]

    def offset_range(self, partition: Partition) -> range:
        [(last,)] = self.query(f"SELECT max(id) FROM {table(partition)}")
        return range(0 if last is None else last + 1)

    def read(self, partition: Partition, offset: int, limit: int) -> list[PlainRecord]:
        rows = f"{table(partition)} WHERE id >= ? ORDER BY id LIMIT ?"
        sql = f"SELECT id, CAST(value AS BLOB) FROM {rows}"
        return [PlainRecord(partition, id, value) for id, value in self.query(sql, offset, limit)]

    def partitions(self) -> list[Partition]:
        tables = self.query("SELECT name FROM sqlite_master WHERE type = 'table'")
        names = [name.rpartition("/") for (name,) in tables]
        return [Partition(topic, int(id)) for topic, _, id in names if topic and id.isdecimal()]

    def query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            with closing(sqlite3.connect(self.path)) as db:
                return db.execute(sql, parameters).fetchall()
        except sqlite3.OperationalError as error:  # Locked, or the table was just dropped.
            raise TransientError(str(error)) from error


def table(partition: Partition) -> str:
    return '"{}/{}"'.format(partition.topic.replace('"', '""'), partition.id)
