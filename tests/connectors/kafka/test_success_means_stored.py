"""Outputs and offsets reach the broker, whatever happens to the input, the group or the cluster."""

import base64
import json
import random
import subprocess
import sys
from contextlib import closing
from functools import partial
from unittest.mock import ANY

import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import NewTopic

from connectors.kafka import KafkaSource
from discovery import (
    CommitError,
    ConfigError,
    End,
    OffsetsReset,
    Partition,
    Shard,
    Start,
    TopicRecreated,
    Topics,
    Tuning,
    WaitingForOwner,
    Worker,
)
from discovery.model.claim import Claim, Owner
from discovery.runtime.waiting import in_background
from tests.brokers.topics import results
from tests.connectors.kafka.applications import offsets, read_topic, running, values, worker_on
from tests.connectors.kafka.workers import (
    ALONE,
    Application,
    claims_of,
    commit_as_a_tool,
    numbered,
    source_for,
    under,
)
from tests.support import wait_until

either_way = pytest.mark.parametrize("exactly_once", [False, True], ids=["plain", "exactly-once"])


def copy_to(topic):
    def copy(batch):
        for record in batch:
            batch.send(topic, record.value())

    return copy


@pytest.fixture
def pipe(kafka, name):
    """An input topic with ten records, and an output topic."""
    kafka.create_topic(source := f"{name}-in")
    kafka.create_topic(target := f"{name}-out")
    kafka.produce(source, numbered("a", 10))
    return source, target


@either_way
@pytest.mark.parametrize("noticed", [False, True], ids=["at once", "once it is missed"])
def test_outputs_outlive_the_deletion_of_their_input(kafka, name, pipe, exactly_once, noticed):
    source, target = pipe
    with worker_on(kafka, name, bounded=False, exactly_once=exactly_once) as worker:
        batch = worker.poll(30)
        kafka.delete_topic(source)
        wait_until(lambda: not noticed or worker.status().missing)
        for number in range(100):
            batch.send(target, str(number))
        batch.ack()
        worker.commit(60)
        assert len(read_topic(kafka, target)) == 100
    assert len(read_topic(kafka, target)) == 100


OWN_OFFSETS = """
import os, signal, sys
from connectors.kafka import KafkaSource
from discovery import Shard, Start, Topics, Worker

def store(batch):
    if any(record.value() == b"poison" for record in batch):
        raise ValueError
    if batch[-1].value() == b"last":
        signal.raise_signal(signal.SIGKILL)

name = sys.argv[1]
source = KafkaSource({"bootstrap.servers": os.environ["KAFKA_SERVERS"], "group.id": name})
start = Start.offsets(lambda partition: None)
with Worker(source, Topics.named(f"{name}-in"), Shard(0, 1), start=start) as worker:
    worker.run(store, dead_letter_topic=f"{name}-out")
"""


def test_a_kill_as_the_users_store_passes_a_dead_letter_does_not_lose_it(kafka, name, pipe):
    source, target = pipe
    kafka.produce(source, ["poison", "last"])
    with running("-c", OWN_OFFSETS, name, kafka=kafka) as process:
        assert process.wait(60) == -9
    assert values(read_topic(kafka, target)) == [b"poison"]


def test_recreated_topics_among_many_give_each_result_once(kafka, name):
    topics, target = numbered(f"{name}-in", 300), f"{name}-out"
    results(kafka.admin.create_topics([NewTopic(topic, 1) for topic in (*topics, target)]))
    chosen = topics[::30]
    for topic in chosen:
        kafka.produce(topic, ["old"] * 5)
    with worker_on(kafka, name, bounded=False, exactly_once=True) as worker:
        running = in_background(partial(worker.run, copy_to(target)))
        wait_until(lambda: len(read_topic(kafka, target)) == 50, 60)
        for topic in chosen:
            kafka.recreate_topic(topic)
            kafka.produce(topic, numbered(f"{topic}/", 20))
        wait_until(lambda: all(offsets(kafka, name).get((t, 0)) == 20 for t in chosen), 60)
        wait_until(lambda: len(read_topic(kafka, target)) >= 250)
        worker.stop()
        running.result(30)
    expected = [value for topic in chosen for value in numbered(f"{topic}/", 20)] + ["old"] * 50
    assert sorted(v.decode() for v in values(read_topic(kafka, target))) == sorted(expected)
    results(kafka.admin.delete_topics(topics))


