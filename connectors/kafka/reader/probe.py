"""Two small fetches on a Consumer of their own, to measure the link and the compression.

Only the client's statistics tell how many bytes were fetched. They cost too much, with many
topics, to have them on the Consumers that read.
"""

import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter, sub
from typing import Any

from confluent_kafka import Message

from connectors.kafka.client.errors import ErrorTracker
from connectors.kafka.client.settings import Settings
from connectors.kafka.reader.fetch_size import RECORD_OVERHEAD, SMALL_FETCH, Sample
from connectors.kafka.reader.fetcher import Fetcher
from connectors.kafka.reader.poll_result import Key, key_of
from connectors.kafka.reader.positions import estimate_size
from discovery import Partition
from discovery.source import in_background

_TIMEOUT = 10.0
_MOST_RECORDS = 100_000
_INTERVAL = 0.005
_BACKOFF_MS = 25  # Time enough to take one fetch and its statistics before the next.


def probe(
    settings: Settings, errors: ErrorTracker, offsets: Mapping[Partition, int]
) -> Sample | None:
    """None if no record came in time. It blocks, so it has a thread of its own."""
    share, statistics = SMALL_FETCH // len(offsets), _Statistics()
    one_at_a_time = {
        "fetch.max.bytes": SMALL_FETCH,
        "max.partition.fetch.bytes": share,
        "fetch.wait.max.ms": 100,
        "queued.min.messages": 100,  # The statistics wait in the same queue.
        "queued.max.messages.kbytes": 1,
        "fetch.queue.backoff.ms": _BACKOFF_MS,
        "statistics.interval.ms": int(_INTERVAL * 1000),
        "stats_cb": statistics.note,
    }
    fetcher = Fetcher(settings, errors, forced=one_at_a_time)
    try:
        fetcher.assign(offsets)
        began = time.monotonic()
        if not (first := _measure(fetcher, statistics, share, _TIMEOUT)):
            return None
        # The first may have begun within a batch, whose earlier records came and do not count.
        second = _measure(fetcher, statistics, share, 0.1 + time.monotonic() - began)
        return max(first, second or first, key=attrgetter("expansion"))
    finally:
        in_background(fetcher.close)


def _measure(
    fetcher: Fetcher, statistics: "_Statistics", share: int, timeout: float
) -> Sample | None:
    records, deadline = defaultdict[Key, list[Message]](list), time.monotonic() + timeout
    ended = set[Key]()  # At their end, or unreadable.
    while time.monotonic() < deadline:
        time.sleep(_INTERVAL)  # Records that are taken as they come would let it fetch again.
        if result := fetcher.poll(_MOST_RECORDS, 0, time.monotonic()):
            for key, part in result.records.items():
                records[key] += part
            ended.update(map(key_of, result.errors))
        if not records and ended >= fetcher.assigned:
            return None
        if records and statistics.records == sum(map(len, records.values())):
            fetcher.unassign(fetcher.assigned - records.keys())
            return statistics.take_sample(records, share)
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
        self._latest: dict[str, Any] = {"rxmsgs": 0}
        self._round_trips: list[float] = []
        self._sampled_records = 0
        self._before: dict[int, tuple[int, int]] = {}  # Each broker's bytes and fetches.

    @property
    def records(self) -> int:
        return int(self._latest["rxmsgs"]) - self._sampled_records

    def note(self, text: str) -> None:
        self._latest = json.loads(text)
        for broker in self._latest["brokers"].values():
            if broker["rtt"]["cnt"]:
                self._round_trips.append(broker["rtt"]["min"] / 1e6)
        for id, broker in self._brokers().items():
            if not broker["req"].get("Fetch"):  # So far it has sent only metadata.
                self._before[id] = broker["rxbytes"], 0

    def take_sample(self, records: Mapping[Key, list[Message]], share: int) -> Sample | None:
        """None if the leaders have just changed."""
        leaders: dict[Key, int] = {
            (topic, int(id)): partition["broker"]
            for topic, each in self._latest["topics"].items()
            for id, partition in each["partitions"].items()
            if partition["broker"] >= 0
        }
        expansions, self._sampled_records = [], self._latest["rxmsgs"]
        for id, broker in self._brokers().items():
            if parts := [part for key, part in records.items() if leaders.get(key) == id]:
                sizes = [estimate_size(part) + RECORD_OVERHEAD * len(part) for part in parts]
                now = broker["rxbytes"], broker["req"]["Fetch"]
                fetched, fetches = map(sub, now, self._before.get(id, (0, 0)))
                if fetched:  # Or else the last sample has counted these bytes.
                    expansions.append(expansion_of(sizes, fetched, share, max(1, fetches)))
                self._before[id] = now
        if not (expansions and self._round_trips):
            return None
        return Sample(min(self._round_trips), max(expansions), len(set(leaders.values())))

    def _brokers(self) -> dict[int, Any]:
        learned = (each for each in self._latest["brokers"].values() if each["source"] == "learned")
        return {broker["nodeid"]: broker for broker in learned}
