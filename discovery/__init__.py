"""Share a changing set of topics between N workers, with no rebalancing and no coordinator."""

from discovery import ownership
from discovery.discoverer import PartitionDiscoverer
from discovery.hints.announce import Notified, notify
from discovery.hints.options import Hints
from discovery.model.batch import Batch
from discovery.model.bounds import End, Start
from discovery.model.changes import Changes
from discovery.model.claim import Commit
from discovery.model.errors import (
    ChannelFullError,
    ClosedError,
    CommitError,
    ConfigError,
    DataLossError,
    DiscoveryError,
    FencedError,
    SourceError,
    TransientError,
    WakeupError,
)
from discovery.model.events import (
    CommitFailed,
    CommitsDiscarded,
    DataLost,
    Disconnected,
    Event,
    NoTopicsMatch,
    OffsetsReset,
    PartitionsAdded,
    PartitionsRemoved,
    PartitionsRevoked,
    PartitionsStalled,
    Reconnected,
    RecordsSkipped,
    TopicDeleted,
    TopicMissing,
    TopicRecreated,
    TopicUnreadable,
    WaitingForOwner,
)
from discovery.model.partition import Partition, Unavailable
from discovery.model.record import Output, PlainRecord, Record
from discovery.model.shard import Shard
from discovery.model.status import Status
from discovery.model.topics import Topics
from discovery.model.tuning import Tuning
from discovery.monitoring.options import Monitoring
from discovery.source import Source
from discovery.source.polling import PollingSource
from discovery.worker.worker import Worker

__all__ = [
    "Batch",
    "Changes",
    "ChannelFullError",
    "ClosedError",
    "Commit",
    "CommitError",
    "CommitFailed",
    "CommitsDiscarded",
    "ConfigError",
    "DataLossError",
    "DataLost",
    "Disconnected",
    "DiscoveryError",
    "End",
    "Event",
    "FencedError",
    "Hints",
    "Monitoring",
    "NoTopicsMatch",
    "Notified",
    "OffsetsReset",
    "Output",
    "Partition",
    "PartitionDiscoverer",
    "PartitionsAdded",
    "PartitionsRemoved",
    "PartitionsRevoked",
    "PartitionsStalled",
    "PlainRecord",
    "PollingSource",
    "Reconnected",
    "Record",
    "RecordsSkipped",
    "Shard",
    "Source",
    "SourceError",
    "Start",
    "Status",
    "TopicDeleted",
    "TopicMissing",
    "TopicRecreated",
    "TopicUnreadable",
    "Topics",
    "TransientError",
    "Tuning",
    "Unavailable",
    "WaitingForOwner",
    "WakeupError",
    "Worker",
    "notify",
    "ownership",
]
