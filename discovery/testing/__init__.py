"""Test handlers with no broker, and check a source of your own."""

from discovery.testing.cluster import MemoryCluster
from discovery.testing.memory import MemorySource

__all__ = ["MemoryCluster", "MemorySource"]
