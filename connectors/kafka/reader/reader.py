"""Reading the assigned partitions, whatever becomes of the clients that fetch them."""

import math
import time
from collections.abc import Collection, Iterable, Mapping
from functools import partial

from confluent_kafka import KafkaError, Message

from connectors.kafka.client.errors import NOT_AUTHORIZED, ErrorTracker
from connectors.kafka.client.settings import Settings
from connectors.kafka.reader.catch_up import CatchUpFetcher
from connectors.kafka.reader.fast_start import SECOND_CONSUMER, FastStartFetcher
from connectors.kafka.reader.fetcher import PREFETCH_BYTES, SHARED_WAIT, Fetcher
from connectors.kafka.reader.poll_result import Key, PollResult, key_of, keys_of
from connectors.kafka.reader.positions import Positions
from connectors.kafka.reader.probe import probe
from connectors.kafka.reader.rebuilder import ConsumerRebuilder
from connectors.kafka.reader.sizer import Sizer
from discovery import Partition, SourceError, TransientError, Unavailable
from discovery.source import Fetched, LeaderEpoch, OutOfRange, Reader, in_background

Item = Fetched[Message] | OutOfRange | Unavailable

_UNDECODABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}
# A fetcher needs no right on the group, and an end may outlive its assignment.
_HARMLESS = {KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError._PARTITION_EOF}
_ADVICE = {
    KafkaError._BAD_COMPRESSION: "it is damaged, or expands beyond receive.message.max.bytes",
    KafkaError.MSG_SIZE_TOO_LARGE: "raise receive.message.max.bytes",
}
_SLOW_LINK_TIMEOUT_MS = 120_000
_SLOW_LINK_FOR = 600.0
_RECOVERY_INTERVAL = 150.0  # Longer than a fetch may take, which a new Consumer would begin again.
_HEAVY_HEADERS = 2**10
_REPORT_AFTER = 3.0  # A broker that is starting or stopping may answer oddly for a moment.
_LEAST_BACKOFF, _LONGEST_BACKOFF = 0.2, 30.0


