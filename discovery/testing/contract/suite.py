"""The contract, as seen through a worker. Nothing here assumes consecutive offsets."""

import pickle
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from discovery import (
    DataLossError,
    End,
    Event,
    FencedError,
    Partition,
    Record,
    Shard,
    Start,
    TopicDeleted,
    TopicMissing,
    TopicRecreated,
    Topics,
    Tuning,
    Worker,
)
from discovery.testing.contract.harness import Capability, Harness, needs


def _made(label: str, count: int) -> list[bytes]:
    return [f"{label} {number}".encode() for number in range(count)]


def _values(records: Iterable[Record]) -> list[bytes]:
    return [record.value() or b"" for record in records]


def _has(events: list[Event], kind: type[Event]) -> bool:
    return any(isinstance(event, kind) for event in events)


class SourceContract(Harness):
    """Subclass it as `Test...`, and define the five abstract methods."""

    def __init_subclass__(cls) -> None:
        # pytest passes over an abstract class without a word.
        methods = {name: getattr(cls, name) for name in Harness.__abstractmethods__}
        missing = [name for name, method in methods.items() if method is getattr(Harness, name)]
        if missing and cls.__name__.startswith("Test"):
            raise TypeError(f"{cls.__name__} must define {', '.join(sorted(missing))}")

    def test_records_come_once_in_order_and_know_their_place(self, topic: str) -> None:
        written = [_made("a", 2500), _made("b", 3)]
        self._fill(topic, *written)
        with self._worker(topic, end=End.latest()) as worker:
            records = self._read_to_end(worker)
        assert {record.topic() for record in records} == {topic}
        for partition, values in enumerate(written):
            its = [record for record in records if record.partition() == partition]
            assert _values(its) == values
            offsets = [record.offset() for record in its]
            assert offsets == sorted(set(offsets))

    def test_empty_and_large_values_survive(self, topic: str) -> None:
        values = [b"first", b"", b" padded ", b"x" * 600_000, b"last"]
        self._fill(topic, values)
        with self._worker(topic) as worker:
            assert _values(self._read(worker, 5)) == values

    def test_the_source_can_be_pickled(self, topic: str) -> None:
        self._fill(topic, [b"one"])
        copy = pickle.loads(pickle.dumps(self.source(None)))
        with Worker(copy, Topics.named(topic), Shard(0, 1)) as worker:
            assert _values(self._read(worker, 1)) == [b"one"]

    def test_shards_share_the_partitions(self, topic: str) -> None:
        self._fill(topic, [b"0"], [b"1"], [b"2"])
        for index, share in enumerate([[b"0", b"2"], [b"1"]]):
            assert sorted(self._values_to_end(topic, shard=Shard(index, 2))) == share

    def test_late_records_partitions_and_topics_are_read_whole(self, topic: str) -> None:
        self._fill(topic, [b"skipped"])
        with self._worker(topic, start=Start.latest()) as worker:
            self.append(topic, 0, [b"late record"])
            assert _values(self._read(worker, 1)) == [b"late record"]
            self.grow_topic(topic, 2)
            self.append(topic, 1, _made("late partition", 3))
            assert _values(self._read(worker, 3)) == _made("late partition", 3)
            self._fill(f"{topic}-b", _made("late topic", 3))
            assert _values(self._read(worker, 3)) == _made("late topic", 3)

    def test_a_missing_topic_is_waited_for_and_not_created(self, topic: str) -> None:
        events: list[Event] = []
        with self._worker(topic, topics=Topics.named(topic), on_event=events.append) as worker:
            self._read_until(worker, lambda _: worker.status().counters.rounds > 2)
            assert worker.status().missing == (topic,)
            self._fill(topic, [b"here"])
            assert _values(self._read(worker, 1)) == [b"here"]
        assert events[0] == TopicMissing(topic)

    def test_a_deleted_topic_is_reported_while_the_others_flow(self, topic: str) -> None:
        events: list[Event] = []
        self._fill(topic, [b"stays"])
        self._fill(f"{topic}-b", [b"goes"])
        tuning = Tuning(deletion_grace=0.5)
        with self._worker(topic, on_event=events.append, tuning=tuning) as worker:
            self._read(worker, 2)
            self.delete_topic(f"{topic}-b")
            self._read_until(worker, lambda _: _has(events, TopicDeleted))
            self.append(topic, 0, [b"still here"])
            assert _values(self._read(worker, 1)) == [b"still here"]
            assert worker.assignment() == [Partition(topic, 0)]

    def test_a_bounded_read_ends_where_the_log_did_at_open(self, topic: str) -> None:
        self._fill(topic, _made("before", 3))
        with self._worker(topic, end=End.latest()) as worker:
            self.append(topic, 0, [b"after"])
            assert _values(self._read_to_end(worker)) == _made("before", 3)

    def test_reading_resumes_from_own_offsets(self, topic: str) -> None:
        values = _made("a", 120)
        self._fill(topic, values)
        with self._worker(topic) as worker:
            batch = worker.poll(self.patience)
        assert batch is not None
        for offset, done in ((batch.next_offset, len(batch)), (batch[-1].offset(), len(batch) - 1)):
            start = Start.offsets({batch.partition: offset})
            assert self._values_to_end(topic, start=start) == values[done:]

    def test_an_offset_past_the_end_is_an_error(self, topic: str) -> None:
        self._fill(topic, [b"one"])
        start = Start.offsets({(topic, 0): 10**12})
        with pytest.raises(DataLossError), self._worker(topic, start=start) as worker:
            self._read(worker, 1)

    def test_a_pause_leaves_no_gap_and_no_repeat(self, topic: str) -> None:
        values = _made("a", 300)
        self._fill(topic, values, [b"other"])
        with self._worker(topic) as worker:
            records = self._read_until(worker, lambda read: {b"a 0", b"other"} <= {*_values(read)})
            worker.pause(Partition(topic, 0))
            self.append(topic, 0, [b"last"])
            self.append(topic, 1, [b"flows"])
            assert _values(self._read(worker, 1)) == [b"flows"]
            worker.resume(Partition(topic, 0))
            records += self._read(worker, len(values) + 2 - len(records))
        assert _values(r for r in records if r.partition() == 0) == [*values, b"last"]

    @needs(Capability.EMPTY_PARTITIONS)
    def test_an_empty_partition_is_assigned(self, topic: str) -> None:
        self._fill(topic, [b"one"], [])
        with self._worker(topic) as worker:
            assert worker.assignment() == [Partition(topic, 0), Partition(topic, 1)]

    @needs(Capability.TOPIC_IDS)
    @pytest.mark.parametrize("count", [2, 20], ids=["shorter", "longer"])
    def test_a_recreated_topic_is_read_from_its_start(self, topic: str, count: int) -> None:
        events: list[Event] = []
        self._fill(topic, _made("old", 5))
        with self._worker(topic, on_event=events.append) as worker:
            self._read(worker, 5)
            self.delete_topic(topic)
            self._fill(topic, new := _made("new", count))
            # Its later records may come early as well, before discovery notices.
            self._read_until(worker, lambda records: _values(records)[-count:] == new)
        assert _has(events, TopicRecreated)

    @needs(Capability.TOPIC_IDS)
    def test_an_offset_is_not_applied_to_a_recreated_topic(self, topic: str) -> None:
        self._fill(topic, _made("old", 5))
        with self._worker(topic, group=topic) as worker:
            self._read(worker, 5)
            (status,) = worker.status().partitions
        self.delete_topic(topic)
        self._fill(topic, _made("new", 20))
        start = Start.offsets({status.partition: status.position})
        assert self._values_to_end(topic, group=topic, start=start) == _made("new", 20)

    @needs(Capability.COMMITS)
    def test_a_group_resumes_after_what_it_finished(self, topic: str) -> None:
        self._fill(topic, _made("finished", 3))
        with self._worker(topic, group=topic) as worker:
            self._read(worker, 3)
            self.append(topic, 0, [b"unfinished"])
            assert worker.poll(self.patience)
        assert self._values_to_end(topic, group=topic) == [b"unfinished"]
        assert len(self._values_to_end(topic, group=f"{topic}-other")) == 4

    @needs(Capability.COMMITS)
    def test_latest_applies_only_to_the_groups_first_start(self, topic: str) -> None:
        self._fill(topic, [b"skipped"], [b"skipped"])
        with self._worker(topic, topic, Shard(0, 2), start=Start.latest()):
            self.append(topic, 1, [b"kept"])
        with self._worker(topic, topic, Shard(1, 2), start=Start.latest()) as worker:
            assert _values(self._read(worker, 1)) == [b"kept"]

    @needs(Capability.COMMITS)
    def test_a_doubled_worker_is_fenced(self, topic: str) -> None:
        self._fill(topic, [b"one"])
        with self._worker(topic, group=topic) as first:
            self._read(first, 1)
            first.commit()
            with self._worker(topic, group=topic) as second:
                self.append(topic, 0, [b"two"])
                with pytest.raises(FencedError):
                    self._read_until(first, lambda _: False)
                with suppress(FencedError):  # It may have finished a batch, and cannot commit it.
                    first.close()
                assert _values(self._read(second, 1)) == [b"two"]

    @needs(Capability.OUTPUTS)
    def test_what_a_finished_batch_sends_is_written(self, topic: str) -> None:
        self._fill(topic, [b"in"])
        self._fill(out := f"out-{topic}", [])
        with self._worker(topic, group=topic, end=End.latest()) as worker:
            worker.run(lambda batch: batch.send(out, b"value", b"key", {"name": "text"}))
        with self._worker(out, end=End.latest()) as worker:
            found = [(r.value(), r.key(), r.headers()) for r in self._read_to_end(worker)]
        assert found == [(b"value", b"key", [("name", b"text")])]

    @needs(Capability.EXPIRY)
    def test_expired_records_are_reported(self, topic: str) -> None:
        self._fill(topic, values := _made("a", 6))
        with self._worker(topic) as worker:
            offsets = [record.offset() for record in self._read(worker, 6)]
        self.expire(topic, 0, before=offsets[4])
        start = Start.offsets({(topic, 0): offsets[1]})
        with pytest.raises(DataLossError) as raised, self._worker(topic, start=start) as worker:
            self._read(worker, 1)
        assert raised.value.lost == range(offsets[1], offsets[4])
        with self._worker(topic, start=start, on_data_loss="continue") as worker:
            assert _values(self._read(worker, 2)) == values[4:]

    @needs(Capability.TIMESTAMPS)
    def test_a_read_can_start_and_end_at_a_time(self, topic: str) -> None:
        self._fill(topic, [b"before"])
        time.sleep(0.01)  # Timestamps count milliseconds.
        moment = datetime.now(UTC)
        time.sleep(0.01)
        self.append(topic, 0, [b"after"])
        assert self._values_to_end(topic, start=Start.timestamp(moment)) == [b"after"]
        assert self._values_to_end(topic, end=End.timestamp(moment)) == [b"before"]