def test_a_recreated_topic_that_returns_records_is_noticed_between_rounds(kafka, name, pipe):
    source, _ = pipe
    with Application(source_for(kafka, name), under(name), discovery_interval=600) as app:
        app.until_read("a9")
        kafka.recreate_topic(source)
        kafka.produce(source, numbered("b", 20))
        app.until_event(TopicRecreated)
        app.until_read(*numbered("b", 20))


class TestStrayConsumers:
    @either_way
    @pytest.mark.parametrize("stays", [True, False], ids=["stays", "leaves"])
    def test_its_commit_is_no_reset(self, kafka, name, pipe, exactly_once, stays):
        source, target = pipe
        config, events = kafka.config | {"group.id": name}, []
        tuning = Tuning(batch_size=2, commit_interval=600, heartbeat_interval=600)
        share = KafkaSource(config, exactly_once=exactly_once), Topics.named(source), ALONE
        with closing(Consumer(config | {"enable.auto.commit": False})) as stray:
            worker = Worker(*share, tuning=tuning, on_event=events.append)
            worker.open()
            worker.commit()
            batch = worker.poll(30)
            stray.subscribe([source])
            stray.commit(stray.consume(10, 30)[-1], asynchronous=False)
            member = stray.memberid()
            if not stays:
                stray.close()
            copy_to(target)(batch)
            batch.ack()
            with pytest.raises(CommitError, match=r"subscribe\(\)") as raised:
                worker.commit(30)
            assert (member if stays else "has left") in str(raised.value)
            assert f"{source}[0] at 0" in str(raised.value)
            assert not any(isinstance(event, OffsetsReset) for event in events)
            if stays and not exactly_once:  # Only a transaction gets past a live member.
                with pytest.raises(CommitError):
                    worker.close()
                return
            worker.close()
        with worker_on(kafka, name, exactly_once=exactly_once) as restarted:
            restarted.run(copy_to(target))
        assert values(read_topic(kafka, target)) == [v.encode() for v in numbered("a", 10)]

    def test_transactions_do_not_go_on_beside_one(self, kafka, name, pipe):
        options = {"bounded": False, "exactly_once": True, "heartbeat_interval": 0.3}
        config = kafka.config | {"group.id": name, "enable.auto.commit": False}
        with worker_on(kafka, name, **options) as worker, closing(Consumer(config)) as stray:
            stray.subscribe([pipe[0]])
            with pytest.raises(CommitError, match="live member"):
                worker.run(len)

    def test_a_reset_is_still_followed_in_a_group_that_had_members(self, kafka, name, pipe):
        with closing(Consumer(kafka.config | {"group.id": name})) as former:
            former.subscribe([pipe[0]])
            wait_until(lambda: (former.poll(0.05), former.assignment())[1])
        options = {"commit_interval": 600, "heartbeat_interval": 600, "batch_size": 2}
        with worker_on(kafka, name, bounded=False, **options) as worker:
            worker.commit()
            commit_as_a_tool(kafka, name, (pipe[0], 0, 8))
            worker.poll(30).ack()
            worker.commit()
            assert worker.poll(30).first_offset == 8


def test_offsets_mirrored_from_another_cluster_are_resumed_from(kafka, name, pipe):
    source, _ = pipe
    primary = Owner("primary", Shard(0, 2), "modulo", "", heartbeat=600)
    claim = Claim("zQxzUlIiRCGTpBnGfzlTgA", primary, 3, cluster_id="elsewhere", leader_epoch=40)
    commit_as_a_tool(kafka, name, (source, 0, 8, claim.encode()))
    with worker_on(kafka, name) as worker:
        assert [record.value() for batch in worker for record in batch] == [b"a8", b"a9"]
    assert claims_of(kafka, name)[source, 0].cluster_id == kafka.admin.cluster_id(30)


