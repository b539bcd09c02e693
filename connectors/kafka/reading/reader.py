"""Reading the assigned partitions, whatever becomes of the clients that fetch them."""

import math
import time
from collections.abc import Collection, Mapping

from confluent_kafka import KafkaError, Message

from connectors.kafka.causes import Causes
from connectors.kafka.reading.backlog import Backlog
from connectors.kafka.reading.cursors import Cursors
from connectors.kafka.reading.failures import Failures
from connectors.kafka.reading.fetcher import Fetcher
from connectors.kafka.reading.pair import SHARED_WAIT, SHORT_WAITS, SLOW_LINK, Haul, Pair, Role
from connectors.kafka.reading.renewal import Renewal
from connectors.kafka.reading.splitting import Key, key_of
from connectors.kafka.settings import Settings
from discovery import Partition, SourceError, TransientError, Unavailable
from discovery.model.partition import LeaderEpoch
from discovery.runtime.waiting import in_background
from discovery.source import Fetched, OutOfRange, Reader

Item = Fetched[Message] | OutOfRange | Unavailable

_UNDECODABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}
# A fetcher needs no right on the group, and an end may outlive its assignment.
_HARMLESS = {KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError._PARTITION_EOF}
_ADVICE = {
    KafkaError._BAD_COMPRESSION: "it is damaged, or expands beyond receive.message.max.bytes",
    KafkaError.MSG_SIZE_TOO_LARGE: "raise receive.message.max.bytes",
}
_SLOW_LINK_FOR = 600.0
_RECOVERY_INTERVAL = 150.0  # Longer than a fetch may take, which a new Consumer would begin again.


