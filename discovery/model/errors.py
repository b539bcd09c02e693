"""Every error the library raises. Each message names the cause and what to do."""

from typing import Any

from discovery.model.partition import Partition


class DiscoveryError(Exception):
    """The base of them all. `exit_code` is what the command exits with."""

    exit_code = 1


class ConfigError(DiscoveryError, ValueError):
    """The call or a setting is wrong; trying again cannot help."""

    exit_code = 2


class SourceError(DiscoveryError):
    """The source cannot be reached at open, or refuses something for good."""


class TransientError(DiscoveryError):
    """The source failed in a way that may pass. Connectors raise it to say "try again"."""


class CommitError(DiscoveryError):
    """Progress may not have been stored, so finished records may be read again."""


class WakeupError(DiscoveryError):
    """`wakeup()` ended a blocking call. Nothing was lost, and the object is still usable."""


class ClosedError(DiscoveryError):
    """The object is not open, or was opened by another process before a fork."""


class ChannelFullError(DiscoveryError):
    """Unfinished batches take up all the room in the channel."""


class FencedError(DiscoveryError):
    """Another worker has claimed this worker's partitions. Do not restart this one blindly."""

    exit_code = 3


class DataLossError(DiscoveryError):
    """The next record of `partition` is gone: `offset` is outside `earliest` to `latest`."""

    def __init__(self, partition: Partition, offset: int, earliest: int, latest: int) -> None:
        super().__init__(
            f"{describe_loss(partition, offset, earliest, latest)}. To accept the loss and go on "
            f'from offset {earliest}, pass on_data_loss="continue" (--on-data-loss continue)'
        )
        self.partition, self.offset = partition, offset
        self.earliest, self.latest = earliest, latest

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.partition, self.offset, self.earliest, self.latest)

    @property
    def lost(self) -> range:
        """The offsets that expired unread; empty if the log was cut back instead."""
        return range(self.offset, self.earliest)


def describe_loss(partition: Partition, offset: int, earliest: int, latest: int) -> str:
    if offset < earliest:
        return f"offsets {offset} to {earliest - 1} of {partition} were removed before being read"
    return f"the log of {partition} was cut back behind offset {offset}, and now ends at {latest}"