class TestAnotherSubscription:
    @either_way
    def test_production_outlives_newcomers(self, kafka, name, pipe, exactly_once):
        source, _ = pipe
        reading = KafkaSource(kafka.config | {"group.id": name}, exactly_once=exactly_once)
        beating = Tuning(commit_interval=0.1, heartbeat_interval=2)
        with Application(reading, Topics.matching(f"{name}-in.*"), tuning=beating) as production:
            production.until_read("a9")
            with pytest.raises(ConfigError, match=production.instance):
                Worker(reading, Topics.named(source), ALONE, end=End.latest()).open()
            with Application(reading, Topics.named(source)) as newcomer:
                assert newcomer.until_event(WaitingForOwner).partitions == (Partition(source, 0),)
                kafka.produce(source, ["next"])
                production.until(lambda: offsets(kafka, name)[source, 0] == 11)
                production.close()
                kafka.produce(source, ["last"])
                newcomer.until_read("last")
        assert newcomer.values == ["last"]

    def test_the_command_says_so(self, kafka, name, pipe):
        with Application(source_for(kafka, name), under(name), defaults=True):
            arguments = ["-b", kafka.servers, "-G", name, "-t", pipe[0], "--end", "latest"]
            command = [sys.executable, "-m", "discovery", "consume", *arguments]
            done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stdout) == (2, "")
        assert "use another group" in done.stderr


def test_a_broker_without_topic_ids_is_warned_of_once(kafka, name, pipe, monkeypatch, caplog):
    monkeypatch.setattr("connectors.kafka.client.admin._NO_ID", ANY)  # Every id counts as none.
    with Application(source_for(kafka, name), under(name), start=Start.latest()) as app:
        assert caplog.text.count("no topic ids") == 1
        app.let_rounds_pass()
    assert caplog.text.count("no topic ids") == 1


class TestSizes:
    @either_way
    @pytest.mark.parametrize("codec", ["gzip", "zstd"])
    def test_what_fitted_only_when_compressed_fits_the_dead_letter_topic(
        self, kafka, name, exactly_once, codec
    ):
        draw = random.Random(1)
        rows = [{"id": draw.randrange(10**5), "state": "shipped" * 9} for _ in range(24_000)]
        kafka.create_topic(f"{name}-in")
        kafka.create_topic(f"{name}-dead")
        producer = Producer(kafka.config | {"compression.type": codec, "message.max.bytes": 10**7})
        for value in (letters := [b"before", json.dumps(rows).encode(), b"after"]):
            producer.produce(f"{name}-in", value)
        assert (producer.flush(30), len(letters[1]) > 2 * 10**6) == (0, True)
        with worker_on(kafka, name, exactly_once=exactly_once) as worker:
            worker.run(lambda _: 1 / 0, dead_letter_topic=f"{name}-dead")
        assert values(read_topic(kafka, f"{name}-dead")) == letters

    @either_way
    def test_batches_shrink_to_what_the_topic_takes(self, kafka, name, exactly_once):
        draw = random.Random(1)
        written = [base64.b64encode(draw.randbytes(draw.choice([9, 3000]))) for _ in range(1000)]
        kafka.create_topic(f"{name}-in")
        kafka.create_topic(f"{name}-out", config={"max.message.bytes": "10000"})
        kafka.produce(f"{name}-in", written)
        with worker_on(kafka, name, exactly_once=exactly_once) as worker:
            worker.run(copy_to(f"{name}-out"))
            worker.commit(60)
        assert values(read_topic(kafka, f"{name}-out")) == written

    def test_a_batch_that_expands_enormously_is_read_or_names_the_setting(self, kafka, name):
        kafka.create_topic(name)
        producer = Producer(kafka.config | {"compression.type": "zstd", "message.max.bytes": 10**8})
        producer.produce(name, bytes(90_000_000))
        assert producer.flush(60) == 0
        with Worker(source_for(kafka), Topics.named(name), ALONE, end=End.latest()) as worker:
            assert [len(record) for batch in worker for record in batch] == [90_000_000]
        limited = source_for(kafka, **{"receive.message.max.bytes": 10**7})
        with Application(limited, Topics.named(name)) as app:
            (unreadable,) = app.until(lambda: app.worker.status().unreadable)
        assert "receive.message.max.bytes" in unreadable.error
