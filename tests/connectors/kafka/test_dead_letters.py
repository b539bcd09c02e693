import random

import pytest
from confluent_kafka import Producer

from discovery import CommitError
from tests.connectors.kafka.applications import offsets, read_topic, values, worker_on

either_way = pytest.mark.parametrize("exactly_once", [False, True], ids=["plain", "exactly-once"])


def refuse_bad(batch):
    if any(record.value().startswith(b"bad") for record in batch):
        raise ValueError("no good")


@either_way
def test_a_failing_record_goes_to_the_dead_letter_topic(kafka, name, exactly_once):
    kafka.create_topic(f"{name}-in", config={"retention.ms": "-1"})  # Its records are from 1970.
    kafka.create_topic(f"{name}-dead")
    producer = Producer(kafka.config)
    producer.list_topics(f"{name}-in", timeout=30)
    for value in ("good", "bad", "good"):
        producer.produce(f"{name}-in", value, "key", timestamp=7, headers={"trace": None})
    assert producer.flush(30) == 0
    with worker_on(kafka, name, exactly_once=exactly_once) as worker:
        worker.run(refuse_bad, threads=2, dead_letter_topic=f"{name}-dead")
    (letter,) = read_topic(kafka, f"{name}-dead")
    assert (letter.key(), letter.value()) == (b"key", b"bad")
    assert dict(letter.headers()) == {
        "trace": None,
        "dead-letter.topic": f"{name}-in".encode(),
        "dead-letter.partition": b"0",
        "dead-letter.offset": b"1",
        "dead-letter.timestamp": b"7",
        "dead-letter.error": b"ValueError",
        "dead-letter.message": b"no good",
    }
    assert offsets(kafka, name) == {(f"{name}-in", 0): 3}


@either_way
@pytest.mark.parametrize(
    ("config", "advice"),
    [
        (None, "create the topic"),
        ({"max.message.bytes": "2000"}, "max.message.bytes"),
        ({"cleanup.policy": "compact"}, "with a key"),
    ],
    ids=["missing", "too large", "no key"],
)
def test_a_dead_letter_that_is_refused_stops_the_worker_and_loses_nothing(
    kafka, name, exactly_once, config, advice
):
    dead = f"{name}-dead"
    bad = b"bad" + random.Random(0).randbytes(3000)  # Too large even when compressed.
    kafka.create_topic(f"{name}-in")
    kafka.produce(f"{name}-in", [b"good", bad, b"good"])
    if config:
        kafka.create_topic(dead, config=config)
    worker = worker_on(kafka, name, bounded=False, exactly_once=exactly_once)
    with pytest.raises(CommitError, match=f"{dead}.*{advice}"), worker:
        worker.run(refuse_bad, dead_letter_topic=dead)
    assert offsets(kafka, name) == {(f"{name}-in", 0): 0}

    if config:
        kafka.delete_topic(dead)
    kafka.create_topic(dead)  # Fails if writing had created it.
    with worker_on(kafka, name, exactly_once=exactly_once) as worker:
        worker.run(refuse_bad, dead_letter_topic=dead)
    assert values(read_topic(kafka, dead)) == [bad]


def test_dead_letters_wait_out_a_frozen_broker(fragile_kafka, name):
    kafka = fragile_kafka
    kafka.create_topic(f"{name}-in")
    kafka.create_topic(f"{name}-dead")
    kafka.produce(f"{name}-in", [b"bad"])

    def freeze_and_fail(batch):
        kafka.freeze()
        refuse_bad(batch)

    with worker_on(kafka, name, bounded=False) as worker:
        worker.run(lambda b: worker.stop() or freeze_and_fail(b), dead_letter_topic=f"{name}-dead")
        with pytest.raises(CommitError):
            worker.commit(timeout=1)
        assert worker.status().partitions[0].committed == 0
        kafka.thaw()
        worker.commit(timeout=60)
        assert values(read_topic(kafka, f"{name}-dead")) == [b"bad"]
