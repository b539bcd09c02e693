"""Test handlers with no broker, and check a source of your own."""

from discovery.testing.memory import MemoryCluster, MemorySource

__all__ = ["MemoryCluster", "MemorySource"]
