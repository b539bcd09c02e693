"""What workers of one group do about each other, and about other tools' commits."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from confluent_kafka import Consumer

from discovery import (
    CommitError,
    FencedError,
    OffsetsReset,
    Partition,
    Shard,
    SourceError,
    Topics,
    Tuning,
    WaitingForOwner,
    Worker,
)
from discovery.model.claim import Claim, Owner
from tests.connectors.kafka.workers import (
    Application,
    Process,
    claims_of,
    commit_as_a_tool,
    numbered,
    offsets_of,
    source_for,
)
from tests.support import wait_until

BEATING = Tuning(commit_interval=0.1, heartbeat_interval=0.4)


@pytest.fixture
def topic(kafka, name):
    kafka.create_topic(name, 2)
    kafka.produce(name, numbered("a", 10))
    return name


def application(kafka, topic, *shard, **options):
    """A worker on `topic`, in the group of the same name."""
    return Application(source_for(kafka, topic), Topics.named(topic), *shard, **options)


def twin_of_process(kafka, topic, *shard):
    """A worker with the subscription of a `Process`. With another, it would wait for that one."""
    return Application(source_for(kafka, topic), Topics.matching(topic), *shard, defaults=True)


def test_an_idle_doubled_index_is_fenced_within_20_s_at_default_settings(kafka, topic, tmp_path):
    with Process(tmp_path / "first", kafka.config | {"group.id": topic}, topic, (0, 2)) as first:
        wait_until(lambda: offsets_of(kafka, topic) == {(topic, 0): 10})
        loser = claims_of(kafka, topic)[topic, 0].owner.instance
        began = time.monotonic()
        with twin_of_process(kafka, topic, Shard(0, 2)) as second:
            assert first.process.wait(20 - (time.monotonic() - began)) == FencedError.exit_code
            kafka.produce(topic, ["next"])
            second.until_read("next")
    assert loser in first.errors
    assert second.instance in first.errors
    assert second.values == ["next"]


def test_a_busy_doubled_index_is_fenced_and_nothing_is_lost(kafka, topic):
    written = numbered("a", 10)
    with application(kafka, topic, defaults=True) as first:
        deadline = time.monotonic() + 20
        with application(kafka, topic, defaults=True) as second:
            while not first.error and time.monotonic() < deadline:
                written.append(f"a{len(written)}")
                kafka.produce(topic, written[-1:])
            assert isinstance(first.until_failed(timeout=0), FencedError)
            second.until(lambda: offsets_of(kafka, topic)[topic, 0] == len(written))
        left = kafka.committed(topic)
        with suppress(FencedError):  # Raised if it has finished a batch since its last commit.
            first.close()
    assert kafka.committed(topic) == left, "a fenced worker commits nothing, not even at close"
    assert {*first.values, *second.values} == set(written)


def test_of_two_workers_that_start_together_exactly_one_stops(kafka, topic):
    twins = [application(kafka, topic, tuning=BEATING) for _ in range(2)]
    try:
        with ThreadPoolExecutor() as pool:
            openings = [pool.submit(twin.__enter__) for twin in twins]
        for twin, opening in zip(twins, openings, strict=True):
            twin.error = twin.error or opening.exception()
        (loser,) = wait_until(lambda: [twin for twin in twins if twin.error])
        assert isinstance(loser.error, FencedError)
        (winner,) = set(twins) - {loser}
        kafka.produce(topic, ["next"])
        winner.until_read("next")

        def claimants():
            return {claim.owner.instance for claim in claims_of(kafka, topic).values()}

        # The loser's one write may have come last, and then stands until the next heartbeat.
        winner.until(lambda: claimants() == {winner.instance})
    finally:
        for twin in twins:
            with suppress(FencedError):
                twin.close()


def test_a_killed_worker_is_taken_over_at_once_by_its_restart(kafka, topic, tmp_path):
    with Process(tmp_path / "killed", kafka.config | {"group.id": topic}, topic):
        wait_until(lambda: offsets_of(kafka, topic).get((topic, 0)) == 10)
    before = claims_of(kafka, topic)[topic, 0]
    assert not before.released
    kafka.produce(topic, ["next"])
    with twin_of_process(kafka, topic) as restarted:
        assert len(restarted.worker.assignment()) == 2
        restarted.until_read("next")
    assert restarted.values == ["next"]
    assert restarted.events(WaitingForOwner) == []
    assert claims_of(kafka, topic)[topic, 0].generation == before.generation + 1


def test_a_dead_worker_of_another_count_is_waited_for_three_heartbeats(kafka, topic):
    dead = Owner("dead", Shard(0, 2), "modulo", "", heartbeat=1)
    # Its clock was a year ahead, which must not matter.
    claim = Claim(None, dead, generation=7, time=time.time() + 365 * 86400)
    commit_as_a_tool(kafka, topic, (topic, 0, 8, claim.encode()))
    began = time.monotonic()
    with application(kafka, topic) as app:
        app.until_read("a9")
        assert time.monotonic() - began >= 3
    assert app.events(WaitingForOwner) == [
        WaitingForOwner((Partition(topic, 0),), "dead", Shard(0, 2), "modulo")
    ]
    assert app.values == ["a8", "a9"]
    assert claims_of(kafka, topic)[topic, 0].generation == 8


def test_idle_partitions_are_committed_again_as_a_heartbeat(kafka, topic):
    times = set()
    with application(kafka, topic, tuning=BEATING) as app:
        app.until(lambda: times.add(claims_of(kafka, topic)[topic, 1].time) or len(times) > 3)
        assert not claims_of(kafka, topic)[topic, 1].released
    assert all(claim.released for claim in claims_of(kafka, topic).values())


def test_an_operator_can_rewind_an_idle_worker(kafka, topic):
    with application(kafka, topic, defaults=True) as app:
        app.until(lambda: offsets_of(kafka, topic)[topic, 0] == 10)
        # Just after a heartbeat, since one that is in flight would overwrite the reset.
        last = claims_of(kafka, topic)[topic, 1]
        app.until(lambda: claims_of(kafka, topic)[topic, 1] != last)
        commit_as_a_tool(kafka, topic, (topic, 0, 4))
        app.until(lambda: len(app.values) == 16)
    assert app.seen[11:] == [OffsetsReset(Partition(topic, 0), 10, 4), *numbered("a", 6, first=4)]
    assert offsets_of(kafka, topic)[topic, 0] == 10


def test_an_operator_can_skip_records_that_a_worker_has_already_fetched(kafka, topic):
    events, tuning = [], Tuning(batch_size=2, commit_interval=600, heartbeat_interval=600)
    share = source_for(kafka, topic), Topics.named(topic), Shard(0, 2)
    with Worker(*share, on_event=events.append, tuning=tuning) as worker:
        worker.commit()
        first, in_hand = worker.poll(30), worker.poll(30)
        commit_as_a_tool(kafka, topic, (topic, 0, 8))
        first.ack()
        worker.commit()
        in_hand.ack()
        assert worker.poll(30).first_offset == 8
    assert events[-1] == OffsetsReset(Partition(topic, 0), 0, 8)
    assert offsets_of(kafka, topic) == {(topic, 0): 8}


def subscriber(kafka, topic, protocol="classic"):
    config = {"group.id": topic, "group.protocol": protocol, "auto.offset.reset": "earliest"}
    consumer = Consumer(kafka.config | config | {"enable.auto.commit": False})
    consumer.subscribe([topic])
    return closing(consumer)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_carries_over_once_its_subscriber_has_left(kafka, topic, protocol):
    with subscriber(kafka, topic, protocol) as consumer:
        consumer.commit(consumer.consume(6, 30)[-1], asynchronous=False)
        with pytest.raises(SourceError, match=r"live member that uses subscribe\(\)"):
            application(kafka, topic).worker.open()
    with application(kafka, topic) as app:
        app.until_read("a9")
    assert app.values == numbered("a", 4, first=6)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_subscriber_that_joins_later_gives_an_error_that_explains_it(kafka, topic, protocol):
    with application(kafka, topic, tuning=BEATING) as app:
        app.until(lambda: offsets_of(kafka, topic)[topic, 0] == 10)
        with subscriber(kafka, topic, protocol):
            error = app.until_failed()
    assert isinstance(error, CommitError)
    assert f"group {topic!r} has a live member that uses subscribe()" in str(error)


FOREIGN = [
    "",
    "AQAAAYx2/kafka-streams==",
    "naïve \x1b[31m",
    "[" * 4000,
    "9" * 4000,
    "null",
    '["partition-discovery"]',
    '{"partition-discovery":"one"}',
    '{"partition-discovery":1,"topic_id":7}',
    '{"partition-discovery":1,"instance":"x","index":5,"count":2}',
    '{"partition-discovery":2,"holder":{"shape":"unheard of"}}',
    '{"partition-discovery":9,"instance":"newer","index":0,"count":1,"rule":"modulo",'
    '"subscription":"","heartbeat":5,"generation":9007199254740990,"time":1,"lease":[1,2]}',
]


def test_foreign_and_newer_metadata_leave_the_offset_usable(kafka, name):
    ids = range(len(FOREIGN))
    kafka.create_topic(name, len(ids))
    for id in ids:
        kafka.produce(name, ["done", f"p{id}"], id)
    commit_as_a_tool(kafka, name, *((name, id, 1, FOREIGN[id]) for id in ids))
    with application(kafka, name) as app:
        app.until_read(*numbered("p", len(ids)))
    assert len(app.values) == len(ids)
    assert {claim.owner.instance for claim in claims_of(kafka, name).values()} == {app.instance}
