import base64
import json

from hypothesis import given
from hypothesis import strategies as st

from discovery import Batch, Partition, PlainRecord
from discovery.cli import formats

PARTITION = Partition('a "b" %s\x1b', 3)
DATA = st.none() | st.binary() | st.text().map(str.encode)
RECORDS = st.lists(st.tuples(DATA, DATA, st.lists(st.tuples(st.text(), DATA))), min_size=1)
HOSTILE = "\x1b]0;title\x07\x9b31m\x7f\r\n\u202e\U000e0001é".encode()


def batch_of(records):
    return Batch(PARTITION, [PlainRecord(PARTITION, n, *r) for n, r in enumerate(records)])


def to_bytes(shown):
    if isinstance(shown, dict):
        return base64.b64decode(shown["base64"])
    return None if shown is None else shown.encode()


@given(RECORDS, st.sampled_from([formats.json_lines, formats.json_lines_for_terminal]))
def test_json_lines_lose_nothing(records, format_batch):
    lines = [json.loads(line) for line in format_batch(batch_of(records)).splitlines()]
    assert [
        (to_bytes(r["value"]), to_bytes(r["key"]), [(n, to_bytes(v)) for n, v in r["headers"]])
        for r in lines
    ] == records
    assert [(r["topic"], r["partition"], r["offset"], r["timestamp"]) for r in lines] == [
        (PARTITION.topic, 3, offset, None) for offset in range(len(records))
    ]


def test_text_stays_text_beside_a_binary_record():
    lines = formats.json_lines(batch_of([("é".encode(),), (b"\xff",)])).splitlines()
    assert [json.loads(line)["value"] for line in lines] == ["é", {"base64": "/w=="}]


def test_values_are_untouched():
    batch = batch_of([(HOSTILE,), (None,), (b"\xff",)])
    assert formats.values(batch) == HOSTILE + b"\n\n\xff\n"


def test_no_control_character_reaches_a_terminal():
    batch = batch_of([(HOSTILE, HOSTILE, [("\x9b", HOSTILE)]), (b"\x9b\xff",)])
    for only_values in (True, False):
        shown = formats.choose(only_values=only_values, terminal=True)(batch).decode()
        assert shown.count("\n") == 2
        assert shown.replace("\n", "").isprintable()
        assert "é" in shown


def test_a_topic_named_by_bytes_that_are_not_utf_8_keeps_its_name():
    partition = Partition(b"caf\xe9".decode(errors="surrogateescape"), 0)
    batch = Batch(partition, [PlainRecord(partition, 0, b"a")])
    for format_batch in (formats.json_lines, formats.json_lines_for_terminal):
        assert json.loads(format_batch(batch).decode())["topic"] == partition.topic
