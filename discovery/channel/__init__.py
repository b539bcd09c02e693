"""The bounded, transactional hand-off from the reader thread to the application."""

from discovery.channel.channel import Channel
from discovery.channel.lane import BufferedBatch, PartitionQueue
from discovery.channel.notices import Notice

__all__ = ["BufferedBatch", "Channel", "Notice", "PartitionQueue"]
