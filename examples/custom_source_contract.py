"""Run the contract suite on that source: pytest custom_source_contract.py"""

import sqlite3

import pytest
from custom_source import SqliteSource

from discovery.testing.contract import Capability, SourceContract


class TestSqliteSource(SourceContract):
    lacks = set(Capability) - {Capability.EMPTY_PARTITIONS}

    @pytest.fixture(autouse=True)
    def database(self, tmp_path):
        self.path = str(tmp_path / "log.db")
        self.db = sqlite3.connect(self.path)
        yield
        self.db.close()

    def source(self, group):
        return SqliteSource({"path": self.path})

    def append(self, topic, partition, values):
        with self.db:
            self.db.executemany(f'INSERT INTO "{topic}/{partition}" VALUES (NULL, ?)', zip(values))

    def create_topic(self, topic, partitions):
        self.grow_topic(topic, partitions)

    def grow_topic(self, topic, total):
        columns = "id INTEGER PRIMARY KEY AUTOINCREMENT, value BLOB"
        for partition in range(total):
            self.db.execute(f'CREATE TABLE IF NOT EXISTS "{topic}/{partition}" ({columns})')

    def delete_topic(self, topic):
        for partition in self.source(None).get_all_partitions_for_topics([topic]):
            self.db.execute(f'DROP TABLE "{topic}/{partition.id}"')
