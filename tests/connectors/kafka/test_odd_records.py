"""No record that the broker accepts can stop a loop, `consume` or a dead letter."""

import json
import pickle
import subprocess
import sys

import pytest
from confluent_kafka import KafkaError

from connectors.kafka.client.workarounds import INVALID_NAMES_HEADER
from discovery.worker.delivery.dead_letters import MOST_ADDED_BYTES
from tests.brokers.raw import RawRecord, produce_raw
from tests.cli.running import run
from tests.cli.terminal import on_terminal
from tests.cli.test_formats import to_bytes
from tests.connectors.kafka.applications import offsets, read_topic, worker_on

LATIN_1 = RawRecord(headers=[(b"a", b"1"), (b"caf\xe9", b"2"), (b"z", None)])
REPAIRED = [("a", b"1"), ("caf?", b"2"), ("z", None), (INVALID_NAMES_HEADER, rb"caf\xe9")]
# Each record, with the headers that it is to show.
ODD = [
    *[(RawRecord(headers=[(b"a", b"1")]), [("a", b"1")])] * 100,  # Python optimises a hot loop.
    (LATIN_1, REPAIRED),
    (
        RawRecord(headers=[(b"\xff1", b"1"), ("é".encode(), b"\xff"), (b"\xfe", None)]),
        [("?1", b"1"), ("é", b"\xff"), ("?", None), (INVALID_NAMES_HEADER, rb"\xff1 and 1 more")],
    ),
    (
        RawRecord(headers=[(b"\xff", b"")] * 20_000),
        [("?", b"")] * 20_000 + [(INVALID_NAMES_HEADER, rb"\xff and 19999 more")],
    ),
    (
        RawRecord(headers=[(b"\xff" * 9000, None)]),
        [("?" * 9000, None), (INVALID_NAMES_HEADER, rb"\xff" * 64)],
    ),
    (RawRecord(headers=[(b"", b""), (b"", None)]), [("", b""), ("", None)]),
    (RawRecord(headers=[(b"h", b"\0\x1b")] * 5000), [("h", b"\0\x1b")] * 5000),
    (RawRecord(headers=[(b"a\0b", b"1")]), [("a", b"1")]),  # The client shows no more of it.
    (RawRecord(b"", b""), []),
    (RawRecord(None, b"tombstone"), []),
    (RawRecord(None, None), []),
    (RawRecord(b"\xff\0\xed\xa0\x80", b"\xc3"), []),
    (RawRecord("é€\x1b[2J[/bold]".encode()), []),
    *[(RawRecord(timestamp=at), []) for at in (-1, 0, -5, -(2**63), 2**63 - 1)],
    (LATIN_1, REPAIRED),
]
EXPECTED = [(record.key, record.value, headers) for record, headers in ODD]


@pytest.fixture(scope="module")
def odd_topic(kafka):
    topic = "odd-records-in"
    any_time = {"retention.ms": "-1", "message.timestamp.after.max.ms": str(2**63 - 1)}
    kafka.create_topic(topic, config=any_time)
    assert not any(produce_raw(kafka.servers, topic, record) for record, _ in ODD)
    return topic


@pytest.fixture
def worker(kafka, name, odd_topic):
    kafka.create_topic(name)
    return worker_on(kafka, "odd-records", settings={"group.id": name})


def contents(records):
    return [(record.key(), record.value(), record.headers() or []) for record in records]


def test_a_loop_can_read_pickle_and_forward_them(kafka, name, worker):
    seen = []
    with worker:
        for batch in worker:
            seen += pickle.loads(pickle.dumps(batch[:]))
            for record in batch:
                batch.send(name, record.value(), record.key(), record.headers())
    assert contents(seen) == contents(read_topic(kafka, name)) == EXPECTED


def test_they_become_dead_letters(kafka, name, worker, odd_topic):
    def handler(batch):
        raise ValueError([dict(record.headers() or ()) for record in batch])

    with worker:
        worker.run(handler, dead_letter_topic=name)
    letters = contents(read_topic(kafka, name))
    assert [(key, value, headers[:-6]) for key, value, headers in letters] == EXPECTED
    for (record, _), (_, _, headers) in zip(ODD, letters, strict=True):
        assert dict(headers)["dead-letter.timestamp"] == b"%d" % record.timestamp
        assert size(headers) - size(record.headers) <= MOST_ADDED_BYTES
    assert offsets(kafka, name) == {(odd_topic, 0): len(ODD)}


def size(headers):
    return sum(len(name) + len(value or b"") + 4 for name, value in headers)


@pytest.fixture
def consume(kafka, odd_topic):
    return "consume", "-b", kafka.servers, "-t", odd_topic, "--end", "latest"


def parse(lines):
    return [
        (to_bytes(r["key"]), to_bytes(r["value"]), [(n, to_bytes(v)) for n, v in r["headers"]])
        for r in lines
    ]


def test_consume_prints_them(consume):
    lines = run(*consume).json_lines()
    assert parse(lines) == EXPECTED
    assert [line["timestamp"] for line in lines[-6:-1]] == [None, 0, -5, -(2**63), 2**63 - 1]
    assert run(*consume, "--values").raw == b"".join((r.value or b"") + b"\n" for r, _ in ODD)


def test_consume_shows_them_on_a_terminal(consume):
    code, shown, _ = on_terminal(*consume, streams=["stdout"])
    assert (code, parse(map(json.loads, shown.splitlines()))) == (0, EXPECTED)


def test_consume_shows_them_beside_its_bar_in_any_locale(consume, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    code, shown, _ = on_terminal(*consume, "--values")
    assert code == 0, shown
    assert r"\xe9\u20ac\x1b[2J[/bold]" in shown


def test_a_nul_in_a_headers_text_arrives(kafka, name, worker):
    with worker:
        batch = worker.poll(30)
        batch.send(name, "a\0b", "c\0d", {"h": "é\0f"})
        batch.ack()
    assert contents(read_topic(kafka, name)) == [(b"c\0d", b"a\0b", [("h", "é\0f".encode())])]


def test_the_broker_refuses_a_header_without_a_name(kafka, name):
    kafka.create_topic(name)
    nameless = RawRecord(headers=[(None, b"1")])
    assert produce_raw(kafka.servers, name, nameless) == KafkaError.INVALID_RECORD


def test_the_client_still_leaves_a_hole_for_an_invalid_name(kafka, name):
    kafka.create_topic(name, config={"retention.ms": "-1"})
    produce_raw(kafka.servers, name, LATIN_1)
    program = f"""
from confluent_kafka import Consumer, TopicPartition
consumer = Consumer({kafka.config | {"group.id": name}})
consumer.assign([TopicPartition({name!r}, 0, 0)])
consumer.poll(30).headers()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "SystemError" in done.stderr, "the repair may no longer need to look at every record"
