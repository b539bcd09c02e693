import itertools
import threading
from collections import defaultdict

import pytest
import tenacity

from discovery import ClosedError, CommitError, ConfigError, TopicRecreated, WakeupError
from discovery.runtime.waiting import in_background
from tests.support import wait_until
from tests.worker.handling import HANG, THRICE, filled, numbers, worker_on

any_threads = pytest.mark.parametrize("threads", [1, 4])


def fails_on(*bad):
    def handler(batch):
        for number in numbers(batch):
            batch.send("out", str(number))
            if number in bad:
                raise ValueError(f"bad {number}")

    return handler


@pytest.mark.parametrize("topics", [{"a": 8}, dict.fromkeys("abcdefgh", 1)], ids=["one", "eight"])
def test_eight_threads_run_eight_partitions_at_once(topics):
    cluster, barrier = filled(5, **topics), threading.Barrier(8, timeout=HANG)
    with worker_on(cluster, batch_size=1) as worker:
        worker.run(lambda _: barrier.wait(), threads=8)
    assert list(cluster.committed("g").values()) == [5] * 8


@any_threads
@pytest.mark.parametrize("acks", [False, True])
def test_partitions_keep_their_order_within_the_thread_limit(threads, acks):
    cluster, seen, busy, widths = filled(300, a=3, b=3), defaultdict(list), set(), []

    def handler(batch):
        assert batch.partition not in busy
        busy.add(batch.partition)
        widths.append(len(busy))
        if acks:
            batch.ack()
        threading.Event().wait(0.001)  # Lets a wrongly started neighbour in.
        seen[batch.partition] += numbers(batch)
        busy.remove(batch.partition)

    with worker_on(cluster, batch_size=7) as worker:
        worker.run(handler, threads)
    assert list(seen.values()) == [list(range(300))] * 6
    assert max(widths) <= threads


@pytest.mark.parametrize("partitions", [1, 6], ids=["narrow", "wider than the pool"])
def test_a_stuck_tenant_blocks_no_other_and_holds_bounded_memory(partitions):
    cluster, seen, release = filled(3000, stuck=partitions), defaultdict(list), threading.Event()
    cluster.create_topic("in-well")

    def handler(batch):
        if batch.partition.topic == "in-stuck":
            assert release.wait(HANG)
        seen[batch.partition.topic, batch.partition.id] += numbers(batch)

    with worker_on(cluster, bounded=False, channel_records=400, batch_size=20) as worker:
        running = in_background(lambda: worker.run(handler, threads=3))
        wait_until(lambda: worker.status().channel.size > 200)
        cluster.produce("in-well", map(str, range(3000)))
        wait_until(lambda: cluster.committed("g")["in-well", 0] == 3000, HANG / 2)
        channel = worker.status().channel
        assert channel.size + channel.in_flight <= 400
        assert cluster.committed("g")["in-stuck", 0] == 0
        release.set()
        wait_until(lambda: set(cluster.committed("g").values()) == {3000})
        worker.stop()
        running.result(HANG)
    assert list(seen.values()) == [list(range(3000))] * (partitions + 1)


@any_threads
def test_an_exception_stops_the_run_with_its_batch_uncommitted(threads):
    cluster = filled(6)
    with pytest.raises(ValueError, match="bad 3") as raised:  # noqa: SIM117
        with worker_on(cluster, batch_size=2) as worker:
            worker.run(fails_on(3), threads)
    assert "in-a[0] at 2" in raised.value.__notes__[0]
    assert cluster.committed("g") == {("in-a", 0): 2}
    assert numbers(cluster.records("out")) == [0, 1]


@any_threads
def test_a_second_run_begins_with_the_batch_that_failed(threads):
    cluster = filled(6)
    with worker_on(cluster, batch_size=2) as worker:
        with pytest.raises(ValueError, match="bad 3"):
            worker.run(fails_on(3), threads)
        worker.run(fails_on(), threads)
    assert numbers(cluster.records("out")) == list(range(6))


def test_when_two_handlers_fail_neither_error_is_lost(caplog):
    barrier = threading.Barrier(2, timeout=HANG)

    def handler(batch):
        barrier.wait()
        raise KeyError(batch.partition.id)

    with worker_on(filled(a=2)) as worker, pytest.raises(KeyError) as raised:
        worker.run(handler, threads=2)
    logged = [record.exc_info[1] for record in caplog.records if record.exc_info]
    assert sorted(error.args[0] for error in logged) == [0, 1]
    assert raised.value in logged


