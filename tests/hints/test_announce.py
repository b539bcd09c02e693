import pytest

from discovery import ConfigError, Notified, notify
from discovery.testing import MemoryCluster, MemorySource
from tests.hints.listeners import Recorder, dead_peer, frozen_peer
from tests.support import wait_until


def test_every_peer_is_told_and_those_out_of_reach_are_reported():
    with frozen_peer() as frozen, dead_peer() as dead, Recorder() as new, Recorder() as old:
        result = notify(["a", "b", "a"], peers=[frozen, dead, new.address, f"{old.address}::1"])
        wait_until(lambda: (new.batches, old.payloads) == ([["a", "b"]], [b"a", b"b"]))
    assert result.reached == (new.address, f"{old.address}::1")
    assert result.failed == {frozen: "timed out", dead: "Connection refused"}


def test_a_group_without_workers_has_nobody_to_tell():
    assert notify("a", source=MemorySource(MemoryCluster(), "g")) == Notified((), {})


@pytest.mark.parametrize("topics", [[], "", "x" * 256, "a\n", b"a", None, ["a", 1]])
def test_bad_names_are_refused_before_anything_is_sent(topics):
    with Recorder() as peer, pytest.raises(ConfigError, match="topic"):
        notify(topics, peers=peer.address)
    assert peer.payloads == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [(None, "say whom"), (MemorySource(MemoryCluster()), "set group.id"), ({}, "not valid")],
)
def test_it_needs_peers_or_a_group(source, cause):
    with pytest.raises(ConfigError, match=cause):
        notify("a", source=source)
