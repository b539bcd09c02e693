import pytest
from hypothesis import given
from hypothesis import strategies as st

from discovery import Partition, PlainRecord
from discovery.channel import Channel, PartitionQueue, PauseReason, QueuedEvent
from discovery.channel.buffer import Size
from discovery.channel.writer import ChannelWriter, equal_share
from discovery.source import Fetched


class Rig:
    """Both sides of a channel, on one thread."""

    def __init__(self, capacity=100, byte_capacity=2**30, batch_size=1):
        self.channel = Channel(Size(capacity, byte_capacity), batch_size)
        self.writer = ChannelWriter(self.channel)

    def queue(self, topic="a"):
        queue = PartitionQueue(self.channel, Partition(topic, 0), 0)
        queue.is_gated = False
        return queue

    def put(self, queue, count, size=1, only=lambda offset: True):
        self.writer.follow_changes()
        offsets = range(queue.buffer.end, queue.buffer.end + count)
        records = [PlainRecord(queue.partition, offset, b"") for offset in filter(only, offsets)]
        fetched = Fetched(queue.partition, records, offsets.stop, size * len(records))
        return self.writer.put([(queue, fetched)])

    def take(self, **how):
        self.writer.follow_changes()
        return self.channel.take([], **how)

    def drain(self, **how):
        return list(iter(lambda: self.take(**how), None))


def names(batches):
    return [f"{batch.partition.topic}{batch.first_offset}" for batch in batches]


def spans(batches):
    return [(batch.first_offset, batch.next_offset) for batch in batches]


def test_the_trace_of_flumes_memory_channel():
    rig = Rig(capacity=5)
    queue = rig.queue()

    def counters():
        now = rig.channel.status()
        puts, takes = (now.put_attempts, now.put_successes), (now.take_attempts, now.take_successes)
        return now.size, 100 * now.size / now.capacity, *puts, *takes

    def take_two(settle):
        taken = [rig.take(), rig.take()]
        for batch in filter(None, taken):
            getattr(batch, settle)()
        return [batch and batch.first_offset for batch in taken]

    assert rig.put(queue, 3)
    assert counters() == (3, 60.0, 3, 3, 0, 0)
    assert not rig.put(queue, 3)
    assert counters() == (3, 60.0, 6, 3, 0, 0)
    assert take_two("rollback") == [0, 1]
    assert counters() == (3, 60.0, 6, 3, 2, 0)
    assert take_two("ack") == [0, 1]
    assert counters() == (1, 20.0, 6, 3, 4, 2)
    assert take_two("ack") == [2, None]
    assert counters() == (0, 0.0, 6, 3, 6, 3)


def test_a_take_keeps_its_room_until_it_is_finished():
    rig = Rig(capacity=1)
    rig.put(queue := rig.queue(), 1)
    batch = rig.take()
    assert not rig.put(queue, 1)
    assert rig.channel.is_full_of_unfinished_batches
    batch.ack()
    assert not rig.channel.is_full_of_unfinished_batches
    assert rig.put(queue, 1)


def test_bytes_bound_it_too_but_one_huge_record_passes():
    rig = Rig(byte_capacity=100)
    rig.put(queue := rig.queue(), 1, size=1000)
    assert not rig.put(queue, 1)
    assert len(rig.take()) == 1


def test_queues_are_served_in_turn():
    rig = Rig()
    rig.put(rig.queue("a"), 3)
    rig.put(rig.queue("b"), 2)
    assert names(rig.drain()) == ["a0", "b0", "a1", "b1", "a2"]


def test_an_exclusive_take_passes_over_a_busy_queue():
    rig = Rig()
    rig.put(rig.queue("a"), 2)
    rig.put(rig.queue("b"), 2)
    first = rig.drain(exclusive=True)
    first[1].ack()
    assert names(first + rig.drain(exclusive=True)) == ["a0", "b0", "b1"]


def test_reads_are_merged_and_cut_into_batches_by_count_and_by_size():
    rig = Rig(capacity=2000, byte_capacity=32_000, batch_size=400)
    queue = rig.queue()
    for count, size in [(1, 1), (2, 1), (600, 1), (300, 5)]:
        rig.put(queue, count, size)
    assert spans(rig.drain()) == [(0, 400), (400, 762), (762, 903)]


def test_a_batch_comes_again_as_it_was_though_more_has_arrived():
    rig = Rig(batch_size=10)
    rig.put(queue := rig.queue(), 3)
    rig.take().rollback()
    rig.put(queue, 3)
    assert spans(rig.drain()) == [(0, 3), (3, 6)]


def test_an_event_waits_for_earlier_records_and_holds_up_only_its_own_topic():
    rig, got = Rig(), []
    rig.put(queue := rig.queue("a"), 1)
    for event in [("gone", "a", [queue]), ("back", "a"), ("new", "b")]:
        rig.channel.events.post(QueuedEvent(*event))
    for _ in range(2):
        rig.channel.events.deliver(lambda message: not got.append(message), after_finished=False)
        got.extend(names(rig.drain()))
    assert got == ["new", "a0", "gone", "back"]


