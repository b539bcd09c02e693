"""Reading the assigned partitions, whatever becomes of the clients that fetch them."""

import time
from collections.abc import Collection, Mapping

from confluent_kafka import KafkaError, Message

from connectors.kafka.reading.backlog import Backlog
from connectors.kafka.reading.cursors import Cursors
from connectors.kafka.reading.fetcher import Fetcher
from connectors.kafka.reading.pair import SHARED_WAIT, SHORT_WAITS, Haul, Pair, Role
from connectors.kafka.reading.renewal import Renewal
from connectors.kafka.reading.splitting import Key, key_of
from connectors.kafka.settings import Settings
from discovery import Partition, SourceError, Unavailable
from discovery.source import Fetched, OutOfRange, Reader
from discovery.waiting import in_background

Item = Fetched[Message] | OutOfRange | Unavailable

_UNDECODABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}


class KafkaReader(Reader[Message]):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cursors = cursors = Cursors()
        self._backlog = backlog = Backlog()
        self._renewal = Renewal(lambda role: Pair(settings, role, cursors, backlog))
        self._pair: Pair | None = None
        self._spoiled: set[Key] = set()  # Left to the next pair.
        self._breadth: Role = {}
        self._held_back: Haul | None = None

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._cursors.add(offsets)
        if pair := self._pair:
            self._spoil([p for p in offsets if p.is_other_than(pair.topic_ids.get(p.topic))])
            pair.assign(
                {p: at for p, at in offsets.items() if (p.topic, p.id) not in self._spoiled}
            )
            self._note_abandoned_topics(pair)

    def unassign(self, partitions: Collection[Partition]) -> None:
        keys = [(partition.topic, partition.id) for partition in partitions]
        self._cursors.remove(keys)
        self._held_back = self._held_back and self._held_back.without(set(keys))
        if pair := self._pair:
            pair.unassign(keys)
            self._note_abandoned_topics(pair)

    def read(self, limit: int, timeout: float) -> list[Item]:
        now, cursors = time.monotonic(), self._cursors
        hurried = self._backlog.needs_short_waits(now)
        role = self._breadth | SHORT_WAITS if hurried else self._breadth
        if successor := self._renewal.poll(role, now, 0 if self._pair else timeout):
            self._switch_to(successor)
        if self._renewal.successor:
            timeout = min(timeout, SHARED_WAIT)
        haul, self._held_back = self._held_back, None
        if self._pair and not haul:
            haul = self._pair.read(min(limit, cursors.most_per_read), timeout, now)
        if not haul:
            return []
        items: list[Item] = [*cursors.advance(haul.runs)]
        for notice in haul.notices:
            if item := self._interpret(notice, haul.fetcher):
                items.append(item)
        return items

    def read_at_hand(self, limit: int) -> list[Fetched[Message]]:
        # The client runs callbacks on the thread that reads, and the user's may block.
        if not self._pair or self._held_back or self._settings.has_callbacks:
            return []
        haul = self._pair.read_at_hand(min(limit, self._cursors.most_per_read), time.monotonic())
        if haul and haul.notices:  # Acting on them may take calls that wait.
            self._held_back = haul
            return []
        return self._cursors.advance(haul.runs) if haul else []

    def favour_breadth(self) -> None:
        # By default a few partitions' megabytes would fill the channel, and leave threads idle.
        key = "max.partition.fetch.bytes"
        self._breadth = {key: self._settings.get(key, 2**17)}

    def close(self) -> None:
        if self._pair:
            self._pair.close()
        self._renewal.close()

    def _switch_to(self, pair: Pair) -> None:
        former, self._pair, self._held_back = self._pair, pair, None
        if former:
            in_background(former.close)
        self._spoiled.clear()
        self._backlog.expect(time.monotonic())
        pair.assign(self._cursors.offsets(self._cursors.at))

    def _spoil(self, partitions: Collection[Partition]) -> None:
        if partitions:
            self._spoiled.update((partition.topic, partition.id) for partition in partitions)
            self._renewal.demand()

    def _note_abandoned_topics(self, pair: Pair) -> None:
        abandoned = pair.topic_ids.keys() - {topic for topic, _ in self._cursors.at}
        self._renewal.note_abandoned(len(abandoned), time.monotonic())

    def _interpret(self, notice: Message, fetcher: Fetcher) -> Item | None:
        error, key, offset = notice.error(), key_of(notice), notice.offset()
        assert error is not None
        if error.fatal():
            raise SourceError(
                f"the Kafka client has given up: {self._settings.redact(error.str())}"
            )
        if key not in fetcher.assigned:
            return None
        cursor = self._cursors.at[key]
        code, partition = error.code(), cursor.partition
        if code == KafkaError._PARTITION_EOF:
            cursor.offset = max(cursor.offset, offset or 0)
            return Fetched(partition, [], cursor.offset, 0)
        if code == KafkaError._AUTO_OFFSET_RESET:
            # Only the text tells a gap in the log from a check that merely could not be made.
            text = error.str().lower()
            if "truncation" in text or ("out of range" in text and offset == cursor.offset):
                self.unassign([partition])
                self._spoil([partition])  # The other fetcher's error would outlive an unassign.
                return OutOfRange(partition, cursor.offset)
            fetcher.unassign([key])
            fetcher.assign({partition: cursor.offset})
        elif code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return Unavailable(partition.topic, "not authorized: grant Read on the topic")
        elif code in _UNDECODABLE:
            # The client would pass over such records and carry on.
            raise SourceError(f"cannot decode {partition} at offset {cursor.offset}: {error.str()}")
        return None
