"""Reading assigned partitions, so that a new one starts at once and disturbs no other."""

import math
import time
from bisect import bisect_left
from collections.abc import Collection, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import KafkaError, Message

from connectors.kafka.backlog import Backlog
from connectors.kafka.fetcher import Fetcher
from connectors.kafka.settings import Settings
from connectors.kafka.splitting import Key, split, weigh
from discovery import Partition, SourceError, TransientError, Unavailable
from discovery.source import Fetched, OutOfRange, Reader
from discovery.waiting import in_background

Item = Fetched[Message] | OutOfRange | Unavailable

_SHORT_WAITS = {"fetch.wait.max.ms": 25}
_GREETER = {
    **_SHORT_WAITS,
    "fetch.max.bytes": 2**16,
    "queued.min.messages": 1000,
    "queued.max.messages.kbytes": 1024,
}
_GREETING = 1.5  # Seconds at most: long enough for two of the main fetcher's idle waits.
_SHARED_WAIT = 0.002  # Only the main fetcher is waited on, so while greeting it is brief.
_FORGET_AFTER = 30.0
_MOST_ABANDONED = 200
_READ_BYTES = 2**19  # So that a read is still in the processor's cache when it is used.
_UNDECODABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}


@dataclass(slots=True)
class _Cursor:
    partition: Partition
    offset: int


