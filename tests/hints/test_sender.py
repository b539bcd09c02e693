import threading
import time
from contextlib import ExitStack, closing

import pytest

from discovery.hints import sender as sending
from discovery.hints.peer import parse_peers
from discovery.hints.sender import Sender
from tests.hints.listeners import Recorder, dead_peer, frozen_peer, has_ipv6
from tests.support import wait_until


@pytest.fixture
def sender_to():
    with ExitStack() as stack:

        def make(*peers, collect_time=0.0, collect_count=100):
            sender = stack.enter_context(closing(Sender(collect_time, collect_count)))
            sender.set_peers(parse_peers(peers))
            return sender

        yield make


def test_each_peer_gets_its_own_version_and_all_is_counted(sender_to):
    with Recorder() as new, Recorder("::1" if has_ipv6() else "127.0.0.1") as old:
        sender = sender_to(new.address, f"{old.address}:old:1")
        sender.send(["a", "bc"])
        wait_until(lambda: sender.traffic().messages == len(new.names + old.names) == 4)
    assert new.payloads == [bytes.fromhex("00000002 00000001 61 00000002 6263")]
    assert old.payloads == [b"a", b"bc"]
    traffic = sender.traffic()
    assert (traffic.bytes, traffic.failures, traffic.drops) == (15 + 3, 0, 0)
    assert traffic.seconds > 0


def test_the_first_hint_goes_at_once_and_the_next_gather_until_a_batch_is_full(sender_to):
    with Recorder() as peer:
        sender = sender_to(peer.address, collect_time=3600, collect_count=3)
        sender.send(["first"])
        wait_until(lambda: peer.batches)
        for name in "abcdefg":
            sender.send([name])
        wait_until(lambda: len(peer.batches) == 3)
        time.sleep(0.1)
        assert peer.batches == [["first"], ["a", "b", "c"], ["d", "e", "f"]]


def test_a_partial_batch_goes_after_the_collect_time(sender_to):
    with Recorder() as peer:
        sender, began = sender_to(peer.address, collect_time=0.3), time.monotonic()
        sender.send(["first"])
        wait_until(lambda: peer.batches)
        sender.send(["a", "b"])
        wait_until(lambda: peer.batches == [["first"], ["a", "b"]])
        assert time.monotonic() - began >= 0.3


def test_dead_and_frozen_peers_delay_no_other_and_their_backlog_is_bounded(sender_to, monkeypatch):
    monkeypatch.setattr(sending, "SEND_TIMEOUT", 3600)
    with frozen_peer() as frozen, dead_peer() as dead, Recorder() as live:
        sender = sender_to(frozen, dead, live.address)
        for count in range(100, 3001, 100):
            sender.send([f"t{n}" for n in range(100)])
            wait_until(lambda: len(live.names) == count)  # noqa: B023
        # The frozen peer has one batch in flight and 1,000 hints waiting.
        wait_until(lambda: sender.traffic().drops == 3000 + 1900)
        assert sender.traffic().failures == 30
        sender.close()


def test_a_frozen_peer_times_out(sender_to, monkeypatch):
    monkeypatch.setattr(sending, "SEND_TIMEOUT", 0.1)
    with frozen_peer() as frozen:
        sender = sender_to(frozen)
        sender.send(["a", "b"])
        wait_until(lambda: sender.traffic().failures)
    assert (sender.traffic().messages, sender.traffic().drops) == (0, 2)


def test_a_dead_peer_is_logged_once_and_told_again_when_it_is_back(sender_to, caplog):
    with dead_peer() as address:
        sender = sender_to(f"{address}:seven")
        for count in (1, 2, 3):
            sender.send(["lost"])
            wait_until(lambda: sender.traffic().failures == count)  # noqa: B023
    assert caplog.text.count(f"hints do not reach {address}:seven") == 1
    with Recorder(port=int(address.split(":")[1])) as peer:
        sender.send(["found"])
        assert wait_until(lambda: peer.names) == ["found"]


def test_what_the_queue_or_the_format_cannot_hold_is_dropped_and_counted(sender_to):
    with Recorder() as peer:
        sender = sender_to(peer.address)
        sender.send(["x" * 256, "\ud800", *(f"t{n}" for n in range(5000))])
        wait_until(lambda: len(peer.names) == 1000)
    assert sender.traffic().drops == 4002


def test_no_thread_outlives_the_sender(sender_to):
    before = set(threading.enumerate())
    with Recorder() as peer:
        sender = sender_to(peer.address)
        sender.send(["a"])
        wait_until(lambda: peer.names)
    sender.close()
    wait_until(lambda: set(threading.enumerate()) <= before)
