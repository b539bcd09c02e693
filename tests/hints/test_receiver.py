import multiprocessing
import random
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from discovery import ConfigError, notify
from discovery.hints import receiver as receiving
from discovery.hints.framing import encode
from discovery.hints.receiver import Receiver
from discovery.model.address import Address
from tests.hints.listeners import has_ipv6, send
from tests.support import wait_until


class Inbox:
    def __init__(self, address):
        self.names = []
        self.receiver = Receiver(Address.parse(address), self._deliver)
        self.port, self.traffic = self.receiver.address.port, self.receiver.traffic

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), 30)

    def _deliver(self, names):
        self.names += names
        return names.count("unwanted")


@pytest.fixture
def inbox(request):
    inbox = Inbox(getattr(request, "param", 0))
    yield inbox
    inbox.receiver.close(30)


def test_one_port_takes_both_versions_and_counts_them(inbox):
    send(inbox.port, bytes.fromhex("00000002 00000001 61 00000002 6263"))
    send(inbox.port, b"unwanted\n")
    send(inbox.port, b"")
    traffic = inbox.traffic()
    assert inbox.names == ["a", "bc", "unwanted"]
    assert (traffic.messages, traffic.bytes, traffic.failures, traffic.drops) == (3, 24, 0, 1)
    assert traffic.seconds > 0


@pytest.mark.parametrize("inbox", ["localhost:0", *["[::1]:0"] * has_ipv6()], indirect=True)
def test_it_listens_on_names_and_on_ipv6(inbox):
    notify("a", peers=str(inbox.receiver.address), timeout=30)
    assert wait_until(lambda: inbox.names) == ["a"]


def test_names_before_a_fault_stand(inbox):
    send(inbox.port, bytes.fromhex("00000003 00000001 61 7fffffff 62"))
    wait_until(lambda: inbox.names == ["a"])
    assert inbox.traffic().failures == 1


def test_garbage_is_read_no_further_than_its_first_fault_and_logged_once(inbox, caplog):
    rng = random.Random(7)
    for _ in range(50):
        send(inbox.port, rng.randbytes(100_000))
    send(inbox.port, b"a")
    assert inbox.names == ["a"]
    assert inbox.traffic().failures == 50
    assert inbox.traffic().bytes <= 50 * 4096 + 1
    assert len(caplog.records) == 1


def test_a_trickle_does_not_extend_the_deadline(inbox, monkeypatch):
    monkeypatch.setattr(receiving, "READ_DEADLINE", 0.2)
    (wire,) = encode(["x" * 255] * 1000, 2)
    trickle = iter(wire)
    with inbox.connect() as slow, inbox.connect() as silent:

        def both_are_closed():
            with suppress(OSError):
                slow.send(bytes([next(trickle)]))
            return inbox.traffic().failures == 2

        wait_until(both_are_closed)
        assert silent.recv(1) == b""


def test_idle_connections_are_capped_and_lock_nobody_out(inbox, monkeypatch):
    monkeypatch.setattr(receiving, "READ_DEADLINE", 3600)
    with ExitStack() as stack:
        idle = [stack.enter_context(inbox.connect()) for _ in range(100)]
        send(inbox.port, b"a")
        assert inbox.names == ["a"]
        assert inbox.traffic().failures == 101 - 64
        assert idle[0].recv(1) == b""


def test_a_flood_is_taken_in_no_faster_than_the_rate(inbox, monkeypatch):
    monkeypatch.setattr(receiving, "READ_DEADLINE", 3600)
    began = time.monotonic()
    for payload in encode(["t"] * 5000, 2):
        send(inbox.port, payload)
    wait_until(lambda: len(inbox.names) == 5000)
    # A second's worth at once and one read on credit; the rest at 2,000 a second.
    assert time.monotonic() - began >= 1


def test_a_taken_port_is_named_and_close_frees_it(inbox):
    with pytest.raises(ConfigError, match=f"cannot listen for hints on 127.0.0.1:{inbox.port}"):
        Inbox(inbox.port)
    with inbox.connect():
        send(inbox.port, b"a")
        inbox.receiver.close(30)
    Inbox(inbox.port).receiver.close(30)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_the_port_to_its_parent(inbox):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(int)
        send(inbox.port, b"a")
        assert inbox.names == ["a"]
        inbox.receiver.close(30)
        Inbox(inbox.port).receiver.close(30)
