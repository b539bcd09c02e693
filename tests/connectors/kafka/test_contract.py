import pytest

from connectors.kafka import KafkaSource
from tests.testing.cluster_contract import ClusterContract


class TestKafkaSource(ClusterContract):
    @pytest.fixture(autouse=True)
    def _cluster(self, kafka):
        self.cluster = kafka

    def source(self, group):
        return KafkaSource(self.cluster.config | ({"group.id": group} if group else {}))
