import threading
from concurrent.futures import wait
from unittest.mock import Mock

import pytest

from discovery.runtime.waiting import in_background
from discovery.worker import relay
from discovery.worker.relay import Relay
from tests.support import wait_until


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(relay, "_FIRST_OFFER", 300)


def test_nothing_runs_before_an_offer_or_after_it():
    turns = Relay(work := Mock())
    assert not turns.accept()
    turns.offer(0)
    assert not turns.accept()
    work.assert_not_called()


@pytest.mark.usefixtures("patient")
def test_the_reader_thread_rests_until_there_is_nothing_at_hand():
    turns = Relay(Mock(side_effect=[True, True, False]))
    resting = in_background(lambda: turns.offer(600))
    wait_until(turns.accept)
    assert turns.accept()
    assert not resting.done()
    assert not turns.accept()
    resting.result(30)


def test_an_offer_that_runs_out_waits_for_the_work_in_progress():
    began, may_end = threading.Event(), threading.Event()
    turns = Relay(lambda: began.set() or may_end.wait(30))

    def offer_until_accepted():
        while not began.is_set():
            turns.offer(0.01)

    resting = in_background(offer_until_accepted)
    in_background(lambda: wait_until(turns.accept))
    assert began.wait(30)
    assert not wait([resting], 0.2).done
    may_end.set()
    resting.result(30)
