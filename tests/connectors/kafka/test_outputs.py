import pytest
from confluent_kafka import KafkaError, KafkaException

from connectors.kafka.client.settings import Settings
from connectors.kafka.commit.producer import OutputProducer


class FencedProducer:
    """Fails as the client does when delivery reports follow a fatal error in one flush."""

    def __len__(self):
        return 1

    def flush(self, timeout):
        raise SystemError from KafkaException(KafkaError(KafkaError._FENCED, fatal=True))


def test_a_fatal_error_is_not_hidden_by_the_delivery_reports_after_it():
    outputs = OutputProducer(Settings({"bootstrap.servers": "127.0.0.1:9092"}))
    outputs._producer = FencedProducer()
    with pytest.raises(KafkaException, match="_FENCED"):
        outputs.write([], mark=False)
