import asyncio
import signal
import threading
from signal import SIGINT, SIGTERM

import pytest

from discovery.runtime.waiting import in_background
from tests.support import wait_until
from tests.worker.handling import filled, worker_on


@pytest.fixture(autouse=True)
def _stock_handlers():
    before = signal.signal(SIGINT, signal.default_int_handler), signal.getsignal(SIGTERM)
    yield
    signal.signal(SIGINT, before[0])
    signal.signal(SIGTERM, before[1])


def run(worker, handler, how):
    if how == "async":
        asyncio.run(worker.run_async(handler))
    else:
        worker.run(handler, how)


every_way = pytest.mark.parametrize("how", [1, 4, "async"])


@every_way
@pytest.mark.parametrize("number", [SIGTERM, SIGINT])
def test_a_signal_lets_the_batch_in_hand_finish(how, number):
    cluster, before = filled(), signal.getsignal(number)

    def handler(_):
        signal.pthread_kill(threading.main_thread().ident, number)
        wait_until(lambda: worker.stopped)

    with worker_on(cluster, batch_size=1) as worker:
        run(worker, handler, how)
    assert cluster.committed("g") == {("in-a", 0): 1}
    assert signal.getsignal(number) is before


@every_way
@pytest.mark.timeout(30)
def test_a_signal_that_lands_on_another_thread_stops_an_idle_run(how):
    cluster = filled()

    def signal_when_idle():
        wait_until(lambda: cluster.committed("g") == {("in-a", 0): 3})
        signal.pthread_kill(threading.get_ident(), SIGTERM)

    with worker_on(cluster, bounded=False) as worker:
        in_background(signal_when_idle)
        run(worker, len, how)
        assert worker.stopped


def test_a_second_ctrl_c_interrupts_the_handler():
    cluster = filled()

    def handler(_):
        signal.raise_signal(SIGINT)
        signal.raise_signal(SIGINT)

    with pytest.raises(KeyboardInterrupt), worker_on(cluster) as worker:
        worker.run(handler, dead_letter_topic="dead")
    assert cluster.committed("g") == {("in-a", 0): 0}


@every_way
def test_the_applications_own_handler_still_hears_the_signal(how):
    heard = []
    signal.signal(SIGTERM, lambda number, _: heard.append(number))
    with worker_on(filled(), bounded=False) as worker:
        run(worker, lambda _: signal.raise_signal(SIGTERM), how)
    assert heard == [SIGTERM]


def test_an_ignored_signal_stays_ignored():
    cluster = filled()
    signal.signal(SIGINT, signal.SIG_IGN)
    with worker_on(cluster, batch_size=1) as worker:
        worker.run(lambda _: signal.raise_signal(SIGINT))
    assert cluster.committed("g") == {("in-a", 0): 3}


@pytest.mark.timeout(30)
def test_one_signal_stops_every_worker_on_the_loop():
    async def main():
        await asyncio.gather(
            first.run_async(len), second.run_async(lambda _: signal.raise_signal(SIGTERM))
        )

    before = signal.getsignal(SIGTERM)
    with worker_on(filled(), bounded=False) as first, worker_on(filled(), bounded=False) as second:
        asyncio.run(main())
    assert signal.getsignal(SIGTERM) is before


@pytest.mark.timeout(30)
def test_a_handler_on_the_event_loop_still_hears_the_signal():
    async def main():
        heard = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(SIGTERM, heard.set)
        await worker.run_async(lambda _: signal.raise_signal(SIGTERM))
        await heard.wait()
        heard.clear()
        signal.raise_signal(SIGTERM)
        await heard.wait()

    with worker_on(filled(), bounded=False) as worker:
        asyncio.run(main())
        assert worker.stopped


def test_a_handler_that_passes_the_signal_on_to_ours_is_called_once_in_a_later_run():
    heard, earlier = [], []

    def own(number, frame):
        heard.append(number)
        earlier[0](number, frame)

    with worker_on(filled(1)) as worker:
        worker.run(lambda _: earlier.append(signal.signal(SIGTERM, own)))
    with worker_on(filled(), bounded=False) as worker:
        worker.run(lambda _: signal.raise_signal(SIGTERM))
    assert heard == [SIGTERM]


def test_ours_does_not_swallow_ctrl_c_if_it_is_put_back_after_the_run():
    kept = []
    with worker_on(filled(1)) as worker:
        worker.run(lambda _: kept.append(signal.getsignal(SIGINT)))
    signal.signal(SIGINT, kept[0])
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(SIGINT)
