"""The bounded buffer between the fetch thread and the application. It takes no lock."""

from discovery.channel.batch import BufferedBatch, PendingOutputs
from discovery.channel.channel import Channel
from discovery.channel.events import EventQueue, QueuedEvent
from discovery.channel.pauses import PauseReason
from discovery.channel.queue import PartitionQueue, QueueState

__all__ = [
    "BufferedBatch",
    "Channel",
    "EventQueue",
    "PartitionQueue",
    "PauseReason",
    "PendingOutputs",
    "QueueState",
    "QueuedEvent",
]
