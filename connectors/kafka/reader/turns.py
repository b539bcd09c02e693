"""Which of the partitions with a backlog are being fetched just now."""

from collections import Counter
from collections.abc import Collection, Mapping

from confluent_kafka import KafkaError

from connectors.kafka.reader.fetch_size import FetchSize
from connectors.kafka.reader.fetcher import Fetcher
from connectors.kafka.reader.poll_result import Key, PollResult, key_of
from connectors.kafka.reader.positions import Positions

_AT_ONCE = 64  # Enough to fill the largest fetch, with the usual size for each.
_FETCHES_AHEAD = 8  # The assigned partitions' lag must last until the next review.
_SHORTEST_TURN, _ROUND_TRIPS_PER_TURN = 1.0, 100  # Its end loses what was fetched ahead.
_LEAST_TURN_BYTES = 2**13  # A partition that gets less has left room in the fetch for the others.
_PATIENCE, _ROUND_TRIPS_TO_START = 0.2, 8


class Turns:
    """Owns the assignment of the Consumer for backlogs. The fetch thread calls it.

    A fetch costs the client and the broker time for each partition that it names, though a few
    fill it. And after a pause the client begins with the same partition, and may reach no other.
    So only some partitions are assigned, and the others rest in the order of their next turn.
    """

    def __init__(
        self, fetcher: Fetcher, size: FetchSize, round_trip: float, positions: Positions
    ) -> None:
        self.fetcher, self.size = fetcher, size
        self.ends: dict[Key, int] = {}
        """The last known high watermark of each partition, assigned or resting."""
        self.ended_at: dict[Key, float] = {}
        """Since when each of those that have reached their end has had no record."""
        self.patience = _PATIENCE + _ROUND_TRIPS_TO_START * round_trip
        """Partitions that give nothing for so long may have no leader, and hold up no other."""
        self._turn = max(_SHORTEST_TURN, _ROUND_TRIPS_PER_TURN * round_trip)
        self._positions = positions
        self._resting: dict[Key, None] = {}
        self._served: set[Key] = set()
        self._records = Counter[Key]()  # Of those that have had less than a turn.
        self._turn_began = 0.0

    def add(self, ends: Mapping[Key, int]) -> None:
        self.ends.update(ends)
        self._resting.update(dict.fromkeys(ends))

    def remove(self, keys: Collection[Key]) -> None:
        self.fetcher.unassign(keys)
        self._served.difference_update(keys)
        for key in keys:
            self.ends.pop(key, None)
            self.ended_at.pop(key, None)
            self._resting.pop(key, None)
            self._records.pop(key, None)

    def review(self, now: float) -> None:
        """Bring the ends up to date, and let others have a turn if it is time for that."""
        self.ends.update(self.fetcher.high_watermarks(self.fetcher.assigned))
        if not self._resting:
            self._turn_began = now
        elif self.size.prefetch:
            if now - self._turn_began >= self._turn:
                self._turn_began = now
                self._rest_served()
            self.assign_more()
        elif not self._is_anyone_unserved():
            self.assign_more()

    def note_read(self, result: PollResult, now: float) -> None:
        if self.ended_at:
            for key in result.records:
                self.ended_at.pop(key, None)
        for message in result.errors:
            error, key = message.error(), key_of(message)
            if error and error.code() == KafkaError._PARTITION_EOF and key in self.ends:
                self.ended_at.setdefault(key, now)
                position = self._positions.at[key]
                position.is_blocked = position.offset < self.ends[key]
        enough = _LEAST_TURN_BYTES / self._positions.record_bytes
        for key in self.fetcher.assigned.intersection(result.records):
            self._records[key] += len(result.records[key])
            if self._records[key] >= enough:
                self._served.add(key)
                del self._records[key]
        if result.is_last and not self.size.prefetch:
            self._end_turn(now)

    def assign_more(self) -> None:
        """Assign the next in turn, until there are enough of them to fill the next fetches."""
        assigned, at, chosen = self.fetcher.assigned, self._positions.at, []
        count = len(assigned - self.ended_at.keys())
        lag = sum(self._positions.lags({key: self.ends[key] for key in assigned}).values())
        enough = _FETCHES_AHEAD * self.size.memory / self._positions.record_bytes
        if count >= _AT_ONCE and lag >= enough:
            return
        for key in self._resting:  # Twice as many, since each call to assign takes a while.
            if count >= 2 * _AT_ONCE and lag >= 2 * enough:
                break
            chosen.append(key)
            count, lag = count + 1, lag + max(0, self.ends[key] - at[key].offset)
        self._assign(chosen)

    def assign_all(self) -> None:
        self._assign(list(self._resting))

    def _assign(self, keys: Collection[Key]) -> None:
        self.fetcher.assign(self._positions.offsets(keys))
        for key in keys:
            del self._resting[key]

    def _end_turn(self, now: float) -> None:
        """The client holds nothing and has yet to fetch again, so to unassign loses nothing."""
        ends = self.fetcher.high_watermarks(self._served)
        self.ends.update(ends)
        for key, lag in self._positions.lags(ends).items():
            if lag <= 1:  # A transaction's marker may be left. The end would take another turn.
                self.ended_at.setdefault(key, now)
        if self._served - self.ended_at.keys():
            self._turn_began = now
        elif now - self._turn_began > self.patience:  # Only those at their end are being served.
            self.assign_all()
        is_anyone_unserved = self._is_anyone_unserved()
        if is_anyone_unserved or self._resting:
            self._rest_served()
        self._served.clear()
        if not is_anyone_unserved:
            self.assign_more()

    def _is_anyone_unserved(self) -> bool:
        return bool(self.fetcher.assigned - self._served - self.ended_at.keys())

    def _rest_served(self) -> None:
        served, self._served = self._served - self.ended_at.keys(), set()
        self.fetcher.unassign(served)
        self._resting.update(dict.fromkeys(served))
