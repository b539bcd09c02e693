"""Compares what workers delivered with what Kafka acknowledged. No IO, no clock."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos.plan import is_poison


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
    disorders: int = 0
    repeated: int = 0
    dead_letters: int = 0
    problems: list[str] = field(default_factory=list)


class Checker:
    """What both modes promise: every acknowledged record is delivered, and in order."""

    def __init__(self) -> None:
        self._repeated = 0
        self._disorders: list[str] = []
        self._delivered: dict[Log, bytearray] = defaultdict(bytearray)  # A flag for each offset.

    def behind(self, ends: Ends) -> list[Log]:
        """The logs that no worker has read as far as `ends` yet."""
        return [log for log, end in ends.items() if len(self._delivered[log]) < end]

    def verdict(self, acknowledged: Ends, doomed_at: Ends) -> Verdict:
        """`doomed_at` has each deleted log's acknowledged end when its deletion was decided.

        A deletion excuses only the unread tail past that point: never an earlier record, and
        never a gap before a record that was delivered.
        """
        verdict = Verdict(disorders=len(self._disorders), repeated=self._repeated)
        for log, end in sorted(acknowledged.items()):
            flags = self._delivered[log]
            due = min(end, max(doomed_at[log], len(flags))) if log in doomed_at else end
            verdict.excused += end - due
            if lost := due - flags.count(1, 0, due):
                verdict.lost += lost
                first = (flags + b"\0").index(0)
                verdict.problems.append(f"lost: {lost} records of {log}, the first at {first}")
        verdict.problems += (f"out of order: {disorder}" for disorder in self._disorders)
        return verdict

    def _mark(self, log: Log, offsets: range) -> int:
        """Flag the offsets as delivered, and return how many of them already were."""
        flags = self._delivered[log]
        flags.extend(bytes(max(0, offsets.stop - len(flags))))
        repeated = flags.count(1, offsets.start, offsets.stop)
        flags[offsets.start : offsets.stop] = b"\1" * len(offsets)
        self._repeated += repeated
        return repeated


@dataclass
class _Cursor:
    life: int
    offset: int
    may_start_over: bool
    early: bool


class DeliveryChecker(Checker):
    """A process reads each log without a gap or a step back, from no later than the last one got.

    The one exception is a recreated topic. A reader may run into it at its former offset, and
    must then start over at 0; what it delivered early does not count as delivered.
    """

    def __init__(self) -> None:
        super().__init__()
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
            self._disorders.append(f"{process} went back to {log} from life {cursor.life}")
        else:
            if start != cursor.offset:
                self._disorders.append(f"{process} read {log} at {start}, not {cursor.offset}")
            cursor.offset = offsets.stop
        if not cursor.early:
            self._mark(log, offsets)


class ResultChecker(Checker):
    """A poison record gives one dead letter, and any other gives one result.

    Each kind comes in the order of its partition. Neither a restart nor a recreated topic excuses
    a repeat or a step back.
    """

    def __init__(self) -> None:
        super().__init__()
        self._dead_letters = 0
        self._doubled: dict[Log, list[int]] = defaultdict(list)
        self._misplaced: list[str] = []
        self._previous: dict[tuple[str, str, int], tuple[int, int]] = {}

    def see(self, log: Log, offset: int, is_dead_letter: bool = False) -> None:
        kind = "dead letter" if is_dead_letter else "result"
        self._dead_letters += is_dead_letter
        if is_dead_letter != is_poison(offset):
            self._misplaced.append(f"misplaced: offset {offset} of {log} must not give a {kind}")
            return
        place = (kind, log.topic, log.partition)
        previous = self._previous.get(place, (0, 0))
        self._previous[place] = (log.life, offset)
        if self._mark(log, range(offset, offset + 1)):
            self._doubled[log].append(offset)
        elif (log.life, offset) < previous:
            self._disorders.append(
                f"the {kind} for offset {offset} of {log} came after "
                f"that for offset {previous[1]} of life {previous[0]}"
            )

    def verdict(self, acknowledged: Ends, doomed_at: Ends) -> Verdict:
        verdict = super().verdict(acknowledged, doomed_at)
        verdict.dead_letters = self._dead_letters
        verdict.problems += (
            f"doubled: {len(offsets)} results of {log}, the first at {offsets[0]}"
            for log, offsets in sorted(self._doubled.items())
        )
        verdict.problems += self._misplaced
        return verdict
