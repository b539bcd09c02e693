"""Apache Kafka, through confluent-kafka."""

from connectors.kafka.discoverer import KafkaPartitionDiscoverer
from connectors.kafka.source import KafkaSource

__all__ = ["KafkaPartitionDiscoverer", "KafkaSource"]
