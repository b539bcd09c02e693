"""Ctrl-C can come just after a lock is taken, so the application's thread must take none."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from discovery import Monitoring
from discovery.hints.peer import parse_peers
from discovery.hints.receiver import Receiver
from discovery.hints.sender import Sender
from discovery.model.address import Address
from discovery.monitoring.info import Published
from discovery.monitoring.monitor import Monitor
from discovery.runtime.waiting import Notifier, in_background
from tests.hints.listeners import Recorder
from tests.monitoring.snapshots import snapshot
from tests.monitoring.watched import cluster_with, make_worker
from tests.support import wait_until

LOCKS = (type(threading.Lock()), type(threading.RLock()))


def lock_users(*calls):
    """The functions that use a lock on this thread, apart from those that start another thread."""
    users, starting = set(), []

    def note(frame, event, argument):
        if frame.f_code is in_background.__code__ and event in ("call", "return"):
            starting[:] = [frame] * (event == "call")
        elif event == "c_call" and isinstance(argument.__self__, LOCKS) and not starting:
            users.add(frame.f_code.co_qualname)

    sys.setprofile(note)
    try:
        for call in calls:
            call()
    finally:
        sys.setprofile(None)
    return users


def test_the_check_sees_locks_and_what_is_built_on_them():
    def locked():
        with threading.Lock():
            pass

    assert len(lock_users(locked)) == 1
    assert lock_users(threading.Event().set)


def test_the_traffic_of_hints_is_read_without_a_lock():
    with Recorder() as peer, closing(Sender(0, 1)) as sender:
        receiver = Receiver(Address.parse(0), lambda _: 0)
        sender.set_peers(parse_peers(peer.address))
        sender.send(["a"])
        users = lock_users(sender.traffic, receiver.traffic, sender.close)
        receiver.close(30)
    assert users == set()


def test_a_monitor_opens_reads_and_closes_without_a_lock(caplog):
    caplog.set_level("INFO", "discovery")
    monitor = Monitor(Monitoring(http=0, registry=CollectorRegistry()), snapshot)
    assert lock_users(monitor.open, monitor.read, monitor.close) == set()
    assert "metrics are at" in caplog.text


def test_a_worker_publishes_and_tells_its_port_without_a_lock():
    with make_worker(cluster_with(a=1), http=0) as worker:
        calls = (
            lambda: worker.publish("a", 1),
            lambda: worker.publish("a", 2, append=True),
            lambda: worker.publish("a", None),
            lambda: worker.http_port,
        )
        assert lock_users(*calls) == set()


def test_threads_that_publish_at_once_lose_no_value():
    published = Published()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: published.put(f"a{n % 3}", n, append=True), range(900)))
    assert sorted(int(value) for _, value in published) == list(range(900))


def test_an_interrupted_open_leaves_nothing_exported(monkeypatch):
    registry, wait_for = CollectorRegistry(), Notifier.wait_for
    monitor = Monitor(Monitoring(http=0, registry=registry), snapshot)

    def interrupted(*arguments):
        if threading.current_thread() is not threading.main_thread():
            return wait_for(*arguments)
        wait_until(lambda: monitor.http)
        monkeypatch.setattr(Notifier, "wait_for", wait_for)
        raise KeyboardInterrupt

    monkeypatch.setattr(Notifier, "wait_for", interrupted)
    with pytest.raises(KeyboardInterrupt):
        monitor.open()
    assert (monitor.http, generate_latest(registry)) == (None, b"")
