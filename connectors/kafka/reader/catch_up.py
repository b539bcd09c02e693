"""Moving partitions between the live Consumers and the one for backlogs."""

import math
import time
from collections.abc import Collection, Mapping

from connectors.kafka.reader.fast_start import FastStartFetcher
from connectors.kafka.reader.fetch_size import SMALL_FETCH
from connectors.kafka.reader.fetcher import SHARED_WAIT
from connectors.kafka.reader.poll_result import Key, PollResult
from connectors.kafka.reader.positions import Positions
from connectors.kafka.reader.sizer import Sizer
from connectors.kafka.reader.turns import Turns
from discovery import Partition
from discovery.source import in_background

_WORTH_A_CONSUMER = 4 * SMALL_FETCH
_LAG_WHEN_CROWDED = 50  # Records. More would soon use up the room that is kept for live ones.
_LARGEST_BATCH = 2**21  # So many bytes in full reads are more than one producer's batch.
_LONG_LINK = 0.03
_DEEP_FETCHES = 4  # A lag of more fetches than this is no steady flow.
_MOVE_TOGETHER = 0.1
_IDLE_AFTER = 1.0
_CLOSE_AFTER = 30.0
_LEAST_REST, _REST_PER_PARTITION = 0.02, 0.0003  # Between two looks at every partition's lag.


