import asyncio
import functools
from collections import defaultdict
from contextlib import suppress

import pytest
import tenacity

from discovery import WakeupError
from tests.worker.handling import HANG, THRICE, filled, numbers, worker_on


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), HANG))

    return run


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@on_a_loop
async def test_async_for_reads_everything_and_commits():
    cluster = filled(50)
    async with worker_on(cluster, batch_size=7) as worker:
        assert [n async for batch in worker for n in numbers(batch)] == list(range(50))
        await worker.commit_async()
        assert cluster.committed("g") == {("in-a", 0): 50}


@on_a_loop
async def test_the_loop_runs_while_the_worker_opens_waits_commits_and_closes():
    cluster = filled(0)

    def end_outage_from_the_loop():
        cluster.down = True
        asyncio.get_running_loop().call_later(0.05, setattr, cluster, "down", False)

    end_outage_from_the_loop()
    async with worker_on(cluster, bounded=False) as worker:
        asyncio.get_running_loop().call_later(0.05, cluster.produce, "in-a", ["0"])
        async for batch in worker:
            end_outage_from_the_loop()
            batch.ack()
            await worker.commit_async()
            worker.stop()
        end_outage_from_the_loop()
    assert cluster.committed("g") == {("in-a", 0): 1}
    assert not cluster.down


@on_a_loop
async def test_a_backlog_leaves_other_tasks_their_turn():
    story = []
    async with worker_on(filled(20), batch_size=1) as worker:
        async for _ in worker:
            story.append("batch")
            asyncio.get_running_loop().call_soon(story.append, "other")
    assert story == ["batch", "other"] * 20


@on_a_loop
async def test_cancelling_a_loop_at_any_step_loses_nothing():
    cluster, seen = filled(200), []

    async def consume():
        async for batch in worker:
            await asyncio.sleep(0)
            seen.extend(numbers(batch))

    async with worker_on(cluster, batch_size=3) as worker:
        steps = 0
        while not worker.stopped:
            task = asyncio.create_task(consume())
            for _ in range((steps := steps + 1) % 7):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
    assert seen == list(range(200))
    assert cluster.committed("g") == {("in-a", 0): 200}


@on_a_loop
async def test_cancelling_a_run_at_any_step_loses_nothing():
    cluster, seen = filled(60, a=3), defaultdict(list)

    async def handler(batch):
        await asyncio.sleep(0)
        seen[batch.partition] += numbers(batch)

    async with worker_on(cluster, batch_size=3) as worker:
        steps = 0
        while not worker.stopped:
            task = asyncio.create_task(worker.run_async(handler, 2))
            for _ in range((steps := steps + 1) % 11):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
    assert list(seen.values()) == [list(range(60))] * 3


@on_a_loop
async def test_cancelling_an_open_closes_the_worker():
    cluster = filled()
    worker = worker_on(cluster)
    with cluster.outage():
        opening = asyncio.create_task(worker.__aenter__())
        await until(lambda: worker.status().state == "opening")
        await cancel(opening)
    assert worker.status().state == "closed"


@on_a_loop
async def test_cancelling_the_whole_block_commits_what_was_finished():
    cluster, reached = filled(), asyncio.Event()

    async def service():
        async with worker_on(cluster, batch_size=1) as worker:
            async for batch in worker:
                if batch.first_offset == 2:
                    reached.set()
                    await asyncio.Future()

    task = asyncio.create_task(service())
    await reached.wait()
    await cancel(task)
    assert cluster.committed("g") == {("in-a", 0): 2}


@on_a_loop
async def test_wakeup_ends_a_waiting_loop():
    async with worker_on(filled(0), bounded=False) as worker:
        asyncio.get_running_loop().call_later(0.05, worker.wakeup)
        with pytest.raises(WakeupError):
            await anext(aiter(worker))


@on_a_loop
async def test_handlers_run_side_by_side_up_to_the_limit_and_in_order():
    seen, busy, widths, full = defaultdict(list), set(), [], asyncio.Event()

    async def handler(batch):
        assert batch.partition not in busy
        busy.add(batch.partition)
        widths.append(len(busy))
        if len(busy) == 4:
            full.set()
        await full.wait()
        await asyncio.sleep(0.001)
        seen[batch.partition] += numbers(batch)
        busy.remove(batch.partition)

    async with worker_on(filled(20, a=8), batch_size=2) as worker:
        await worker.run_async(handler, concurrency=4)
    assert max(widths) == 4
    assert list(seen.values()) == [list(range(20))] * 8


@on_a_loop
async def test_retries_and_dead_letters():
    cluster, failed_once = filled(5), set()

    async def handler(batch):
        await asyncio.sleep(0)
        if 3 in numbers(batch) or batch.first_offset not in failed_once:
            failed_once.add(batch.first_offset)
            raise ValueError
        batch.send("out", batch[0].value())

    async with worker_on(cluster) as worker:
        await worker.run_async(handler, 2, retry=THRICE, dead_letter_topic="dead")
    assert numbers(cluster.records("out")) == [0, 1, 2, 4]
    assert numbers(cluster.records("dead")) == [3]


@on_a_loop
async def test_a_failure_lets_the_other_handlers_finish():
    cluster, barrier = filled(a=2), asyncio.Barrier(2)

    async def handler(batch):
        await barrier.wait()
        if batch.partition.id == 0:
            raise ValueError
        await asyncio.sleep(0.05)

    with pytest.raises(ValueError):
        async with worker_on(cluster) as worker:
            await worker.run_async(handler, 2)
    assert cluster.committed("g") == {("in-a", 0): 0, ("in-a", 1): 3}


@pytest.mark.parametrize("reaction", ["passes it on", "swallows it", "raises another"])
@pytest.mark.parametrize("cause", ["cancel", "stop"])
@on_a_loop
async def test_a_cancelled_handler_finishes_nothing(reaction, cause):
    cluster, calls = filled(), []

    async def handler(batch):
        calls.append(batch)
        with suppress(*[asyncio.CancelledError] * (reaction != "passes it on")):
            await asyncio.Future()
        if reaction == "raises another":
            raise ConnectionError

    async with worker_on(cluster, stop_grace=0.2) as worker:
        task = asyncio.create_task(worker.run_async(handler, dead_letter_topic="dead"))
        await until(lambda: calls)
        if cause == "cancel":
            await cancel(task)
        else:
            worker.stop()
            await task
    assert len(calls) == 1
    assert cluster.records("dead") == []
    assert cluster.committed("g") == {("in-a", 0): 0}


@on_a_loop
async def test_a_wait_for_a_retry_holds_up_neither_the_loop_nor_a_stop():
    cluster = filled(a=2)
    policy = tenacity.Retrying(wait=tenacity.wait_fixed(3600))

    async def handler(batch):
        return 1 / batch.partition.id

    async with worker_on(cluster, stop_grace=3600) as worker:
        task = asyncio.create_task(worker.run_async(handler, 2, retry=policy))
        await until(lambda: cluster.committed("g")["in-a", 1] == 3)
        worker.stop()
        await task
    assert cluster.committed("g")["in-a", 0] == 0
