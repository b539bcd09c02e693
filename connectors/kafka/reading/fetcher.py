"""One Consumer that never joins a group."""

import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from connectors.kafka.causes import Causes
from connectors.kafka.leaks import expected_to_fail
from connectors.kafka.reading.splitting import Key, telling_apart
from connectors.kafka.settings import Settings
from discovery import Partition
from discovery.model.partition import LeaderEpoch

_DEFAULTS = {
    "fetch.queue.backoff.ms": 1,  # By default the client rests a second on a full queue.
    # The channel is the buffer. Little is fetched ahead of it, to keep memory and delay low.
    "queued.min.messages": 20_000,
    "queued.max.messages.kbytes": 8192,
    "fetch.error.backoff.ms": 100,
    "topic.metadata.refresh.interval.ms": 30_000,
    "check.crcs": True,
    "receive.message.max.bytes": 2**31 - 1,  # It also caps what a zstd batch may expand to.
}
_FETCH_BYTES = 2**21  # A whole fetch is decompressed at once. A larger record still gets through.
_FORCED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,  # Its offset is past any trailing transaction markers.
}
_STEP = 500
_READS_KEPT = 3  # By then an application that keeps up has finished with them.
_LOOK_AGAIN_AFTER = 0.5
_MOST_SINGLE_LOOKUPS = 20


class Fetcher:
    def __init__(self, settings: Settings, overrides: Mapping[str, Any], causes: Causes) -> None:
        group = settings.group or "partition-discovery"  # Required, though never used.
        forced = {**_FORCED, **overrides, "group.id": group, "error_cb": causes}
        size = forced.setdefault("fetch.max.bytes", settings.get("fetch.max.bytes", _FETCH_BYTES))
        if str(size).isdecimal():  # librdkafka refuses a fetch size below this producer's limit.
            forced["message.max.bytes"] = max(1000, min(int(size), 10**6))
        self._consumer = settings.client(Consumer, _DEFAULTS, forced)
        self.assigned: set[Key] = set()
        self.unproven: set[Key] = set()
        """Assigned, with no record yet. After one, the client notices a log that is cut back."""
        self.traits = telling_apart(())
        self._recent: deque[list[Message]] = deque()
        self._met: set[Key] = set()
        self._second_looks: deque[tuple[float, list[Partition]]] = deque()

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._consumer.incremental_assign(
            [TopicPartition(p.topic, p.id, offset) for p, offset in offsets.items()]
        )
        self.assigned.update((p.topic, p.id) for p in offsets)
        self.unproven.update((p.topic, p.id) for p in offsets)
        if strangers := [p for p in offsets if (p.topic, p.id) not in self._met]:
            self._met.update((p.topic, p.id) for p in strangers)
            self.traits = telling_apart(self._met)
            self._look_up(strangers)
            # Should that broker lag behind, the client's own next look would be 10 s away.
            self._second_looks.append((time.monotonic() + _LOOK_AGAIN_AFTER, strangers))

    def unassign(self, keys: Iterable[Key]) -> None:
        if held := self.assigned.intersection(keys):
            self._consumer.incremental_unassign([TopicPartition(*key) for key in held])  # type: ignore[arg-type]
            self.assigned -= held
            self.unproven -= held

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

    def consume(self, limit: int, timeout: float) -> list[Message]:
        if self._second_looks and self._second_looks[0][0] <= time.monotonic():
            self._look_up(self._second_looks.popleft()[1])
        if (ready := self.take_ready(limit)) or not timeout:
            return ready
        # `consume` would sit out the timeout even with records ready.
        if (first := self._consumer.poll(timeout)) is None:
            if self._recent:  # Bit by bit, as this may be only the gap between two fetches.
                self._recent.popleft()
            return []
        return [first, *self.take_ready(limit - 1)]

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
            with expected_to_fail():
                self._consumer.offsets_for_times([TopicPartition(t, 0, -1) for t in topics], 0)
            return
        for topic in topics:
            with expected_to_fail():
                self._consumer.list_topics(topic, timeout=0)
