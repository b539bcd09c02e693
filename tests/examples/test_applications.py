import os
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing, suppress
from signal import SIGINT, SIGTERM

import pytest

from tests.brokers.topics import list_topics
from tests.connectors.kafka.applications import (
    EXAMPLES,
    offsets,
    read_topic,
    running,
    trickling,
    values,
)
from tests.support import wait_until


@pytest.fixture
def broker(fragile_kafka):
    """The examples' topic names are fixed, so each test takes away what it made."""
    before = set(list_topics(fragile_kafka.admin))
    yield fragile_kafka
    for topic in set(list_topics(fragile_kafka.admin)) - before:
        if not topic.startswith("__"):
            fragile_kafka.delete_topic(topic)


def run_until_printed(broker, example, count, number):
    with running(EXAMPLES / example, kafka=broker, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline().strip() for _ in range(count)]
        process.send_signal(number)
        assert process.communicate(timeout=30)[0] == ""
        assert process.returncode == 0
    return lines


def test_handlers_bills_the_good_orders_and_stops_cleanly_on_sigterm(broker):
    broker.create_topic("billing-dead-letters")
    broker.create_topic("tenant-a")
    broker.produce("tenant-a", ["1", "not JSON", "2"])
    assert run_until_printed(broker, "handlers.py", 2, SIGTERM) == ["tenant-a 1", "tenant-a 2"]
    assert values(read_topic(broker, "billing-dead-letters")) == [b"not JSON"]
    assert offsets(broker, "billing")["tenant-a", 0] == 3


def test_async_handlers_resumes_after_ctrl_c(broker):
    broker.create_topic("tenant-a")
    for value, number in (("one", SIGINT), ("two", SIGTERM)):
        broker.produce("tenant-a", [value])
        assert run_until_printed(broker, "async_handlers.py", 1, number) == [f"tenant-a b'{value}'"]


def test_exactly_once_shouts(broker):
    broker.create_topic("words")
    broker.create_topic("shouts")
    broker.produce("words", ["a", "b"])
    with running(EXAMPLES / "exactly_once.py", kafka=broker) as process:
        wait_until(lambda: read_topic(broker, "shouts"))
        process.terminate()
        assert process.wait(30) == 0
    assert values(read_topic(broker, "shouts")) == [b"A", b"B"]


def test_sqlite_offsets_is_exact_under_kills_with_late_and_recreated_topics(broker, tmp_path):
    def rows():
        with (
            suppress(sqlite3.OperationalError),
            closing(sqlite3.connect(tmp_path / "events.db")) as db,
        ):
            return [value for (value,) in db.execute("SELECT value FROM events")]
        return []

    def example():
        return running(EXAMPLES / "sqlite_offsets.py", kafka=broker, cwd=tmp_path)

    broker.create_topic("tenant-a", 3)
    broker.create_topic("tenant-b")
    broker.produce("tenant-b", old := [b"old 0", b"old 1"])
    with trickling(broker, "tenant-a", 3) as written:
        for _ in range(6):
            enough = len(written) + len(old) + 20
            with example():
                wait_until(lambda enough=enough: len(found := rows()) > enough and old[1] in found)
    broker.recreate_topic("tenant-b")
    broker.produce("tenant-b", new := [b"new 0", b"new 1", b"new 2"])
    with example() as process:
        wait_until(lambda: new[-1] in rows())
        broker.create_topic("tenant-c")
        broker.produce("tenant-c", [b"late"])
        expected = Counter([*written, *old, *new, b"late"])
        wait_until(lambda: expected.keys() <= set(rows()))
        process.terminate()
        assert process.wait(30) == 0
    assert Counter(rows()) == expected


@pytest.mark.slow
def test_the_examples_that_are_tests_pass(tmp_path):
    files = [EXAMPLES / "testing_handlers.py", EXAMPLES / "custom_source_contract.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-c", os.devnull, "-p", "no:cacheprovider"]
    options = [f"--basetemp={tmp_path / 'temp'}", f"--rootdir={EXAMPLES}"]
    result = subprocess.run([*command, *options, *files], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "13 passed, 9 xfailed" in result.stdout