class KafkaReader(Reader[Message]):
    """Two fetchers over one set of positions.

    An idle fetch waits half a second at the broker, and a new partition would queue behind it.
    Shorter waits would load the broker all day. So a greeter, which is otherwise idle, also
    reads each newcomer until the main fetcher has reached it. What comes twice is dropped.

    A Consumer never forgets a topic: it goes silent on a recreated one, and asks for a deleted
    one every second. Both fetchers are then replaced, and resume from the positions kept here.
    That is also the only way to change the main fetcher's settings.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cursors: dict[Key, _Cursor] = {}
        self._fetchers: list[Fetcher] = []  # The main one, then the greeter.
        self._successors: Future[list[Fetcher]] | None = None
        self._topic_ids: dict[str, str | None] = {}  # Of the topics that the fetchers have met.
        self._newcomers: dict[Key, float] = {}  # Until when each is greeted, soonest first.
        self._greeters_turn = self._renew_at = 0.0
        self._spoiled: set[Key] = set()
        self._backlog = Backlog()
        self._breadth: dict[str, int] = {}
        self._role: dict[str, int] = {}  # What is special about the main fetcher.
        self._most_per_read = 8  # About `_READ_BYTES`, if records are as large as the last ones.

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._cursors.update(((p.topic, p.id), _Cursor(p, at)) for p, at in offsets.items())
        known = self._topic_ids
        self._spoil([p for p in offsets if p.is_other_than(known.get(p.topic))])
        self._start(offsets)
        self._note_abandoned_topics()

    def unassign(self, partitions: Collection[Partition]) -> None:
        keys = [(partition.topic, partition.id) for partition in partitions]
        for fetcher in self._fetchers:
            fetcher.unassign(keys)
        for key in keys:
            self._cursors.pop(key, None)
            self._newcomers.pop(key, None)
        self._note_abandoned_topics()

    def read(self, limit: int, timeout: float) -> list[Item]:
        now = time.monotonic()
        if now >= self._renew_at or self._role_for(now) != self._role:
            self._begin_renewal()
        if self._successors:
            self._finish_renewal(self._successors, 0 if self._fetchers else timeout)
            if not self._fetchers:
                return []
            timeout = min(timeout, _SHARED_WAIT)
        main, greeter = self._fetchers
        limit = min(limit, self._most_per_read)
        if now >= self._greeters_turn:
            self._update_greeter(greeter, now)
            # Now and then also when it is idle, since its callbacks' events would pile up.
            self._greeters_turn = now + (_SHARED_WAIT if self._newcomers else 1)
            if messages := greeter.consume(limit, 0):
                return self._sort_out(messages, greeter)
        messages = main.consume(limit, min(timeout, _SHARED_WAIT) if self._newcomers else timeout)
        if len(messages) == limit and not messages[-1].error():  # Not a run of partition ends.
            self._backlog.note_full_read(now, len(self._cursors))
        return self._sort_out(messages, main) if messages else []

    def favour_breadth(self) -> None:
        # By default a few partitions' megabytes would fill the channel, and leave threads idle.
        key = "max.partition.fetch.bytes"
        self._breadth = {key: self._settings.get(key, 2**17)}

    def close(self) -> None:
        _close_all(self._fetchers)
        if self._successors:
            with suppress(Exception):
                _close_all(self._successors.result())

    def _start(self, offsets: Mapping[Partition, int]) -> None:
        offsets = {p: at for p, at in offsets.items() if (p.topic, p.id) not in self._spoiled}
        if not (offsets and self._fetchers):
            return
        self._fetchers[0].assign(offsets)
        self._topic_ids.update((p.topic, p.topic_id) for p in offsets)
        self._greeters_turn, until = 0.0, time.monotonic() + _GREETING
        self._newcomers.update(((p.topic, p.id), until) for p in offsets)

    def _update_greeter(self, greeter: Fetcher, now: float) -> None:
        if self._newcomers and next(iter(self._newcomers.values())) <= now:
            self._newcomers = {key: until for key, until in self._newcomers.items() if until > now}
        # A main fetcher with a backlog never waits, so greeting would only fetch things twice.
        wanted = self._newcomers.keys() if self._backlog.is_calm(now) else set[Key]()
        greeter.unassign(greeter.assigned - wanted)
        if cursors := [self._cursors[key] for key in wanted - greeter.assigned]:
            greeter.assign({cursor.partition: cursor.offset for cursor in cursors})

    def _note_abandoned_topics(self) -> None:
        if not self._fetchers:
            return
        abandoned = len(self._topic_ids.keys() - {topic for topic, _ in self._cursors})
        if not abandoned:
            self._renew_at = math.inf
        else:
            patience = _FORGET_AFTER if abandoned < _MOST_ABANDONED else 1
            self._renew_at = min(self._renew_at, time.monotonic() + patience)

    def _spoil(self, partitions: Collection[Partition]) -> None:
        """Leave these to the successors."""
        if partitions:
            self._spoiled.update((partition.topic, partition.id) for partition in partitions)
            self._begin_renewal()

    def _role_for(self, now: float) -> dict[str, int]:
        hurried = self._backlog.needs_short_waits(now)
        return self._breadth | _SHORT_WAITS if hurried else self._breadth

    def _begin_renewal(self) -> None:
        # In the background, since with `oauth_cb` making a client takes a second.
        self._renew_at = math.inf
        if self._successors is None:
            self._role = self._role_for(time.monotonic())
            roles = (self._role, _GREETER)
            self._successors = in_background(lambda: [Fetcher(self._settings, r) for r in roles])

    def _finish_renewal(self, successors: Future[list[Fetcher]], timeout: float) -> None:
        if not wait([successors], timeout).done:
            return
        self._successors = None
        if isinstance(successors.exception(), TransientError):
            self._begin_renewal()  # The token service may be down for a while.
            return
        former, self._fetchers = self._fetchers, successors.result()
        in_background(lambda: _close_all(former))
        self._topic_ids, self._newcomers, self._renew_at = {}, {}, math.inf
        self._spoiled.clear()
        self._backlog.expect(time.monotonic())
        self._start({cursor.partition: cursor.offset for cursor in self._cursors.values()})

    def _sort_out(self, messages: list[Message], fetcher: Fetcher) -> list[Item]:
        runs, notices = split(messages)
        if self._newcomers and fetcher is self._fetchers[0]:
            for key in (*runs, *((notice.topic(), notice.partition()) for notice in notices)):
                self._newcomers.pop(key, None)
        items: list[Item] = []
        count = total = 0
        for key, records in runs.items():
            cursor = self._cursors[key]
            if records[0].offset() < cursor.offset:
                records = records[bisect_left(records, cursor.offset, key=lambda r: r.offset()) :]
            if records:
                cursor.offset = records[-1].offset() + 1
                items.append(
                    Fetched(cursor.partition, records, cursor.offset, size := weigh(records))
                )
                count, total = count + len(records), total + size
        if count:
            self._most_per_read = max(1, _READ_BYTES * count // (total or 1))
        for notice in notices:
            if item := self._interpret(notice, fetcher):
                items.append(item)
        return items

    def _interpret(self, notice: Message, fetcher: Fetcher) -> Item | None:
        error, key, offset = notice.error(), (notice.topic(), notice.partition()), notice.offset()
        assert error is not None
        if error.fatal():
            raise SourceError(
                f"the Kafka client has given up: {self._settings.redact(error.str())}"
            )
        if key not in fetcher.assigned:
            return None
        cursor = self._cursors[key]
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


def _close_all(fetchers: Collection[Fetcher]) -> None:
    for fetcher in fetchers:
        fetcher.close()
