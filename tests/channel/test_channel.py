from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from discovery import ChannelFullError, Partition, PlainRecord
from discovery.channel import Channel, Notice, PartitionQueue


def channel_of(capacity=100, byte_capacity=2**30, transaction_capacity=100, batch_size=1):
    return Channel(capacity, byte_capacity, transaction_capacity, batch_size)


def lane_of(topic="a"):
    return PartitionQueue(Partition(topic, 0), 0)


def delivery(lane, count, size=1):
    offsets = range(lane.next_offset, lane.next_offset + count)
    records = [PlainRecord(lane.partition, offset, b"") for offset in offsets]
    return lane, records, offsets.stop, size * count


def put(channel, lane, count, size=1):
    with channel.putting(keep_alive=0) as staged:
        staged.append(delivery(lane, count, size))


def drain(channel, **how):
    return list(iter(lambda: channel.take(**how), None))


def names(batches):
    return [f"{batch.partition.topic}{batch.first_offset}" for batch in batches]


def test_the_trace_of_flumes_memory_channel():
    channel, lane = channel_of(capacity=5, transaction_capacity=3), lane_of()

    def counters():
        now = channel.status()
        puts, takes = (now.put_attempts, now.put_successes), (now.take_attempts, now.take_successes)
        return now.size, 100 * now.size / now.capacity, *puts, *takes

    def take_two(settle):
        taken = [channel.take(), channel.take()]
        for batch in filter(None, taken):
            getattr(batch, settle)()
        return [batch and batch.first_offset for batch in taken]

    put(channel, lane, 3)
    assert counters() == (3, 60.0, 3, 3, 0, 0)
    with pytest.raises(ChannelFullError):
        put(channel, lane, 3)
    assert counters() == (3, 60.0, 6, 3, 0, 0)
    with suppress(InterruptedError), channel.putting(keep_alive=0) as staged:
        staged.append(delivery(lane, 2))
        raise InterruptedError
    assert counters() == (3, 60.0, 8, 3, 0, 0)
    assert take_two("rollback") == [0, 1]
    assert counters() == (3, 60.0, 8, 3, 2, 0)
    assert take_two("ack") == [0, 1]
    assert counters() == (1, 20.0, 8, 3, 4, 2)
    assert take_two("ack") == [2, None]
    assert counters() == (0, 0.0, 8, 3, 6, 3)
    with pytest.raises(ValueError, match="at most 3"):
        put(channel, lane, 4)
    assert counters() == (0, 0.0, 12, 3, 6, 3)


def test_a_take_keeps_its_room_until_it_is_finished():
    channel, lane = channel_of(capacity=1), lane_of()
    put(channel, lane, 1)
    batch = channel.take()
    with pytest.raises(ChannelFullError):
        put(channel, lane, 1)
    assert channel.jammed
    batch.ack()
    assert not channel.jammed
    put(channel, lane, 1)


def test_bytes_bound_it_too_but_one_huge_record_passes():
    channel, lane = channel_of(byte_capacity=100), lane_of()
    put(channel, lane, 1, size=1000)
    with pytest.raises(ChannelFullError):
        put(channel, lane, 1)


def test_lanes_are_served_in_turn():
    channel = channel_of()
    put(channel, lane_of("a"), 3)
    put(channel, lane_of("b"), 2)
    assert names(drain(channel)) == ["a0", "b0", "a1", "b1", "a2"]


def test_an_exclusive_take_passes_over_a_busy_lane():
    channel = channel_of()
    put(channel, lane_of("a"), 2)
    put(channel, lane_of("b"), 2)
    first = drain(channel, exclusive=True)
    first[1].ack()
    assert names(first + drain(channel, exclusive=True)) == ["a0", "b0", "b1"]


def test_batches_are_merged_and_cut_by_count_and_by_size():
    channel, lane = channel_of(byte_capacity=3200, batch_size=4), lane_of()
    for count, size in [(1, 1), (2, 1), (6, 1), (3, 50)]:
        put(channel, lane, count, size)
    spans = [(batch.first_offset, batch.next_offset) for batch in drain(channel)]
    assert spans == [(0, 3), (3, 7), (7, 9), (9, 11), (11, 12)]


def test_a_notice_waits_for_earlier_records_and_holds_up_only_its_own_topic():
    channel, lane = channel_of(), lane_of("a")
    put(channel, lane, 1)
    for notice in [Notice("gone", "a", after=[lane]), Notice("back", "a"), Notice("new", "b")]:
        channel.post(notice)
    taken = [item.message if isinstance(item, Notice) else "a0" for item in drain(channel)]
    assert taken == ["new", "a0", "gone", "back"]


def test_outputs_keep_their_room_until_released_and_go_with_a_rollback():
    channel, lane = channel_of(capacity=1), lane_of()
    put(channel, lane, 1)
    for value, settle in [("dropped", "rollback"), ("kept", "ack")]:
        batch = channel.take()
        batch.send("out", value)
        getattr(batch, settle)()
    assert [out.value for parcel in channel.outbox() for out in parcel.outputs] == ["kept"]
    with pytest.raises(ChannelFullError):
        put(channel, lane, 1)
    assert not channel.jammed
    channel.release(channel.outbox())
    put(channel, lane, 1)


STEPS = ["put", "put", "take", "take", "ack", "rollback", "shed", "rewind", "pause", "resume"]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 11)), min_size=30, max_size=150))
def test_the_position_is_always_the_first_unfinished_offset(steps):
    channel, lanes = channel_of(capacity=24, batch_size=3), [lane_of("a"), lane_of("b")]
    taken, finished = [], {lane: [] for lane in lanes}
    for step, number in steps:
        lane = lanes[number % 2]
        if step == "put":
            with suppress(ChannelFullError):
                put(channel, lane, number)
        elif step == "take":
            taken += filter(None, [channel.take()])
        elif step in ("ack", "rollback") and taken:
            batch = taken.pop(number % len(taken))
            getattr(batch, step)()
            if step == "ack":
                finished[batch.lane] += [record.offset() for record in batch]
        elif step == "shed":
            channel.shed()
        elif step == "rewind":
            channel.rewind(lane)
        elif step in ("pause", "resume"):
            channel.set_paused(lane, step == "pause")

        status = channel.status()
        assert status.size + status.in_flight == status.held_bytes <= 24
        assert status.in_flight == sum(map(len, taken))
        for lane, offsets in finished.items():
            assert len(offsets) == len(set(offsets))
            assert lane.position == min(set(range(len(offsets) + 1)) - set(offsets))