class KafkaReader(Reader[Message]):
    """Owns the positions, and the fetcher in use. The fetch thread calls it."""

    keeps_backlogs_apart = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._positions = Positions()
        self._errors = ErrorTracker(settings)
        self._retries = _FetchRetries()
        self._rebuilder = ConsumerRebuilder(self._new_fetcher)
        self._fetcher: CatchUpFetcher | None = None
        self._awaiting_rebuild: set[Key] = set()
        self._stalled_at = self._recovered_at = -math.inf
        self._demand = 0.0

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self.assign_at_epochs(offsets, {})

    def assign_at_epochs(
        self, offsets: Mapping[Partition, int], epochs: Mapping[Partition, LeaderEpoch]
    ) -> None:
        self._positions.add(offsets, epochs)
        if fetcher := self._fetcher:
            self._rebuild_for(
                [p for p in offsets if p.is_other_than(fetcher.topic_ids.get(p.topic))]
            )
            self._start_fetching(fetcher, keys_of(offsets))
            self._note_abandoned_topics(fetcher)

    def unassign(self, partitions: Collection[Partition]) -> None:
        keys = keys_of(partitions)
        self._positions.remove(keys)
        self._retries.forget(keys)
        if fetcher := self._fetcher:
            fetcher.unassign(keys)
            self._note_abandoned_topics(fetcher)

    def read(self, limit: int, timeout: float) -> list[Item]:
        return self._read(limit, timeout, with_backlogs=True)

    def read_caught_up(self, limit: int) -> list[Item]:
        return self._read(limit, 0, with_backlogs=False)

    def note_demand(self, records_per_second: float) -> None:
        self._demand = records_per_second

    def recover(self) -> None:
        self._stalled_at = time.monotonic()

    def last_error(self) -> str | None:
        failure = self._rebuilder.failure
        return str(failure) if failure else self._errors.latest

    def close(self) -> None:
        if self._fetcher:
            self._fetcher.close()
        self._rebuilder.close()

    def _read(self, limit: int, timeout: float, *, with_backlogs: bool) -> list[Item]:
        now, limit = time.monotonic(), min(limit, self._positions.most_per_read)
        if not (fetcher := self._current_fetcher(now, timeout)):
            return []
        if self._retries:
            self._start_fetching(fetcher, self._retries.due(now))
        if self._rebuilder.pending:
            timeout = min(timeout, SHARED_WAIT)
        result = (
            fetcher.poll(limit, timeout, now) if with_backlogs else fetcher.poll_live(limit, now)
        )
        if not result:
            return []
        result = self._validated(_before_damage(result))
        fetched = self._positions.advance(result.records)
        if self._retries:
            self._retries.forget(keys_of(each.partition for each in fetched))
        errors = [self._interpret(message, result.fetcher, now) for message in result.errors]
        fetcher.note_read(result, sum([each.size for each in fetched]), now)
        return [*fetched, *filter(None, errors)]

    def _current_fetcher(self, now: float, timeout: float) -> CatchUpFetcher | None:
        """Switch to a new fetcher if one is ready. Wait only for the first."""
        if self._stalled_at - self._recovered_at >= _RECOVERY_INTERVAL:
            self._recovered_at = now
            self._rebuilder.demand()
        if new := self._rebuilder.poll(self._overrides(now), now, 0 if self._fetcher else timeout):
            former, self._fetcher = self._fetcher, new
            if former:
                in_background(former.close)
            self._awaiting_rebuild.clear()
            self._retries.due(math.inf)  # They are among those assigned now.
            self._start_fetching(new, self._positions.at)
        if not self._fetcher and self._rebuilder.failure:
            raise TransientError(f"cannot make a Consumer: {self._rebuilder.failure}")
        return self._fetcher

    def _overrides(self, now: float) -> dict[str, int]:
        overrides = {}
        if (size := self._positions.most_beside_value) > _HEAVY_HEADERS:
            # The client's limit on the bytes that it holds leaves out keys and headers.
            overrides["queued.min.messages"] = max(1, PREFETCH_BYTES >> size.bit_length())
        if now - self._stalled_at < _SLOW_LINK_FOR:
            # A fetch that times out begins again, so on a slow link none would ever arrive.
            overrides["socket.timeout.ms"] = _SLOW_LINK_TIMEOUT_MS
        return overrides

    def _new_fetcher(self, overrides: dict[str, int]) -> CatchUpFetcher:
        settings, errors, positions = self._settings, self._errors, self._positions
        main, is_slow_link = Fetcher(settings, errors, overrides), "socket.timeout.ms" in overrides
        # On a slow link, fetching twice costs too much.
        second = None if is_slow_link else Fetcher(settings, errors, forced=SECOND_CONSUMER)
        sizer = Sizer(
            positions,
            lambda: self._demand,
            partial(probe, settings, errors),
            lambda sizes: Fetcher(settings, errors, overrides | sizes),
        )
        return CatchUpFetcher(FastStartFetcher(main, second, positions), positions, sizer)

    def _start_fetching(self, fetcher: CatchUpFetcher, keys: Iterable[Key]) -> None:
        fetcher.assign(self._positions.offsets(k for k in keys if k not in self._awaiting_rebuild))

    def _rebuild_for(self, partitions: Collection[Partition]) -> None:
        """Leave these partitions to the next fetcher, and have that made."""
        if partitions:
            self._awaiting_rebuild.update(keys_of(partitions))
            self._rebuilder.demand()

    def _note_abandoned_topics(self, fetcher: CatchUpFetcher) -> None:
        abandoned = fetcher.topic_ids.keys() - {topic for topic, _ in self._positions.at}
        self._rebuilder.note_abandoned(len(abandoned), time.monotonic())

    def _validated(self, result: PollResult) -> PollResult:
        """Without the first records of a new leader, until it confirms the log before them."""
        fetcher, doubted = result.fetcher, set[Key]()
        for key in fetcher.unvalidated & result.records.keys():
            fetcher.unvalidated.remove(key)
            position, epoch = self._positions.at[key], result.records[key][0].leader_epoch()
            if position.epoch and epoch not in (position.epoch.epoch, None):
                fetcher.validate(position.partition, position.epoch)
                doubted.add(key)
        return result.without(doubted) if doubted else result

    def _interpret(self, message: Message, fetcher: Fetcher, now: float) -> Item | None:
        error, key, offset = message.error(), key_of(message), message.offset()
        assert error is not None
        code, text = error.code(), self._settings.redact(error.str())
        if error.fatal():
            raise SourceError(f"the Kafka client has given up: {text}")
        if key not in fetcher.assigned:
            if code not in _HARMLESS:
                self._errors.note(error)
            return None
        position = self._positions.at[key]
        partition = position.partition
        if code == KafkaError._PARTITION_EOF:
            self._retries.forget([key])
            position.offset = max(position.offset, offset or 0)
            return Fetched(partition, [], position.offset, 0)
        if code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            # The client keeps trying by itself. Assigned anew, it also says when that succeeds.
            fetcher.unassign([key])
            fetcher.assign({partition: position.offset})
            return Unavailable(partition.topic, NOT_AUTHORIZED, partition.id)
        if code == KafkaError._AUTO_OFFSET_RESET:
            # Only the text tells a gap in the log from a check that merely could not be made.
            is_outside = "out of range" in text.lower()
            if "truncation" in text.lower() or (is_outside and offset == position.offset):
                self.unassign([partition])
                self._rebuild_for([partition])  # A second Consumer's error outlives an unassign.
                return OutOfRange(partition, position.offset)
            if is_outside and position.epoch and offset == position.epoch.offset:
                position.epoch = None  # What there was to compare has expired.
        assert self._fetcher is not None
        self._fetcher.unassign([key])  # The client would pass over some such records and carry on.
        if not self._retries.note(key, now):
            return None
        advice = f" ({_ADVICE[code]})" if code in _ADVICE else ""
        why = f"cannot fetch {partition} at offset {position.offset}: {text}{advice}"
        return Unavailable(partition.topic, why, partition.id)


class _FetchRetries:
    """Owns the backoff of each partition whose fetch has failed. The fetch thread calls it."""

    def __init__(self) -> None:
        self._failing_since: dict[Key, float] = {}
        self._retry_at: dict[Key, float] = {}

    def __bool__(self) -> bool:
        return bool(self._failing_since)

    def note(self, key: Key, now: float) -> bool:
        """Back off, and say whether the partition has failed for long enough to be reported."""
        failed_for = now - self._failing_since.setdefault(key, now)
        self._retry_at[key] = now + min(max(_LEAST_BACKOFF, failed_for / 2), _LONGEST_BACKOFF)
        return failed_for >= _REPORT_AFTER

    def forget(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._failing_since.pop(key, None)
            self._retry_at.pop(key, None)

    def due(self, now: float) -> list[Key]:
        """Those whose backoff has ended since the last call."""
        due = [key for key, retry_at in self._retry_at.items() if retry_at <= now]
        for key in due:
            del self._retry_at[key]
        return due


def _before_damage(result: PollResult) -> PollResult:
    """Without the records that follow a batch which cannot be decoded."""
    for message in result.errors:
        error, key = message.error(), key_of(message)
        if error and error.code() in _UNDECODABLE and key in result.records:
            damaged_at = message.offset() or 0
            result.records[key] = [
                record for record in result.records[key] if record.offset() < damaged_at
            ]
            if not result.records[key]:
                del result.records[key]
    return result
