"""Small fetches on a Consumer of their own, to measure the link and the compression.

Only the client's statistics tell how many bytes were fetched. They cost too much, with many
topics, to have them on the Consumers that read.
"""

import json
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter, sub
from typing import Any

from connectors.kafka.client.errors import ErrorTracker
from connectors.kafka.client.settings import Settings
from connectors.kafka.reader.fetch_size import (
    PROBED_PARTITIONS,
    RECORD_OVERHEAD,
    SMALL_FETCH,
    Sample,
)
from connectors.kafka.reader.fetcher import Fetcher
from connectors.kafka.reader.poll_result import Key, key_of
from connectors.kafka.reader.positions import estimate_size
from discovery import Partition
from discovery.source import in_background

_SHARE = SMALL_FETCH // PROBED_PARTITIONS  # It holds a batch that compresses 1,000 to 1.
_TIMEOUT = 10.0
_AGREEING = 1.3
_ROUND_TRIPS_TO_FETCH = 4
_MOST_RECORDS = 100_000
_INTERVAL, _INTERVAL_PER_PARTITION = 0.005, 15e-6


def probe(
    settings: Settings,
    errors: ErrorTracker,
    offsets: Mapping[Partition, int],
    is_cancelled: Callable[[], bool],
) -> Sample | None:
    """None if no record came in time. It blocks, so it has a thread of its own."""
    statistics = _Statistics()
    # The statistics list every partition of these topics, assigned or not.
    highest_ids = {partition.topic: partition.id for partition in sorted(offsets)}
    interval = _INTERVAL + _INTERVAL_PER_PARTITION * sum(highest_ids.values())
    one_at_a_time = {
        "fetch.max.bytes": 2**26,  # So that one large batch leaves the others their shares.
        "max.partition.fetch.bytes": _SHARE,
        "queued.min.messages": 100,  # The statistics wait in the same queue.
        "queued.max.messages.kbytes": 1,
        # Time enough to take one fetch and its statistics before the next.
        "fetch.queue.backoff.ms": int(3000 * interval) + 5,
        "statistics.interval.ms": int(interval * 1000),
        "stats_cb": statistics.reports.append,
    }
    fetcher = Fetcher(settings, errors, forced=one_at_a_time)
    try:
        fetcher.assign(offsets)
        began = time.monotonic()
        if not (first := _measure(fetcher, statistics, _TIMEOUT, is_cancelled)):
            return None
        # The first may have begun within a batch, whose earlier records came and do not count.
        # And a report may count a fetch too soon. So two that disagree are settled by a third.
        samples, timeout = [first], 0.2 + 2 * (time.monotonic() - began)
        while len(samples) < 3 and (sample := _measure(fetcher, statistics, timeout, is_cancelled)):
            samples.append(sample)
            if 1 / _AGREEING < sample.expansion / first.expansion < _AGREEING:
                break
        middle = sorted(samples, key=attrgetter("expansion"))[len(samples) // 2]
        # Only the partitions that gave records were left, so the later ones met fewer brokers.
        return replace(middle, brokers=first.brokers)
    finally:
        in_background(fetcher.close)


def _measure(
    fetcher: Fetcher, statistics: "_Statistics", timeout: float, is_cancelled: Callable[[], bool]
) -> Sample | None:
    sizes, count, deadline = Counter[Key](), 0, time.monotonic() + timeout
    ended = set[Key]()  # At their end, or unreadable.
    while time.monotonic() < deadline and not is_cancelled():
        time.sleep(_INTERVAL)  # Records that are taken as they come would let it fetch again.
        if result := fetcher.poll(_MOST_RECORDS, 0, time.monotonic()):
            for key, part in result.records.items():
                size, _ = estimate_size(part)
                sizes[key] += size + RECORD_OVERHEAD * len(part)
                count += len(part)
            ended.update(map(key_of, result.errors))
        statistics.read_reports()
        if not count and ended >= fetcher.assigned:
            return None
        if count and statistics.records == count:
            fetcher.unassign(fetcher.assigned - sizes.keys())
            return statistics.take_sample(sizes)
    return None


def expansion_of(sizes: Sequence[int], fetched: int, share: int, fetches: int = 1) -> float:
    """The most that one of a broker's partitions has expanded, given their sizes as they came.

    Of the bytes `fetched`, each partition has at most its `share`, but the first of each fetch
    gets a whole batch of any size.
    """
    first, rest = sizes[:fetches], sizes[fetches:]
    of_first = sum(first) / max(min(share, fetched), fetched - share * len(rest))
    return max(1, of_first, sum(sizes) / fetched, *(size / share for size in rest))


class _Statistics:
    """The client's counts since the last sample. The probe's thread calls it."""

    def __init__(self) -> None:
        self.reports: deque[str] = deque(maxlen=16)  # They may come faster than they can be read.
        self._latest: dict[str, Any] = {"rxmsgs": 0}
        self._began = time.monotonic()
        self._round_trip = math.inf
        self._sampled_records = 0
        self._before: dict[int, tuple[int, int]] = {}  # Each broker's bytes and fetches.

    @property
    def records(self) -> int:
        return int(self._latest["rxmsgs"]) - self._sampled_records

    def read_reports(self) -> None:
        while self.reports:
            self._read(self.reports.popleft())

    def _read(self, text: str) -> None:
        self._latest = json.loads(text)
        for broker in self._latest["brokers"].values():
            if broker["rtt"]["cnt"]:
                self._round_trip = min(self._round_trip, broker["rtt"]["min"] / 1e6)
        for id, broker in self._brokers().items():
            if not broker["req"].get("Fetch"):  # So far it has sent only metadata.
                self._before[id] = broker["rxbytes"], 0

    def take_sample(self, came: Mapping[Key, int]) -> Sample | None:
        """None if the leaders have just changed."""
        leaders: dict[Key, int] = {
            (topic, int(id)): partition["broker"]
            for topic, each in self._latest["topics"].items()
            for id, partition in each["partitions"].items()
            if partition["broker"] >= 0
        }
        expansions, batch, self._sampled_records = [], 0, self._latest["rxmsgs"]
        for id, broker in self._brokers().items():
            if sizes := [size for key, size in came.items() if leaders.get(key) == id]:
                now = broker["rxbytes"], broker["req"]["Fetch"]
                fetched, fetches = map(sub, now, self._before.get(id, (0, 0)))
                if fetched:  # Or else the last sample has counted these bytes.
                    expansions.append(expansion_of(sizes, fetched, _SHARE, max(1, fetches)))
                    batch = max(batch, (fetched - _SHARE * (len(sizes) - 1)) // max(1, fetches))
                self._before[id] = now
        if not expansions:
            return None
        # The reports that timed a request may have been dropped.
        round_trip = min(self._round_trip, (time.monotonic() - self._began) / _ROUND_TRIPS_TO_FETCH)
        return Sample(round_trip, max(expansions), len(set(leaders.values())), batch)

    def _brokers(self) -> dict[int, Any]:
        learned = (each for each in self._latest["brokers"].values() if each["source"] == "learned")
        return {broker["nodeid"]: broker for broker in learned}