@any_threads
def test_a_retry_starts_from_the_whole_batch_and_no_outputs(threads):
    cluster, attempts = filled(), itertools.count(1)

    def handler(batch):
        for record in batch:
            batch.send("out", record.value())
        if next(attempts) < 3:
            raise OSError

    with worker_on(cluster) as worker:
        worker.run(handler, threads, retry=THRICE)
    assert numbers(cluster.records("out")) == [0, 1, 2]


@pytest.mark.parametrize(
    ("policy", "calls"),
    [
        (THRICE, 3),
        (THRICE.copy(retry_error_callback=lambda _: None), 3),
        (THRICE.copy(retry=tenacity.retry_if_exception_type(OSError)), 1),
    ],
    ids=["exhausted", "swallowing", "another kind"],
)
def test_a_policy_that_gives_up_raises_the_handlers_own_error(policy, calls):
    cluster, seen = filled(), []
    with worker_on(cluster) as worker, pytest.raises(ZeroDivisionError):
        worker.run(lambda batch: seen.append(batch) or 1 / 0, retry=policy)
    assert len(seen) == calls
    assert cluster.committed("g") == {("in-a", 0): 0}


@any_threads
def test_stop_ends_the_wait_for_a_retry_and_writes_no_dead_letter(threads):
    cluster, waiting = filled(), threading.Event()
    policy = tenacity.Retrying(wait=tenacity.wait_fixed(3600), before_sleep=lambda _: waiting.set())
    with worker_on(cluster) as worker:
        running = in_background(
            lambda: worker.run(fails_on(1), threads, retry=policy, dead_letter_topic="dead")
        )
        assert waiting.wait(HANG)
        worker.stop()
        running.result(HANG)
    assert cluster.committed("g") == {("in-a", 0): 0}
    assert cluster.records("dead") == cluster.records("out") == []


@any_threads
@pytest.mark.parametrize("batch_size", [1, 4])
def test_only_the_failing_records_become_dead_letters(threads, batch_size, caplog):
    cluster = filled(10)
    with worker_on(cluster, batch_size=batch_size) as worker:
        worker.run(fails_on(0, 5, 6, 9), threads, retry=THRICE, dead_letter_topic="dead")
    assert numbers(cluster.records("dead")) == [0, 5, 6, 9]
    assert numbers(cluster.records("out")) == [1, 2, 3, 4, 7, 8]
    assert cluster.committed("g") == {("in-a", 0): 10}
    assert "offset 5 (ValueError)" in caplog.text


def test_a_dead_letter_keeps_the_record_and_names_its_origin():
    cluster = filled(0)
    cluster.produce("in-a", [None], key="k", headers={"trace": "t"}, timestamp_ms=7)

    def handler(_):
        raise ValueError("\ud800" + "x" * 10**6)

    with worker_on(cluster) as worker:
        worker.run(handler, dead_letter_topic="dead")
    (letter,) = cluster.records("dead")
    assert (letter.key(), letter.value()) == (b"k", None)
    assert dict(letter.headers()) == {
        "trace": b"t",
        "dead-letter.topic": b"in-a",
        "dead-letter.partition": b"0",
        "dead-letter.offset": b"0",
        "dead-letter.timestamp": b"7",
        "dead-letter.error": b"ValueError",
        "dead-letter.message": b"?" + b"x" * 999,
    }


@pytest.mark.parametrize("error", [CommitError("late"), WakeupError(), SystemExit(1)])
@pytest.mark.parametrize("records", [1, 3])
def test_errors_that_are_no_fault_of_a_record_make_no_dead_letter(error, records):
    cluster = filled(records)

    def handler(_):
        raise error

    with worker_on(cluster) as worker, pytest.raises(type(error)):
        worker.run(handler, dead_letter_topic="dead")
    assert cluster.records("dead") == []
    assert cluster.committed("g") == {("in-a", 0): 0}


def test_the_offset_stays_put_while_a_dead_letter_cannot_be_written():
    cluster = filled()
    with pytest.raises(CommitError, match="'absent'"), worker_on(cluster) as worker:
        worker.run(fails_on(1), dead_letter_topic="absent")
    assert cluster.committed("g") == {("in-a", 0): 0}


def test_outputs_wait_out_an_outage_in_bounded_memory():
    cluster = filled(2000)

    def handler(batch):
        cluster.down |= batch.first_offset == 0
        fails_on()(batch)

    with worker_on(cluster, channel_records=200, batch_size=10) as worker:
        running = in_background(lambda: worker.run(handler, threads=2))
        wait_until(lambda: worker.status().counters.commit_failures > 1)
        assert worker.status().channel.take_successes <= 200
        cluster.down = False
        running.result(HANG)
    assert numbers(cluster.records("out")) == list(range(2000))


