"""When to look, whom to tell and whose turn it is."""

import math
from itertools import pairwise

import pytest

from discovery import Commit, Shard
from discovery.group.members import live_owners
from discovery.hints import peer_groups
from discovery.hints.peer import parse_peers, peers_of
from discovery.hints.pending import PendingHints
from discovery.model.claim import Claim, Owner


def test_a_hint_is_looked_at_at_once_then_at_growing_intervals_then_forgotten():
    pending, now, looks = PendingHints(), 0.0, []
    pending.add(["a"], now)
    while (wait := pending.wait(now)) < math.inf:
        now += wait + 1e-9
        assert pending.take(now) == ["a"]
        looks.append(round(now * 1000))
    assert looks == [0, 10, 30, 70, 150, 310, 630, 1270, 2550]


def test_a_change_settles_a_hint_but_not_one_that_came_during_the_look():
    pending = PendingHints()
    pending.add(["a", "b", "c"], 0)
    pending.take(0)
    pending.add(["b"], 0)
    pending.settle(["a", "b", "unhinted"])
    assert pending.take(1) == ["b", "c"]


def test_a_flood_is_capped_in_memory_in_looks_and_in_topics_a_look():
    pending, looks, dropped = PendingHints(), [], 0
    for tick in range(1000):
        dropped += pending.add([f"t{tick}-{n}" for n in range(50)], tick / 100)
        looks += filter(None, [pending.take(tick / 100)])
    assert 200 <= len(looks) <= 21 + 200
    assert max(map(len, looks)) == 100
    assert dropped == 50_000 - 1000


@pytest.mark.parametrize("count", [1, 2, 4, 8, 9, 17, 100, 1000])
def test_peer_groups_are_small_mutual_and_spread_evenly_over_the_interval(count):
    groups = {i: sorted([i, *peer_groups.peer_indexes(Shard(i, count))]) for i in range(count)}
    for members in groups.values():
        assert min(count, 4) <= len(members) <= 8
        assert all(groups[member] == members for member in members)
        turns = [peer_groups.phase_of(Shard(member, count)) for member in members]
        gaps = [b - a for a, b in pairwise([*turns, turns[0] + 1])]
        assert gaps == pytest.approx([1 / len(members)] * len(members))


def test_only_a_list_of_a_whole_large_fleet_is_cut_down_to_the_peer_group():
    listed = parse_peers(f"worker-{index}:1" for index in range(12))
    told = [peer.address.host for peer in peer_groups.peers_to_tell(listed, Shard(3, 12))]
    assert told == ["worker-1", "worker-5", "worker-7", "worker-9", "worker-11"]
    assert peer_groups.peers_to_tell(listed, Shard(3, 20)) == listed


@pytest.mark.parametrize(
    ("rest", "now", "turn"),
    [(1, 100.26, 101.25), (1, 100.249, 101.25), (1, 100.9, 101.25), (3, 101.1, 105)],
)
def test_turns_keep_to_the_wall_clock_and_stretch_by_doubling(rest, now, turn):
    assert now + peer_groups.until_turn(0.25, 1, rest, now) == pytest.approx(turn)


def test_each_index_is_reached_at_its_latest_claim_unless_released_or_unusable():
    def commit(index, address, time=1, released=False):
        owner = Owner(f"at-{address}", Shard(index, 5), "modulo", "", 5, address=address)
        return Commit(0, Claim(None, owner, 1, time, released).encode())

    commits = [
        *(commit(0, "new:1", time=2), commit(0, "old:1")),
        *(commit(1, "closed:1", time=2, released=True), commit(1, "closed:1")),
        *(commit(2, None), commit(3, "\x1b[2J"), commit(4, "[::1]:4")),
        *(Commit(0), Commit(0, Claim(None).encode()), None),
    ]
    assert list(map(str, peers_of(live_owners(commits)))) == ["new:1:shard-0", "[::1]:4:shard-4"]


def test_a_worker_that_has_missed_its_heartbeats_is_not_notified():
    owner = Owner("killed", Shard(0, 1), "modulo", "", 5, address="host:1")
    commits = [Commit(0, Claim(None, owner, 1, 100).encode())]
    assert [live_owners(commits, now) for now in (116, 117, None)] == [[owner], [], [owner]]
