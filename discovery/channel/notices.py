"""Events, kept in order with their partitions' records."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from discovery.channel.lane import PartitionQueue


@dataclass(frozen=True, eq=False)
class Notice:
    """Something to tell the application after the records of some lanes, and before others."""

    message: object
    topic: str | None = None
    """Notices about one topic keep their order."""
    after: Sequence[PartitionQueue[Any]] = ()
    opens: Sequence[PartitionQueue[Any]] = ()


def first_ready(notices: deque[Notice], *, settled: bool) -> Notice | None:
    """The first notice whose earlier records are all handed out, or even `settled`."""
    held_up = set()
    for notice in notices:
        if notice.topic in held_up:
            continue
        if not any(lane.waiting or (settled and lane.taken) for lane in notice.after):
            return notice
        if notice.topic is not None:
            held_up.add(notice.topic)
    return None
