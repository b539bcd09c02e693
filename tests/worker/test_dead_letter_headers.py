from dataclasses import dataclass

import pytest

from discovery import Partition, PlainRecord
from discovery.worker.delivery.dead_letters import MOST_ADDED_BYTES, dead_letter
from tests.worker.handling import filled, worker_on


def headers_after(error, topic="in", headers=None, offset=7):
    partition = Partition(topic, 2**31 - 1)
    record = PlainRecord(partition, offset, b"", headers=headers, timestamp_ms=-(2**63))
    return dead_letter("dead", partition, record, error).headers


def test_a_replay_that_fails_keeps_the_first_origin_and_shows_the_last_error():
    headers = first = headers_after(ValueError("first"), "tenant", [("h", b"1"), ("h", None)])
    for offset in range(5):
        headers = headers_after(OSError(offset), "replays", headers, offset)
    assert headers[:-2] == first[:-2]
    assert headers[-2:] == [("dead-letter.error", b"OSError"), ("dead-letter.message", b"4")]


def test_headers_that_have_piled_up_shrink_to_one_set():
    first = headers_after(ValueError(), "tenant")
    piled_up = first + headers_after(OSError(), "replays")
    assert headers_after(ValueError(), "replays", piled_up) == first


def test_a_part_of_an_origin_is_not_mixed_with_the_real_one():
    stray = [("dead-letter.topic", b"other")]
    assert headers_after(ValueError(), headers=stray) == headers_after(ValueError())


def test_what_is_added_is_bounded_and_stays_utf_8():
    long = "x" + "😀" * 5000
    headers = headers_after(type(long, (Exception,), {})(long), long, offset=2**63 - 1)
    note_of_a_repair = 330
    added = sum(len(name) + len(value) + 3 for name, value in headers)
    assert added + note_of_a_repair <= MOST_ADDED_BYTES
    assert dict(headers)["dead-letter.message"].decode() == long[:250]


def test_an_exception_that_cannot_be_shown_still_makes_a_dead_letter():
    class Mute(Exception):
        def __str__(self):
            return self.missing

    def handler(_):
        raise Mute

    cluster = filled()
    with worker_on(cluster) as worker:
        worker.run(handler, dead_letter_topic="dead")
    messages = [dict(r.headers())["dead-letter.message"] for r in cluster.records("dead")]
    assert messages == [b"(str() of the exception raised AttributeError)"] * 3


@pytest.mark.timeout(30)
def test_a_frozen_exception_is_raised_like_any_other():
    @dataclass(frozen=True)
    class Frozen(Exception):
        pass

    def handler(_):
        raise Frozen

    with pytest.raises(Frozen), worker_on(filled()) as worker:
        worker.run(handler, threads=2)
