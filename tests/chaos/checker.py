"""Compares what workers delivered with what Kafka acknowledged. No IO, no clock."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Log(NamedTuple):
    """One partition of one life of a topic. Each recreation begins the next life."""

    topic: str
    life: int
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}] (life {self.life})"


Ends = Mapping[Log, int]


@dataclass
class Verdict:
    lost: int = 0
    excused: int = 0
    problems: list[str] = field(default_factory=list)


@dataclass
class _Cursor:
    life: int
    offset: int
    may_start_over: bool
    early: bool


class Checker:
    """A process reads each log without a gap or a step back, from no later than the last one got.

    The one exception is a recreated topic. A reader may run into it at its former offset, and
    must then start over at 0; what it delivered early does not count as delivered.
    """

    def __init__(self) -> None:
        self.replayed = 0
        self.disorders: list[str] = []
        self._delivered: dict[Log, bytearray] = defaultdict(bytearray)  # A flag for each offset.
        self._cursors: dict[tuple[str, str, int], _Cursor] = {}

    def deliver(self, process: str, log: Log, offsets: range) -> None:
        flags, place = self._delivered[log], (process, log.topic, log.partition)
        cursor, start = self._cursors.get(place), offsets.start
        if cursor is None or cursor.life < log.life:
            early = log.life > 0 and start > len(flags)
            expected = start if early else min(start, len(flags))
            cursor = self._cursors[place] = _Cursor(log.life, expected, log.life > 0, early)
        elif cursor.life == log.life and start == 0 and cursor.may_start_over:
            cursor.offset, cursor.may_start_over, cursor.early = 0, False, False
        if cursor.life > log.life:
            self.disorders.append(f"{process} went back to {log} from life {cursor.life}")
        else:
            if start != cursor.offset:
                self.disorders.append(f"{process} read {log} at {start}, not {cursor.offset}")
            cursor.offset = offsets.stop
        if not cursor.early:
            flags.extend(bytes(max(0, offsets.stop - len(flags))))
            self.replayed += flags.count(1, start, offsets.stop)
            flags[start : offsets.stop] = b"\1" * len(offsets)

    def behind(self, ends: Ends) -> list[Log]:
        """The logs that no worker has read as far as `ends` yet."""
        return [log for log, end in ends.items() if len(self._delivered[log]) < end]

    def verdict(self, acknowledged: Ends, doomed_at: Ends) -> Verdict:
        """`doomed_at` has each deleted log's acknowledged end when its deletion was decided.

        A deletion excuses only the unread tail past that point: never an earlier record, and
        never a gap before a record that was delivered.
        """
        verdict = Verdict()
        for log, end in sorted(acknowledged.items()):
            flags = self._delivered[log]
            due = min(end, max(doomed_at[log], len(flags))) if log in doomed_at else end
            verdict.excused += end - due
            if lost := due - flags.count(1, 0, due):
                verdict.lost += lost
                first = (flags + b"\0").index(0)
                verdict.problems.append(f"lost: {lost} records of {log}, the first at {first}")
        verdict.problems += (f"out of order: {disorder}" for disorder in self.disorders)
        return verdict
