import pytest

from discovery.testing import MemoryCluster, MemorySource
from tests.testing.cluster_contract import ClusterContract


class TestMemorySource(ClusterContract):
    @pytest.fixture(autouse=True)
    def _cluster(self):
        self.cluster = MemoryCluster()

    def source(self, group):
        return MemorySource(self.cluster, group)
