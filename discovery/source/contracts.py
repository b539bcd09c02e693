"""The contracts that a connector implements.

Any method here raises `TransientError` for a failure that may pass, and `SourceError` or
`ConfigError` for one that will not. None may block for more than a few seconds.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic

from discovery.discoverer import PartitionDiscoverer
from discovery.model.claim import Commit
from discovery.model.partition import LeaderEpoch, LogEnd, Partition, Unavailable
from discovery.model.record import Output, R
from discovery.model.shard import Shard
from discovery.model.topics import Topics
from discovery.ownership import Rule


@dataclass(slots=True)
class Fetched(Generic[R]):
    """Consecutive records of one partition. With no records, it only moves the position."""

    partition: Partition
    records: list[R]
    next_offset: int
    size: int
    """Roughly how many bytes the records hold."""
    epoch: LeaderEpoch | None = None
    """Of the last record, where the source has leader epochs."""


@dataclass(frozen=True, slots=True)
class OutOfRange:
    """The log does not hold `offset`. The partition stays stopped until it is assigned again."""

    partition: Partition
    offset: int


class Reader(ABC, Generic[R]):
    """Fetches records. Only the fetch thread calls it, except where a method says otherwise."""

    keeps_backlogs_apart = False
    """Whether it has `read_caught_up`. If not, a backlog is dropped to let other partitions by."""

    @abstractmethod
    def assign(self, offsets: Mapping[Partition, int]) -> None:
        """Start reading these partitions too, without disturbing the others."""

    def assign_at_epochs(
        self, offsets: Mapping[Partition, int], epochs: Mapping[Partition, LeaderEpoch]
    ) -> None:
        """Like `assign`. A log that was cut back since `epochs` were read is out of range."""
        self.assign(offsets)

    @abstractmethod
    def unassign(self, partitions: Collection[Partition]) -> None:
        """Stop reading these, and drop whatever was fetched ahead for them."""

    @abstractmethod
    def read(self, limit: int, timeout: float) -> Iterable[Fetched[R] | OutOfRange | Unavailable]:
        """Give at most `limit` records, waiting up to `timeout` seconds if there are none."""

    def read_caught_up(self, limit: int) -> Iterable[Fetched[R] | OutOfRange | Unavailable]:
        """Like `read`, for the partitions that have no backlog, and without waiting."""
        return ()

    def note_demand(self, records_per_second: float) -> None:
        """The application could handle so many, which may guide how much is fetched at once."""

    def recover(self) -> None:
        """Records wait at the source, and none arrives: try another way. From any thread."""

    def last_error(self) -> str | None:
        """What has gone wrong lately that no call has raised. From any thread."""
        return None

    def close(self) -> None:
        pass


class Offsets(ABC):
    """Looks offsets up. A partition that cannot be answered for just now is left out.

    Only the lookup thread calls it. That thread also calls the discoverer.
    """

    @abstractmethod
    def earliest(self, partitions: Collection[Partition]) -> dict[Partition, int]: ...

    @abstractmethod
    def latest(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """The offset after the last record that a reader may see."""

    @abstractmethod
    def at_time(self, partitions: Collection[Partition], moment: datetime) -> dict[Partition, int]:
        """The first offset stamped `moment` or later, or else the latest."""

    def ends(self, positions: Mapping[Partition, int]) -> dict[Partition, LogEnd]:
        """Where the logs end that have been read up to `positions`."""
        return {partition: LogEnd(end, end) for partition, end in self.latest(positions).items()}

    def why_unanswered(self, partition: Partition) -> str:
        """Why the last look-up left `partition` out."""
        return "is its leader down?"

    def cut_back(self, offsets: Mapping[Partition, int]) -> set[Partition]:
        """The partitions whose log is known to have been cut back behind these offsets."""
        return {p for p, end in self.latest(offsets).items() if offsets[p] > end}


class OffsetStore(ABC):
    """Keeps one group's commits.

    Only the control thread calls it, one call at a time. The lookup thread may be calling the
    discoverer or `Offsets` at that moment, so whatever it shares with them must be thread-safe.
    """

    accepts_outputs = False
    """Whether `write` can deliver the records of `Batch.send`."""
    is_transactional = False
    """Whether `write` stores all or nothing, under a lock that `take_over` gets for this index."""

    @property
    def cluster_id(self) -> str | None:
        """Names the system that holds the topics, if commits can be mirrored. From any thread."""
        return None

    @abstractmethod
    def read(self, partitions: Collection[Partition]) -> dict[Partition, Commit | None]:
        """Each partition's commit, or None. One whose commit is unknown just now is left out."""

    @abstractmethod
    def read_all(self) -> dict[Partition, Commit]:
        """Every commit of the group."""

    @abstractmethod
    def write(
        self, commits: Mapping[Partition, Commit], outputs: Sequence[Output] = ()
    ) -> dict[Partition, str]:
        """Deliver `outputs`, marking each, then store `commits`. Give those refused, with why."""

    def open(self) -> None:  # noqa: B027
        """Called once the discoverer is open, before a worker's first read."""

    def take_over(self) -> None:  # noqa: B027
        """End the transactions of this index's last worker. Until then, reads may be stale."""

    def other_consumer(self, unclaimed: Collection[Partition] = ()) -> str | None:
        """Say who else consumes in this group, or has committed `unclaimed` as just read."""
        return None

    def close(self) -> None:  # noqa: B027
        pass


@dataclass(frozen=True)
class Connection(Generic[R]):
    """The parts of a source that one worker uses. Opening the discoverer connects them.

    Only the lookup thread calls the discoverer, except for `wakeup`. It opens the discoverer
    before the store is opened, and closes it after the store is closed.
    """

    discoverer: PartitionDiscoverer
    reader: Reader[R]
    offsets: Offsets
    store: OffsetStore | None = None

    @property
    def cluster_id(self) -> str | None:
        return self.store.cluster_id if self.store else None


class Source(ABC, Generic[R]):
    """A picklable description of where records come from. The application's thread calls it."""

    group: str | None = None
    """The name under which progress is stored. Without one, nothing is committed."""

    @abstractmethod
    def connection(self, topics: Topics, shard: Shard, rule: Rule, **options: Any) -> Connection[R]:
        """Make the parts for one worker, without any IO. `options` are the discoverer's."""
