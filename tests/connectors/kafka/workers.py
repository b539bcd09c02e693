"""Small applications around a worker, on a thread or in a process, that note what they get."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from connectors.kafka import KafkaSource
from discovery import Event, Shard, Topics, Tuning, Worker
from discovery.model.claim import Claim
from tests.brokers.topics import results
from tests.support import wait_until

ALONE = Shard(0, 1)
# Heartbeats keep their default: on a busy machine short ones would make a live worker look dead.
QUICK = {
    "discovery_interval": 0.1,
    "tuning": Tuning(commit_interval=0.1, deletion_grace=1, lag_interval=0.2),
}


def numbered(label, count, first=0):
    return [f"{label}{n}" for n in range(first, first + count)]


def under(name):
    return Topics.matching(f"{name}-.*")


def source_for(cluster, group=None, kind=KafkaSource, **settings):
    return kind(cluster.config | ({"group.id": group} if group else {}) | settings)


def offsets_of(cluster, group):
    return {key: offset for key, (offset, _) in cluster.committed(group).items()}


def claims_of(cluster, group):
    return {key: Claim.decode(text or "") for key, (_, text) in cluster.committed(group).items()}


def commit_as_a_tool(cluster, group, *offsets):
    """Store each `(topic, partition, offset[, metadata])`, as kafka-consumer-groups does."""
    admin = AdminClient(cluster.config)
    request = ConsumerGroupTopicPartitions(group, [TopicPartition(*fields) for fields in offsets])
    (answer,) = results(admin.alter_consumer_group_offsets([request]))
    assert not any(partition.error for partition in answer.topic_partitions)


def produce_stamped(cluster, topic, moments, partition=0):
    """Write each key of `moments` as a value, stamped with its moment."""
    producer = Producer(cluster.config)
    producer.list_topics(topic, timeout=30)
    for value, moment in moments.items():
        stamp = round(moment.timestamp() * 1000)
        producer.produce(topic, value, partition=partition, timestamp=stamp)
    assert producer.flush(30) == 0


class Application:
    """Runs the `for` loop on a thread. `seen` has its events and values, in the order given."""

    def __init__(self, source, topics, shard=ALONE, *, defaults=False, **options):
        self.seen = []
        self.error = None
        options = options if defaults else QUICK | options
        self.worker = Worker(source, topics, shard, on_event=self.seen.append, **options)
        self._loop = threading.Thread(target=self._read, daemon=True)

    def __enter__(self):
        self.worker.open()
        self._loop.start()
        return self

    def __exit__(self, kind, *_):
        self.close()
        if self.error and not kind:
            raise self.error

    def close(self):
        self.worker.stop()
        if self._loop.is_alive():
            self._loop.join(30)
        self.worker.close(30)

    @property
    def values(self):
        return [item for item in self.seen.copy() if isinstance(item, str)]

    @property
    def instance(self):
        return self.worker.status().instance

    def events(self, kind=Event):
        return [item for item in self.seen.copy() if isinstance(item, kind)]

    def until(self, condition, timeout=30):
        def met():
            if self.error:
                raise self.error
            return condition()

        try:
            return wait_until(met, timeout)
        except TimeoutError as error:
            error.add_note(f"last seen: {self.seen[-10:]}\n{self.worker.status()}")
            raise

    def until_read(self, *values):
        self.until(lambda: set(values) <= set(self.values))

    def until_event(self, kind):
        return self.until(lambda: self.events(kind))[0]

    def until_failed(self, timeout=30):
        error, self.error = wait_until(lambda: self.error, timeout), None
        return error

    def let_rounds_pass(self, count=3):
        goal = self.worker.status().counters.rounds + count
        self.until(lambda: self.worker.status().counters.rounds >= goal)

    def _read(self):
        try:
            for batch in self.worker:
                self.seen.extend([record.value().decode() for record in batch])
        except Exception as error:
            self.error = error


class Misreporting(KafkaSource):
    """Kafka, with a discoverer that a test can hold up or make leave partitions out."""

    def __init__(self, config):
        super().__init__(config)
        self.shows = lambda partition: True
        self._turn = threading.Lock()

    @contextmanager
    def between_two_rounds(self):
        with self._turn:
            yield

    def connection(self, *share, **options):
        connection = super().connection(*share, **options)
        describe = connection.discoverer.get_all_partitions_for_topics

        def misreport(topics):
            with self._turn:
                return list(filter(self.shows, describe(topics)))

        connection.discoverer.get_all_partitions_for_topics = misreport
        return connection


_PROGRAM = """
import json, sys
from connectors.kafka import KafkaSource
from discovery import DiscoveryError, Shard, Topics, Worker, ownership

config, pattern, shard, rule = json.loads(sys.argv[1])
share = Topics.matching(pattern), Shard(*shard)
try:
    with Worker(KafkaSource(config), *share, rule=ownership.RULES[rule]) as worker:
        print("open", flush=True)
        for batch in worker:
            print(*(record.value().decode() for record in batch), sep="\\n", flush=True)
except DiscoveryError as error:
    print(error, file=sys.stderr)
    sys.exit(error.exit_code)
"""


class Process:
    """A worker at default settings, in a process that is killed at the end."""

    def __init__(self, folder: Path, config, pattern, shard=(0, 1), rule="modulo", **environment):
        folder.mkdir()
        self._out, self._err = folder / "out", folder / "err"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, json.dumps([config, pattern, shard, rule])],
                env=os.environ | environment,
                stdout=out,
                stderr=err,
            )

    def __enter__(self):
        try:
            wait_until(lambda: self._out.read_text() or self.process.poll() is not None, 60)
            assert self._out.read_text(), self.errors
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def values(self):
        return self._out.read_text().split("\n")[1:-1]

    @property
    def errors(self):
        return self._err.read_text()
