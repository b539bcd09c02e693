"""Why a partition is not being fetched, and which partitions the application has paused."""

from collections.abc import Collection
from enum import Enum, auto

from discovery.model.errors import ConfigError
from discovery.model.partition import Partition


class PauseReason(Enum):
    """Any of them stops fetching. What is buffered is kept until its room is needed."""

    APPLICATION = auto()
    """The fetch thread's copy of `Pauses`, which also stops batches from being handed out."""
    BACKPRESSURE = auto()
    """Its backlog kept other partitions out of the channel. The fetch thread decides this."""
    UNKNOWN_TOPIC_ID = auto()
    """Its records wait for a check that cannot be made now. The control thread decides this."""


class Pauses:
    """The topics and partitions that the application has paused. Any thread may call it."""

    def __init__(self) -> None:
        self._paused: dict[tuple[str, int | None], bool] = {}  # None stands for the whole topic.

    def __contains__(self, partition: Partition) -> bool:
        if not (paused := self._paused):
            return False
        return paused.get((partition.topic, partition.id), (partition.topic, None) in paused)

    def __bool__(self) -> bool:
        return bool(self._paused)

    def set(self, targets: Collection[Partition | str], paused: bool) -> None:
        """Pause or resume partitions, or whole topics with the partitions they may yet get."""
        for target in targets:
            if not isinstance(target, Partition | str):
                raise ConfigError(f"pause and resume take partitions and topics, not {target!r}")
        topics = {target for target in targets if isinstance(target, str)}
        if paused:
            self._paused.update({(topic, None): True for topic in topics})
        for topic, id in self._paused.copy() if topics else ():
            if topic in topics and not (paused and id is None):
                self._paused.pop((topic, id), None)
        for partition in (target for target in targets if isinstance(target, Partition)):
            if paused or (partition.topic, None) in self._paused:
                self._paused[partition.topic, partition.id] = paused
            else:
                self._paused.pop((partition.topic, partition.id), None)

    def copy(self) -> "Pauses":
        copy = Pauses()
        copy._paused = self._paused.copy()
        return copy

    def topics_changed_from(self, earlier: "Pauses") -> Collection[str]:
        if self._paused == earlier._paused:
            return ()
        return {topic for (topic, _), _ in self._paused.items() ^ earlier._paused.items()}
