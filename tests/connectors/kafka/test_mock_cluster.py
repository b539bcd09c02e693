"""A plain source works on librdkafka's mock cluster, which can describe nothing."""

from contextlib import closing

from confluent_kafka import Producer

from connectors.kafka import KafkaSource
from discovery import End, Topics, Worker, ownership
from tests.connectors.kafka.workers import ALONE


def test_a_group_resumes_at_its_commits_and_missing_ids_are_not_warned_of(caplog):
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = producer.list_topics(timeout=30).brokers.values()
    source = KafkaSource({"bootstrap.servers": f"{broker.host}:{broker.port}", "group.id": "g"})
    for value, topics in (b"first", Topics.matching("a.*")), (b"second", Topics.named("a")):
        producer.produce("a", value, partition=0)
        assert producer.flush(30) == 0
        with Worker(source, topics, ALONE, end=End.latest()) as worker:
            assert [record.value() for batch in worker for record in batch] == [value]
    connection = source.connection(topics, ALONE, ownership.modulo)
    with connection.discoverer, closing(connection.store):
        assert sum(commit.offset for commit in connection.store.read_all().values()) == 2
    assert "topic ids" not in caplog.text
