"""What a connector implements, and the values and helpers that it needs for that.

`discovery`, `discovery.source` and `discovery.testing` are the stable imports. A connector should
import nothing from any other module, since those may change in any release.
"""

from discovery.discoverer import PartitionDiscoverer
from discovery.model.bounds import checked_offset
from discovery.model.claim import Commit
from discovery.model.partition import (
    LeaderEpoch,
    LogEnd,
    Partition,
    Unavailable,
    list_some,
    name_some,
)
from discovery.model.record import Output, R, header_pairs
from discovery.model.redaction import redact
from discovery.model.shard import Shard
from discovery.model.topics import Topics
from discovery.model.tuning import require_positive
from discovery.ownership import Rule
from discovery.runtime.file_locks import holding
from discovery.runtime.waiting import Wakeup, in_background
from discovery.source.contracts import (
    Connection,
    Fetched,
    Offsets,
    OffsetStore,
    OutOfRange,
    Reader,
    Source,
)

__all__ = [
    "Commit",
    "Connection",
    "Fetched",
    "LeaderEpoch",
    "LogEnd",
    "OffsetStore",
    "Offsets",
    "OutOfRange",
    "Output",
    "Partition",
    "PartitionDiscoverer",
    "R",
    "Reader",
    "Rule",
    "Shard",
    "Source",
    "Topics",
    "Unavailable",
    "Wakeup",
    "checked_offset",
    "header_pairs",
    "holding",
    "in_background",
    "list_some",
    "name_some",
    "redact",
    "require_positive",
]
