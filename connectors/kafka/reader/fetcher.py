"""One Consumer that never joins a group."""

import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from connectors.kafka.client.errors import ErrorTracker
from connectors.kafka.client.settings import Settings
from connectors.kafka.reader.fetch_size import SMALL_FETCH
from connectors.kafka.reader.poll_result import Key, PollResult, keys_of, partition_getters, split
from discovery import Partition
from discovery.source import LeaderEpoch

SHARED_WAIT = 0.002
"""The longest wait in a poll while something else is awaited too."""
PREFETCH_RECORDS, PREFETCH_BYTES = 10_000, 2**21

_DEFAULTS = {
    "fetch.queue.backoff.ms": 1,  # By default the client rests a second on a full queue.
    # The channel is the buffer. Little is fetched ahead of it, to keep memory and delay low.
    "queued.min.messages": PREFETCH_RECORDS,
    "queued.max.messages.kbytes": PREFETCH_BYTES // 1024,
    "fetch.max.bytes": SMALL_FETCH,  # A larger batch still gets through.
    "fetch.error.backoff.ms": 100,
    "topic.metadata.refresh.interval.ms": 30_000,
    "check.crcs": True,
    "receive.message.max.bytes": 2**31 - 1,  # It also caps what a zstd batch may expand to.
}
_FORCED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,  # Its offset is past any trailing transaction markers.
}
_CONNECT_TIMEOUT = 0.2
_STEP = 500
_READS_KEPT = 3  # By then an application that keeps up has finished with them.
_LOOK_AGAIN_AFTER = 0.5
_MOST_SINGLE_LOOKUPS = 20


class Fetcher:
    """Owns a Consumer and its assignment. Only the fetch thread calls it while it is in use."""

    def __init__(
        self,
        settings: Settings,
        errors: ErrorTracker,
        defaults: Mapping[str, Any] = {},
        forced: Mapping[str, Any] = {},
    ) -> None:
        """The user's settings outrank `defaults`, and `forced` outranks them."""
        group = settings.group or "partition-discovery"  # Required, though never used.
        defaults = {**_DEFAULTS, **defaults}
        forced = {**_FORCED, **forced, "group.id": group, "error_cb": errors}
        key, most = "fetch.max.bytes", str(settings.get("receive.message.max.bytes"))
        size = forced.setdefault(key, settings.get(key, defaults[key]))
        if most.isdecimal() and size != settings.get(key):  # Ours must fit the user's limit.
            size = forced[key] = min(size, max(1000, int(most) // 2))
        if str(size).isdecimal():  # librdkafka refuses a fetch size below this producer's limit.
            forced["message.max.bytes"] = max(1000, min(int(size), 10**6))
        self._consumer = settings.client(Consumer, defaults, forced)
        self.assigned: set[Key] = set()
        self.unvalidated: set[Key] = set()
        """Assigned, with no record yet. After one, the client notices a log that is cut back."""
        self.topic_ids: dict[str, str | None] = {}
        """Of every topic that it has ever been assigned."""
        self._ever_assigned: set[Key] = set()
        self._getters = partition_getters(())
        self._second_lookups: deque[tuple[float, list[Partition]]] = deque()
        self._recent: deque[list[Message]] = deque()

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        if not (keys := keys_of(offsets)):
            return
        self._consumer.incremental_assign(
            [TopicPartition(p.topic, p.id, offset) for p, offset in offsets.items()]
        )
        self.assigned.update(keys)
        self.unvalidated.update(keys)
        self.topic_ids.update((p.topic, p.topic_id) for p in offsets)
        if new := [p for p in offsets if (p.topic, p.id) not in self._ever_assigned]:
            self._ever_assigned.update(keys)
            self._getters = partition_getters(self._ever_assigned)
            self._look_up(new)
            # Should that broker lag behind, the client's own next look would be 10 s away.
            self._second_lookups.append((time.monotonic() + _LOOK_AGAIN_AFTER, new))

    def connect(self, key: Key) -> None:
        """Reach this partition's leader ahead of the first fetch, if that can be done quickly."""
        with suppress(KafkaException):  # The fetch will meet the same failure, and report it.
            self._consumer.offsets_for_times([TopicPartition(*key, -1)], _CONNECT_TIMEOUT)  # type: ignore[arg-type]

    def unassign(self, keys: Iterable[Key]) -> None:
        if held := self.assigned.intersection(keys):
            self._consumer.incremental_unassign([TopicPartition(*key) for key in held])  # type: ignore[arg-type]
            self.assigned -= held
            self.unvalidated -= held

    def validate(self, partition: Partition, last: LeaderEpoch) -> None:
        """Fetch again, once the leader confirms that the log is as it was read.

        An assignment checks no epoch. A seek does, at the price of a request for each partition.
        """
        where = TopicPartition(partition.topic, partition.id, last.offset, leader_epoch=last.epoch)
        try:
            self._consumer.seek(where)
        except KafkaException as error:
            if error.args[0].code() != KafkaError._STATE:
                raise
            # It has stopped on an error that is on its way, and the first record will tell again.
            self.unassign([(partition.topic, partition.id)])
            self.assign({partition: last.offset})

    def poll(self, limit: int, timeout: float, now: float) -> PollResult | None:
        if self._second_lookups and self._second_lookups[0][0] <= now:
            self._look_up(self._second_lookups.popleft()[1])
        messages = self.take_ready(limit)
        # `consume` would sit out the timeout even with records ready.
        if not messages and timeout:
            if (first := self._consumer.poll(timeout)) is not None:
                messages = [first, *self.take_ready(limit - 1)]
            elif self._recent:  # Bit by bit, as this may be only the gap between two fetches.
                self._recent.popleft()
        if not messages:
            return None
        return PollResult(self, *split(messages, self._getters), is_last=len(messages) < limit)

    def high_watermarks(self, keys: Iterable[Key]) -> dict[Key, int]:
        """As the last fetch gave them, with no request. One that none has given is left out."""
        watermarks = self._consumer.get_watermark_offsets
        ends = {
            key: watermarks(TopicPartition(*key), cached=True)[1]  # type: ignore[arg-type]
            for key in keys
        }
        return {key: end for key, end in ends.items() if end >= 0}

    def take_ready(self, limit: int) -> list[Message]:
        """Take messages in steps, letting go of as many old ones after each.

        The garbage collector runs whenever 700 more objects have been made than freed. Left to
        the application's thread, the freeing comes in bursts, and collections cost a fifth.
        """
        messages: list[Message] = []
        while wanted := min(_STEP, limit - len(messages)):
            part = self._consumer.consume(wanted, 0)
            messages += part
            if len(part) < _STEP:
                break
            self._recent.append(part)
            while len(self._recent) * _STEP > _READS_KEPT * limit:
                self._recent.popleft()
        return messages

    def close(self) -> None:
        self._consumer.close()

    def _look_up(self, partitions: Collection[Partition]) -> None:
        """Have the client ask for leaders now, not in its once-a-second scan.

        With no time to wait these calls fail, but their requests are sent and fill the cache.
        """
        topics = {partition.topic for partition in partitions}
        if len(topics) > _MOST_SINGLE_LOOKUPS:
            with suppress(KafkaException):
                self._consumer.offsets_for_times([TopicPartition(t, 0, -1) for t in topics], 0)
            return
        for topic in topics:
            with suppress(KafkaException):
                self._consumer.list_topics(topic, timeout=0)
