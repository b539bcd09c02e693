"""A Consumer of their own for the partitions that have a backlog."""

import math
from collections.abc import Collection, Iterable, Mapping

from confluent_kafka import KafkaError

from connectors.kafka.reader.fast_start import FastStartFetcher
from connectors.kafka.reader.fetch_size import SMALL_FETCH
from connectors.kafka.reader.fetcher import SHARED_WAIT, Fetcher
from connectors.kafka.reader.poll_result import Key, PollResult, key_of
from connectors.kafka.reader.positions import Positions
from connectors.kafka.reader.sizer import Sizer
from discovery import Partition
from discovery.source import in_background

_WORTH_A_CONSUMER = 4 * SMALL_FETCH
_FEW_RECORDS = 50
_LARGEST_BATCH = 2**21  # So many bytes in full reads are more than one producer's batch.
_IDLE_AFTER = 1.0
_CLOSE_AFTER = 30.0
_LEAST_REST, _REST_PER_PARTITION = 0.02, 0.0002  # Between two looks at every partition's lag.


class CatchUpFetcher:
    """Owns the live fetcher and the one for backlogs, and moves partitions between the two.

    A Consumer has one queue, one fetch size, and drops what it has fetched for a partition that is
    paused. Apart, the live partitions never wait behind a backlog, and a backlog gets fetches of
    its own size, and waits for a slow application at no cost. The fetch thread calls it.
    """

    def __init__(
        self, live: Fetcher | FastStartFetcher, positions: Positions, sizer: Sizer
    ) -> None:
        self.topic_ids = live.topic_ids
        self._live, self._positions, self._sizer = live, positions, sizer
        self._backlogs: Fetcher | None = None
        self._behind: set[Key] = set()  # The partitions of `_backlogs`, assigned or resting.
        self._waiting: set[Key] = set()  # Live ones that are to move once it is ready.
        self._served: set[Key] = set()  # In this turn.
        self._ended_at: dict[Key, float] = {}
        self._live_bytes = 0
        self._is_live_next = True
        self._review_live_at = self._review_backlogs_at = self._heard_at = 0.0

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._live.assign(offsets)

    def unassign(self, keys: Collection[Key]) -> None:
        self._live.unassign(keys)
        self._waiting.difference_update(keys)
        self._leave_backlogs(keys)

    def poll(self, limit: int, timeout: float, now: float) -> PollResult | None:
        self._review_backlogs(now)
        if not (self._behind and (backlogs := self._backlogs)):
            return self._live.poll(
                limit, min(timeout, SHARED_WAIT) if self._waiting else timeout, now
            )
        if self._is_live_next and (result := self._live.poll(limit, 0, now)):
            self._is_live_next = False
            return result
        self._is_live_next = True
        result = backlogs.poll(limit, min(timeout, SHARED_WAIT), now)
        if not result:
            self._note_silence(now)
        return result

    def poll_live(self, limit: int, now: float) -> PollResult | None:
        """Poll only the partitions that have no backlog. Never waits."""
        self._heard_at = now
        self._review_backlogs(now, is_crowded=True)
        if self._live_bytes and now >= self._review_live_at:
            self._review_live(now, _FEW_RECORDS, _FEW_RECORDS)
        return None if self._waiting else self._live.poll(limit, 0, now)

    def note_read(self, result: PollResult, size: int, now: float) -> None:
        """The positions have passed `result`, which held `size` bytes."""
        if result.fetcher is self._backlogs:
            self._note_backlog_read(result, size, now)
            return
        self._live_bytes += size
        is_busy = self._live_bytes >= (SMALL_FETCH // 4 if result.is_last else _LARGEST_BATCH)
        if is_busy and now >= self._review_live_at:
            record = self._positions.record_bytes
            self._review_live(now, _WORTH_A_CONSUMER / record, SMALL_FETCH / record)

    def close(self) -> None:
        self._sizer.close()
        self._live.close()
        if self._backlogs:
            self._backlogs.close()

    def _review_live(self, now: float, most: float, kept: float) -> None:
        """If they lag by more than `most` records in all, move all but `kept` of that lag."""
        live = self._positions.at.keys() - self._behind
        lags = self._positions.lags(self._live.high_watermarks(live))
        self._live_bytes, self._review_live_at = 0, now + _rest_for(live)
        self._waiting = largest_lags(lags, kept) if sum(lags.values()) > most else set()
        self._review_backlogs_at = 0.0

    def _review_backlogs(self, now: float, *, is_crowded: bool = False) -> None:
        if not (self._waiting or self._backlogs):
            return
        if now < self._review_backlogs_at and not self._sizer.has_news:
            return
        self._review_backlogs_at = now + _rest_for(self._behind)
        ends = self._backlogs.high_watermarks(self._behind) if self._backlogs else {}
        lag = sum(self._positions.lags(ends).values())
        # The client may fetch only the idle partitions, and a backlog then sits out their wait.
        is_deep = is_crowded or lag * self._positions.record_bytes > self._sizer.deep_bytes
        self._move_to_live(
            k for k, at in self._ended_at.items() if is_deep or now > at + _IDLE_AFTER
        )
        if not (keys := self._behind | self._waiting):
            if self._backlogs and now - self._heard_at >= _CLOSE_AFTER:
                self._replace_backlogs(None, now)
            return
        if new := self._sizer.poll(keys, math.inf if self._waiting else lag, now):
            self._replace_backlogs(new, now)
        if self._backlogs and (moving := self._sizer.admitted(self._waiting)):
            self._live.unassign(moving)
            self._waiting -= moving
            self._behind |= moving
            self._backlogs.assign(self._positions.offsets(moving))
            self._heard_at = now
        if self._sizer.has_failed:
            self._waiting.clear()

    def _note_backlog_read(self, result: PollResult, size: int, now: float) -> None:
        self._heard_at = now
        self._sizer.note_bytes(size, now)
        if self._ended_at:
            for key in result.records:
                self._ended_at.pop(key, None)
        for message in result.errors:
            error, key = message.error(), key_of(message)
            if error and error.code() == KafkaError._PARTITION_EOF and key in self._behind:
                self._ended_at.setdefault(key, now)
        if self._sizer.takes_turns:
            self._served |= self._behind & result.records.keys()
            if result.is_last:
                self._pass_turn(result.fetcher)

    def _pass_turn(self, backlogs: Fetcher) -> None:
        """After a pause the client always begins with the same partition, and may get no other.

        Just now it holds nothing and has yet to fetch again, so to unassign loses nothing.
        """
        served, self._served = self._served, set()
        if backlogs.assigned - served - self._ended_at.keys():
            backlogs.unassign(served)
        else:
            backlogs.assign(self._positions.offsets(self._behind - backlogs.assigned))
        lags = self._positions.lags(backlogs.high_watermarks(served))
        self._move_to_live(key for key, lag in lags.items() if lag <= 1)

    def _note_silence(self, now: float) -> None:
        assert self._backlogs is not None
        silence = now - self._heard_at
        resting = self._behind - self._backlogs.assigned if self._sizer.takes_turns else ()
        if resting and silence > self._sizer.patience:  # Those whose turn it is may have no leader.
            self._backlogs.assign(self._positions.offsets(resting))
        if len(self._ended_at) < len(self._behind):
            self._sizer.note_silence(silence)

    def _move_to_live(self, keys: Iterable[Key]) -> None:
        if keys := list(keys):
            self._leave_backlogs(keys)
            self._live.assign(self._positions.offsets(keys))

    def _leave_backlogs(self, keys: Collection[Key]) -> None:
        if self._backlogs:
            self._backlogs.unassign(keys)
        self._behind.difference_update(keys)
        self._served.difference_update(keys)
        for key in keys:
            self._ended_at.pop(key, None)

    def _replace_backlogs(self, new: Fetcher | None, now: float) -> None:
        former, self._backlogs, self._heard_at = self._backlogs, new, now
        if former:
            in_background(former.close)
        if new:
            new.assign(self._positions.offsets(self._behind))
        else:
            self._sizer.forget()


def largest_lags(lags: Mapping[Key, int], kept: float) -> set[Key]:
    """The fewest partitions without which the lags add up to no more than `kept`."""
    left, largest = sum(lags.values()), set[Key]()
    for key in sorted(lags, key=lags.__getitem__, reverse=True):
        if left <= kept:
            break
        largest.add(key)
        left -= lags[key]
    return largest


def _rest_for(keys: Collection[Key]) -> float:
    return max(_LEAST_REST, _REST_PER_PARTITION * len(keys))