def test_outputs_keep_their_room_until_released_and_go_with_a_rollback():
    rig = Rig(capacity=1)
    channel, queue = rig.channel, rig.queue()
    rig.put(queue, 1)
    for value, settle in [("dropped", "rollback"), ("kept", "ack")]:
        batch = rig.take()
        batch.send("out", value)
        getattr(batch, settle)()
    assert [out.value for each in channel.pending_outputs() for out in each.outputs] == ["kept"]
    assert not rig.put(queue, 1)
    assert not channel.is_full_of_unfinished_batches
    channel.release_outputs(channel.pending_outputs())
    assert rig.put(queue, 1)


def test_a_pause_keeps_the_buffer_until_its_room_is_needed():
    rig = Rig(batch_size=50)
    rig.put(queue := rig.queue(), 70)
    rig.take().rollback()
    rig.channel.set_paused(["a"], True)
    rig.writer.follow_changes()
    rig.writer.drop_paused()
    assert (rig.take(), rig.channel.status().size) == (None, 70)
    rig.put(rig.queue("b"), 30)
    rig.writer.drop_paused()
    assert (rig.channel.status().size, queue.position, queue.buffer.end) == (30, 0, 0)


@pytest.mark.parametrize(
    ("kept", "again"),
    [({0, 1, 2, 3}, [(0, 2), (2, 4)]), ({1, 2}, [(1, 2), (2, 4)]), ({2, 3}, [(2, 4)]), (set(), [])],
)
def test_rolled_back_batches_come_again_as_they_were_after_a_second_fetch(kept, again):
    rig = Rig(capacity=4, batch_size=2)
    rig.put(queue := rig.queue(), 4)
    for batch in rig.drain():
        batch.rollback()
    rig.channel.set_paused(["a"], True)
    rig.writer.follow_changes()
    rig.writer.drop_paused()
    rig.channel.set_paused(["a"], False)
    assert rig.put(queue, 4, only=kept.__contains__)  # Compaction has removed the others.
    rig.channel.note_change(queue)
    batches = rig.drain() + rig.drain()
    assert spans(batches) == again
    for batch in batches:
        batch.ack()
    assert queue.position == 4


def test_a_rolled_back_batch_before_a_finished_one_is_kept_and_takes_no_room_while_paused():
    rig = Rig(capacity=4, batch_size=2)
    rig.put(rig.queue(), 4)
    first, second = rig.drain()
    first.rollback()
    second.ack()
    rig.channel.set_paused(["a"], True)
    assert rig.put(rig.queue("b"), 4)
    rig.writer.drop_paused()
    rig.channel.set_paused(["a"], False)
    assert names(rig.drain()) == ["b0", "a0", "b2"]


def test_backlogs_are_cut_to_equal_budgets_and_fetched_again_once_worked_down():
    rig = Rig(batch_size=5)
    queues = [rig.queue(topic) for topic in "abc"]
    for queue, count in zip(queues, (55, 40, 5), strict=True):
        rig.put(queue, count)
    rig.writer.enforce_budgets()
    assert [queue.buffer.end for queue in queues] == [35, 35, 5]
    assert [queue.paused_for for queue in queues] == [{PauseReason.BACKPRESSURE}] * 2 + [set()]
    for batch in rig.drain():
        batch.ack()
    rig.writer.follow_changes()
    assert all(queue.wants_records for queue in queues)


@given(st.lists(st.floats(0, 1), max_size=20), st.floats(0, 1))
def test_an_equal_share_fills_the_room_and_no_more(demands, room):
    share = equal_share(demands, room)
    given_out = sum(min(demand, share) for demand in demands)
    assert given_out == pytest.approx(min(room, sum(demands)), abs=1e-9)


STEPS = ["put", "put", "take", "take", "ack", "rollback", "budgets", "drop", "pause", "resume"]


@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 11)), min_size=30, max_size=150),
    st.sets(st.integers(0, 60)),
)
def test_the_position_is_always_the_first_unfinished_offset(steps, compacted):
    rig = Rig(capacity=24, batch_size=3)
    queues = [rig.queue("a"), rig.queue("b")]
    taken, finished, rolled_back = [], {queue: [] for queue in queues}, 0
    for step, number in steps:
        queue = queues[number % 2]
        if step == "put":
            rig.put(queue, number, only=lambda offset: offset not in compacted)
        elif step == "take":
            taken += filter(None, [rig.take()])
        elif step in ("ack", "rollback") and taken:
            batch = taken.pop(number % len(taken))
            getattr(batch, step)()
            if step == "ack":
                finished[batch.queue] += [record.offset() for record in batch]
            else:
                rolled_back += len(batch)
        elif step == "budgets":
            rig.writer.enforce_budgets()
        elif step == "drop":
            rig.writer.drop_paused() if number % 2 else rig.writer.drop_rolled_back()
        elif step in ("pause", "resume"):
            rig.channel.set_paused([queue.partition], step == "pause")

        status = rig.channel.status()
        assert status.size + status.in_flight == status.held_bytes
        assert sum(size.records for size in rig.channel.occupied.values()) <= 24 + rolled_back
        assert status.in_flight == sum(map(len, taken))
        for queue, offsets in finished.items():
            assert len(offsets) == len(set(offsets))
            first_unfinished = min(set(range(len(offsets) + 62)) - set(offsets) - compacted)
            assert set(range(queue.position, first_unfinished)) <= compacted
            assert queue.position <= first_unfinished