class KafkaReader(Reader[Message]):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cursors = cursors = Cursors()
        self._backlog = backlog = Backlog()
        self._causes = causes = Causes(settings)
        self._renewal = Renewal(lambda role: Pair(settings, role, cursors, backlog, causes))
        self._failures = Failures()
        self._stalled_at = self._recovered_at = -math.inf
        self._pair: Pair | None = None
        self._spoiled: set[Key] = set()  # Left to the next pair.
        self._breadth: Role = {}
        self._held_back: Haul | None = None

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self.assign_at_epochs(offsets, {})

    def assign_at_epochs(
        self, offsets: Mapping[Partition, int], epochs: Mapping[Partition, LeaderEpoch]
    ) -> None:
        self._cursors.add(offsets, epochs)
        if pair := self._pair:
            self._spoil([p for p in offsets if p.is_other_than(pair.topic_ids.get(p.topic))])
            pair.assign(
                {p: at for p, at in offsets.items() if (p.topic, p.id) not in self._spoiled}
            )
            self._note_abandoned_topics(pair)

    def unassign(self, partitions: Collection[Partition]) -> None:
        keys = [(partition.topic, partition.id) for partition in partitions]
        self._cursors.remove(keys)
        self._failures.forget(keys)
        self._held_back = self._held_back and self._held_back.without(set(keys))
        if pair := self._pair:
            pair.unassign(keys)
            self._note_abandoned_topics(pair)

    def read(self, limit: int, timeout: float) -> list[Item]:
        now, cursors = time.monotonic(), self._cursors
        if self._stalled_at - self._recovered_at >= _RECOVERY_INTERVAL:
            self._recovered_at = now
            self._renewal.demand()
        if successor := self._renewal.poll(self._role(now), now, 0 if self._pair else timeout):
            self._switch_to(successor)
        if not self._pair and self._renewal.failure:
            raise TransientError(f"cannot make a Consumer: {self._renewal.failure}")
        if self._pair and self._failures:
            self._pair.assign(cursors.offsets(set(self._failures.due(now)) - self._spoiled))
        if self._renewal.successor:
            timeout = min(timeout, SHARED_WAIT)
        haul, self._held_back = self._held_back, None
        if self._pair and not haul:
            haul = self._pair.read(min(limit, cursors.most_per_read), timeout, now)
        if not haul:
            return []
        haul = self._validated(_before_damage(haul))
        items: list[Item] = [*self._advance(haul)]
        for notice in haul.notices:
            if item := self._interpret(notice, haul.fetcher, now):
                items.append(item)
        return items

    def read_at_hand(self, limit: int) -> list[Fetched[Message]]:
        # The client runs callbacks on the thread that reads, and the user's may block.
        if not self._pair or self._held_back or self._settings.has_callbacks:
            return []
        haul = self._pair.read_at_hand(min(limit, self._cursors.most_per_read), time.monotonic())
        if haul and (haul.notices or haul.fetcher.unproven & haul.runs.keys()):
            self._held_back = haul  # Acting on them may take calls that wait.
            return []
        return self._advance(haul) if haul else []

    def recover(self) -> None:
        self._stalled_at = time.monotonic()

    def last_error(self) -> str | None:
        return str(self._renewal.failure) if self._renewal.failure else self._causes.latest

    def favour_breadth(self) -> None:
        # By default a few partitions' megabytes would fill the channel, and leave threads idle.
        key = "max.partition.fetch.bytes"
        self._breadth = {key: self._settings.get(key, 2**17)}

    def close(self) -> None:
        if self._pair:
            self._pair.close()
        self._renewal.close()

    def _role(self, now: float) -> Role:
        role = self._breadth
        if self._backlog.needs_short_waits(now):
            role = role | SHORT_WAITS
        if now - self._stalled_at < _SLOW_LINK_FOR:
            role = role | {key: self._settings.get(key, value) for key, value in SLOW_LINK.items()}
        return role

    def _validated(self, haul: Haul) -> Haul:
        """Without the first records of a new leader, until it confirms the log before them."""
        fetcher, doubted = haul.fetcher, set[Key]()
        for key in fetcher.unproven & haul.runs.keys():
            fetcher.unproven.remove(key)
            cursor = self._cursors.at[key]
            if cursor.epoch and haul.runs[key][0].leader_epoch() not in (cursor.epoch.epoch, None):
                fetcher.validate(cursor.partition, cursor.epoch)
                doubted.add(key)
        return haul.without(doubted) if doubted else haul

    def _advance(self, haul: Haul) -> list[Fetched[Message]]:
        news = self._cursors.advance(haul.runs)
        if self._failures:
            self._failures.forget((each.partition.topic, each.partition.id) for each in news)
        return news

    def _switch_to(self, pair: Pair) -> None:
        former, self._pair, self._held_back = self._pair, pair, None
        if former:
            in_background(former.close)
        self._spoiled.clear()
        self._failures.due(math.inf)  # They are among those assigned now.
        self._backlog.expect(time.monotonic())
        pair.assign(self._cursors.offsets(self._cursors.at))

    def _spoil(self, partitions: Collection[Partition]) -> None:
        if partitions:
            self._spoiled.update((partition.topic, partition.id) for partition in partitions)
            self._renewal.demand()

    def _note_abandoned_topics(self, pair: Pair) -> None:
        abandoned = pair.topic_ids.keys() - {topic for topic, _ in self._cursors.at}
        self._renewal.note_abandoned(len(abandoned), time.monotonic())

    def _interpret(self, notice: Message, fetcher: Fetcher, now: float) -> Item | None:
        error, key, offset = notice.error(), key_of(notice), notice.offset()
        assert error is not None
        code, text = error.code(), self._settings.redact(error.str())
        if error.fatal():
            raise SourceError(f"the Kafka client has given up: {text}")
        if key not in fetcher.assigned:
            if code not in _HARMLESS:
                self._causes.note(error)
            return None
        cursor = self._cursors.at[key]
        partition = cursor.partition
        if code == KafkaError._PARTITION_EOF:
            self._failures.forget([key])
            cursor.offset = max(cursor.offset, offset or 0)
            return Fetched(partition, [], cursor.offset, 0)
        if code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            # The client keeps trying by itself. Assigned anew, it also says when that succeeds.
            fetcher.unassign([key])
            fetcher.assign({partition: cursor.offset})
            why = "not authorized: grant Read on the topic"
            return Unavailable(partition.topic, why, partition.id)
        if code == KafkaError._AUTO_OFFSET_RESET:
            # Only the text tells a gap in the log from a check that merely could not be made.
            is_outside = "out of range" in text.lower()
            if "truncation" in text.lower() or (is_outside and offset == cursor.offset):
                self.unassign([partition])
                self._spoil([partition])  # The other fetcher's error would outlive an unassign.
                return OutOfRange(partition, cursor.offset)
            if is_outside and cursor.epoch and offset == cursor.epoch.offset:
                cursor.epoch = None  # What there was to compare has expired.
        assert self._pair is not None
        self._pair.unassign([key])  # The client would pass over some such records and carry on.
        if not self._failures.note(key, now):
            return None
        advice = f" ({_ADVICE[code]})" if code in _ADVICE else ""
        why = f"cannot fetch {partition} at offset {cursor.offset}: {text}{advice}"
        return Unavailable(partition.topic, why, partition.id)


def _before_damage(haul: Haul) -> Haul:
    """Without the records that follow a batch which cannot be decoded."""
    for notice in haul.notices:
        error, key = notice.error(), key_of(notice)
        if error and error.code() in _UNDECODABLE and key in haul.runs:
            damaged_at = notice.offset() or 0
            haul.runs[key] = [record for record in haul.runs[key] if record.offset() < damaged_at]
            if not haul.runs[key]:
                del haul.runs[key]
    return haul