@any_threads
def test_an_ack_does_not_save_a_handler_that_then_fails(threads):
    cluster = filled()
    with worker_on(cluster) as worker, pytest.raises(ValueError, match="bad 1"):
        worker.run(lambda batch: batch.ack() or fails_on(1)(batch), threads)
    assert cluster.committed("g") == {("in-a", 0): 0}


@any_threads
def test_a_handler_that_acks_may_still_send_and_cannot_roll_back(threads):
    cluster = filled()
    with worker_on(cluster) as worker:
        worker.run(lambda batch: batch.ack() or fails_on()(batch) or batch.rollback(), threads)
    assert numbers(cluster.records("out")) == [0, 1, 2]


@any_threads
def test_a_handler_that_rolls_back_gets_the_batch_again(threads):
    cluster, firsts = filled(4), []

    def handler(batch):
        firsts.append(batch.first_offset)
        if len(firsts) < 3:
            batch.rollback()
        fails_on()(batch)

    with worker_on(cluster, batch_size=2) as worker:
        worker.run(handler, threads, dead_letter_topic="dead")
    assert firsts == [0, 0, 0, 2]
    assert numbers(cluster.records("out")) == [0, 1, 2, 3]


def test_sending_too_late_is_refused():
    kept = []
    with worker_on(filled()) as worker:
        batch = worker.poll(HANG)
        batch.rollback()
        worker.run(kept.append)
        for late in (batch, *kept):
            with pytest.raises(ClosedError, match="send before"):
                late.send("out", "lost")


@pytest.mark.parametrize(
    "arguments", [("out", 1), ("out", "", 1), (b"value", "x"), ("out", "", None, {"n": 1})]
)
def test_a_wrong_send_fails_in_the_handler(arguments):
    with worker_on(filled()) as worker, pytest.raises(ConfigError) as raised:
        worker.run(lambda batch: batch.send(*arguments))
    assert "handler" in raised.value.__notes__[0]


def test_a_loop_sends_only_for_the_batches_it_finishes():
    cluster = filled(4)
    with worker_on(cluster, batch_size=2) as worker:
        for batch in worker:
            fails_on()(batch)
            if batch.first_offset == 2:
                break
    assert numbers(cluster.records("out")) == [0, 1]
    assert cluster.committed("g") == {("in-a", 0): 2}


def test_sending_without_a_group_is_an_error():
    with pytest.raises(ConfigError, match="group"), worker_on(filled(), group=None) as worker:
        worker.run(fails_on())


async def coroutine_handler(batch):
    pass


def generator_handler(batch):
    yield


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"handler": coroutine_handler, "dead_letter_topic": "dead"}, "run_async"),
        ({"handler": generator_handler, "retry": tenacity.Retrying()}, "never ran"),
        ({"handler": None}, "function of one batch"),
        ({"threads": 0}, "above 0"),
        ({"threads": 1.5}, "integer"),
        ({"retry": 3}, "tenacity.Retrying"),
        ({"dead_letter_topic": ""}, "topic name"),
        ({"dead_letter_topic": "in-dead"}, "in the subscription"),
    ],
)
def test_a_wrong_call_is_refused_and_commits_nothing(arguments, message):
    cluster = filled()
    with worker_on(cluster) as worker, pytest.raises(ConfigError, match=message):
        worker.run(**{"handler": len} | arguments)
    assert cluster.committed("g") == {("in-a", 0): 0}


def test_dead_letters_need_a_group():
    with worker_on(filled(), group=None) as worker, pytest.raises(ConfigError, match="group"):
        worker.run(len, dead_letter_topic="dead")


def test_stop_gives_up_on_a_stuck_handler_after_the_grace(caplog):
    cluster, release, barrier = filled(a=2), threading.Event(), threading.Barrier(2, timeout=HANG)

    def handler(batch):
        barrier.wait()
        worker.stop()
        if batch.partition.id:
            release.wait(HANG)

    with worker_on(cluster, stop_grace=1) as worker:
        worker.run(handler, threads=2)
    release.set()
    assert cluster.committed("g") == {("in-a", 0): 3, ("in-a", 1): 0}
    assert "did not end in time" in caplog.text


def test_an_event_waits_for_the_handlers_of_the_records_before_it():
    cluster, story = filled(1), []

    def handler(batch):
        if not story:
            cluster.recreate_topic("in-a")
            cluster.produce("in-a", ["7"])
            rounds = worker.status().counters.rounds
            wait_until(lambda: worker.status().counters.rounds > rounds + 3)
        else:
            worker.stop()
        story.extend(numbers(batch))

    def on_event(event):
        if isinstance(event, TopicRecreated):
            story.append("recreated")

    with worker_on(cluster, bounded=False, on_event=on_event) as worker:
        worker.run(handler, threads=4)
    assert story == [0, "recreated", 7]
