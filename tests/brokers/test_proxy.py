"""A busy machine can only make a link slower, so times are checked from below."""

import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.brokers.ports import reserved_port
from tests.brokers.proxy import HOST, MOST_BYTES_IN_FLIGHT, Link
from tests.support import wait_until


class Network:
    """A link, with the test at both of its ends."""

    def __init__(self, stack):
        self._stack = stack
        self.server = stack.enter_context(socket.create_server((HOST, 0)))
        self.port = stack.enter_context(reserved_port())
        self.link = stack.enter_context(closing(Link(self.server.getsockname()[1])))
        self.link.open_port(self.port)

    def dial(self):
        return self._stack.enter_context(socket.create_connection((HOST, self.port), timeout=30))

    def connect(self):
        client, node = self.dial(), self._stack.enter_context(self.server.accept()[0])
        node.settimeout(30)
        return client, node


def proxy_threads():
    return {thread for thread in threading.enumerate() if thread.name == "proxy"}


@pytest.fixture
def network():
    before = proxy_threads()
    with ExitStack() as stack:
        yield Network(stack)
    wait_until(lambda: proxy_threads() <= before)


def carry(sender, receiver, data):
    with ThreadPoolExecutor() as pool, receiver.makefile("rb") as incoming:
        sending = pool.submit(sender.sendall, data)
        assert incoming.read(len(data)) == data
        sending.result()


def is_silent(receiver):
    receiver.settimeout(0.2)
    try:
        receiver.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        return True
    finally:
        receiver.settimeout(30)
    return False


def test_bytes_pass_unchanged_and_are_counted_each_way(network):
    client, node = network.connect()
    carry(client, node, b"request")
    carry(node, client, random.randbytes(2 * MOST_BYTES_IN_FLIGHT))
    assert network.link.to_node.bytes == 7
    assert network.link.to_client.bytes == 2 * MOST_BYTES_IN_FLIGHT
    node.close()
    assert client.recv(1) == b""


def test_a_delay_is_paid_once_each_way_however_much_is_sent(network):
    client, node = network.connect()
    network.link.slow(delay=0.25)
    began = time.monotonic()
    carry(client, node, b"request")
    carry(node, client, bytes(MOST_BYTES_IN_FLIGHT))
    assert 0.5 <= time.monotonic() - began < 15  # A delay for each read would take 32 s.


def test_bytes_pass_unchanged_through_a_link_that_is_always_full(network):
    network.link.to_client.most_bytes_in_flight = 10_007
    network.link.slow(delay=0.002)
    client, node = network.connect()
    began = time.monotonic()
    carry(node, client, random.randbytes(100 * 10_007))
    assert time.monotonic() - began >= 100 * 0.002


def test_connections_share_the_bandwidth(network):
    connections = [network.connect() for _ in range(4)]
    network.link.slow(bandwidth=1_000_000)
    began = time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda ends: carry(*ends, random.randbytes(125_000)), connections))
    assert time.monotonic() - began >= 0.5


def test_a_small_reply_overtakes_a_large_one_and_healing_frees_the_large_one(network):
    (bulk_client, bulk_node), (client, node) = network.connect(), network.connect()
    network.link.to_client.bandwidth = 1000
    with ThreadPoolExecutor() as pool:
        bulk = pool.submit(carry, bulk_node, bulk_client, bytes(1_000_000))
        wait_until(lambda: network.link.to_client.bytes)
        carry(node, client, b"small")
        assert network.link.to_client.bytes < 30_000
        network.link.heal()
        bulk.result()


@pytest.mark.parametrize("obstacle", ["idle receiver", "low bandwidth", "black hole"])
def test_a_sender_is_held_back(network, obstacle):
    client, _node = network.connect()
    if obstacle == "low bandwidth":
        network.link.slow(bandwidth=1000)
    elif obstacle == "black hole":
        network.link.black_hole()
    client.settimeout(0.3)
    megabyte = bytes(2**20)
    with pytest.raises(TimeoutError):
        for _ in range(4 * MOST_BYTES_IN_FLIGHT // len(megabyte)):
            client.sendall(megabyte)


def test_a_black_hole_holds_back_bytes_and_closes_until_it_is_healed(network):
    (client, node), (leaver, left) = network.connect(), network.connect()
    network.link.black_hole()
    client.sendall(b"?")
    node.sendall(b"!")
    leaver.close()
    assert all(map(is_silent, (client, node, left)))
    network.link.heal()
    assert (node.recv(1), client.recv(1), left.recv(1)) == (b"?", b"!", b"")


def test_a_closed_port_cuts_its_connections_and_refuses_new_ones(network):
    client, node = network.connect()
    network.link.close_port(network.port)
    assert (client.recv(1), node.recv(1)) == (b"", b"")
    with pytest.raises(ConnectionRefusedError):
        network.dial()


def test_a_client_is_disconnected_while_the_target_is_down(network):
    network.server.close()
    assert network.dial().recv(1) == b""


@pytest.mark.parametrize("settings", [{"delay": -1}, {"bandwidth": 0}])
def test_impossible_settings_are_refused(network, settings):
    with pytest.raises(ValueError, match="No link has"):
        network.link.slow(**settings)