class CatchUpFetcher:
    """Owns the live fetcher and the one for backlogs. The fetch thread calls it.

    A Consumer has one queue, one fetch size, and drops what it has fetched for a partition that is
    paused. Apart, the live partitions never wait behind a backlog, and a backlog gets fetches of
    its own size, and waits for a slow application at no cost.
    """

    def __init__(self, live: FastStartFetcher, positions: Positions, sizer: Sizer) -> None:
        self.topic_ids = live.topic_ids
        self.backlogs: Turns | None = None
        self._live, self._positions, self._sizer = live, positions, sizer
        self._waiting: dict[Key, int] = {}  # Live partitions that are to move, with their ends.
        self._parked: set[Key] = set()  # Those of them that no Consumer reads meanwhile.
        self._live_bytes = 0
        self._is_live_next = True
        self._is_crowded = False  # Whether the channel had no room for backlogs at the last poll.
        self._probe_at: float | None = None  # Unless the first answer comes sooner.
        self._review_live_at = self._review_backlogs_at = self._move_at = self._heard_at = 0.0

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._live.assign(offsets)
        if offsets and self._probe_at is None:
            self._probe_at = time.monotonic() + _LONG_LINK

    def unassign(self, keys: Collection[Key]) -> None:
        self._live.unassign(keys)
        self._parked.difference_update(keys)
        for key in keys:
            self._waiting.pop(key, None)
        if self.backlogs:
            self.backlogs.remove(keys)

    def poll(self, limit: int, timeout: float, now: float) -> PollResult | None:
        if self._probe_at and now >= self._probe_at and self._positions.at:
            self._probe_at = math.inf
            self._sizer.probe_early(self._positions.at.keys())
        self._is_crowded = False
        self._review_backlogs(now)
        if not (self.backlogs and self.backlogs.ends):
            timeout = min(timeout, SHARED_WAIT) if self._waiting else timeout
            return self._live.poll(limit, timeout, now)
        if self._is_live_next and (result := self._live.poll(limit, 0, now)):
            self._is_live_next = False
            return result
        self._is_live_next = True
        if not (result := self.backlogs.fetcher.poll(limit, min(timeout, SHARED_WAIT), now)):
            self._note_silence(self.backlogs, now - self._heard_at)
        return result

    def poll_live(self, limit: int, now: float) -> PollResult | None:
        """Poll only the partitions that have no backlog. Never waits."""
        self._heard_at, self._is_crowded = now, True
        self._review_backlogs(now)
        if unparked := self._waiting.keys() - self._parked:  # Or they would fill the channel.
            self._live.unassign(unparked)
            self._parked |= unparked
        return self._live.poll(limit, 0, now)

    def note_read(self, result: PollResult, size: int, now: float) -> None:
        """The positions have passed `result`, which held `size` bytes."""
        if self.backlogs and result.fetcher is self.backlogs.fetcher:
            self._heard_at = now
            self.backlogs.note_read(result, now)
            self._sizer.note_bytes(size, now)
            return
        self._live_bytes += size
        self._probe_at = math.inf
        # Only just after a read, or records that wait in the client would pass for lag.
        if not (size and now >= self._review_live_at):
            return
        if self._is_crowded:
            self._review_live(now, _LAG_WHEN_CROWDED, _LAG_WHEN_CROWDED)
        elif self._live_bytes >= (SMALL_FETCH // 4 if result.is_last else _LARGEST_BATCH):
            record = self._positions.record_bytes
            self._review_live(now, _WORTH_A_CONSUMER / record, SMALL_FETCH / record)

    def close(self) -> None:
        self._live.close()
        if self.backlogs:
            self.backlogs.fetcher.close()
        self._sizer.close()

    def _review_live(self, now: float, most: float, kept: float) -> None:
        """If they lag by more than `most` records in all, move all but `kept` of that lag."""
        ends = self._live.high_watermarks()
        lags = self._positions.lags(ends)
        moving = largest_lags(lags, kept) if sum(lags.values()) > most else ()
        parked = {key: self._waiting[key] for key in self._parked}
        self._waiting = parked | {key: ends[key] for key in moving}
        self._live_bytes, self._review_live_at = 0, now + _rest_for(ends)
        self._review_backlogs_at = 0.0

    def _review_backlogs(self, now: float) -> None:
        is_due = (self._waiting or self.backlogs) and now >= self._review_backlogs_at
        if not (is_due or self._sizer.has_news):
            return
        if self.backlogs:
            self._move_to_live(self.backlogs, now)
        ends = self._waiting | (self.backlogs.ends if self.backlogs else {})
        if new := self._sizer.poll(ends, self.backlogs, now):
            self._replace_backlogs(new, now)
        elif self.backlogs and not ends and now - self._heard_at >= _CLOSE_AFTER:
            self._replace_backlogs(None, now)
        if backlogs := self.backlogs:
            if moving := self._sizer.admitted(self._waiting):
                self._live.unassign(moving)
                self._parked.difference_update(moving)
                backlogs.add({key: self._waiting.pop(key) for key in moving})
                self._heard_at = now
            backlogs.review(now)
        if self._sizer.has_failed:
            self._live.assign(self._positions.offsets(self._parked))
            self._waiting, self._parked = {}, set()
        self._review_backlogs_at = now + _rest_for(backlogs.fetcher.assigned if backlogs else ())

    def _move_to_live(self, backlogs: Turns, now: float) -> None:
        """Those that have reached their end stay only while they need the larger fetches.

        Beside a backlog, the client may fetch only them, and the backlog then sits out their wait.
        """
        if not backlogs.ended_at or now < self._move_at:
            return
        self._move_at = now + _MOVE_TOGETHER
        lag = sum(self._positions.lags(backlogs.ends).values()) * self._positions.record_bytes
        is_deep = self._is_crowded or lag > _DEEP_FETCHES * backlogs.size.memory
        idle_since = now if is_deep or self._sizer.is_light() else now - _IDLE_AFTER
        if keys := [key for key, ended_at in backlogs.ended_at.items() if ended_at <= idle_since]:
            backlogs.remove(keys)
            self._live.assign(self._positions.offsets(keys), quickly=not is_deep)

    def _note_silence(self, backlogs: Turns, seconds: float) -> None:
        if seconds > backlogs.patience:
            backlogs.assign_all()
        if len(backlogs.ended_at) < len(backlogs.ends):
            self._sizer.note_silence(seconds, backlogs.size)

    def _replace_backlogs(self, new: Turns | None, now: float) -> None:
        former, self.backlogs, self._heard_at = self.backlogs, new, now
        if former:
            in_background(former.fetcher.close)
        if new and former:
            new.add(former.ends)
        elif not new:
            self._sizer.forget()


def largest_lags(lags: Mapping[Key, int], kept: float) -> list[Key]:
    """The fewest partitions without which the lags add up to no more than `kept`."""
    left, largest = sum(lags.values()), []
    for key in sorted(lags, key=lags.__getitem__, reverse=True):
        if left <= kept:
            break
        largest.append(key)
        left -= lags[key]
    return largest[::-1]  # The smallest take their turn first, as they are soon done.


def _rest_for(keys: Collection[Key]) -> float:
    return max(_LEAST_REST, _REST_PER_PARTITION * len(keys))
