"""A worker with many partitions shows on one of them that it is alive. Time is stepped."""

from dataclasses import replace

import pytest

from discovery import (
    Commit,
    FencedError,
    OffsetsReset,
    Partition,
    Shard,
    Topics,
    TransientError,
    WaitingForOwner,
)
from discovery.group.members import live_owners
from discovery.group.survey import Survey
from discovery.model.claim import Claim, Owner
from discovery.testing import MemoryCluster
from tests.support import FakeClock
from tests.worker.stepping import Stepped
from tests.worker.stores import Faults, FaultySource

either_way = pytest.mark.parametrize("transactional", [False, True], ids=["plain", "exactly-once"])


class Source(FaultySource):
    """Its store may be unable to read some topics, and may shorten claims."""

    shortens = False

    def offset_store(self):
        store, self.denied, self.reads = super().offset_store(), set(), 0
        read, read_all, write = store.read, store.read_all, store.write

        def allowed(commits):
            self.reads += len(commits)
            return {p: commit for p, commit in commits.items() if p.topic not in self.denied}

        def fitted(commit):
            claim = commit.claim.shortened() if self.shortens else commit.claim
            return Commit(commit.offset, claim.encode())

        store.read = lambda partitions: allowed(read(partitions))
        store.read_all = lambda: allowed(read_all())
        store.write = lambda commits, sent: write({p: fitted(c) for p, c in commits.items()}, sent)
        return store


class Group:
    """An owner of all partitions, and the workers that join it."""

    def __init__(self, monkeypatch, partitions=60, transactional=False):
        self.cluster, self.clock, self.faults = MemoryCluster(), FakeClock(1.8e9), Faults()
        self.transactional, self.running = transactional, []
        monkeypatch.setattr("discovery.group.survey.time", type("Time", (), {"time": self.clock}))
        for number in range(partitions // 10):
            self.cluster.create_topic(f"t{number}", 10)
        self.commits = self.cluster.commits["g"]
        self.owner = self.start()
        self.fixed = self.liveness_partition()
        self.other = max(p for p in self.commits if p.topic != self.fixed.topic)
        self.run(20)

    def source(self):
        return Source(self.cluster, self.faults, transactional=self.transactional)

    def start(self, **options):
        self.running.append(Stepped(self.cluster, self.clock, source=self.source(), **options))
        return self.running[-1]

    def newcomer(self):
        """It wants only the topic of `other`."""
        return self.start(topics=Topics.named(self.other.topic))

    def kill_owner(self):
        self.running.remove(self.owner)

    def run(self, seconds, after_each=lambda: None):
        for _ in range(2 * seconds):
            self.clock.advance(0.5)
            for worker in self.running:
                worker.step_control()
                worker.engine.take([])
                after_each()

    def written_in(self, seconds):
        self.faults.writes.clear()
        self.run(seconds)
        return [partition for commits, _ in self.faults.writes for partition in commits]

    def liveness_partition(self):
        return max(
            (c.claim for c in self.commits.values() if c.claim.liveness_partition),
            key=lambda claim: claim.liveness.epoch,
        ).liveness_partition

    def status(self, denied=()):
        survey = Survey(source := self.source(), None)
        source.denied.update(denied)
        with survey.connected():
            return survey.take()

    def problems(self, denied=()):
        return {problem.kind: problem.message for problem in self.status(denied).problems}


@pytest.fixture
def group(monkeypatch):
    return Group(monkeypatch)


@either_way
def test_a_thousand_idle_partitions_cost_three_claims_a_heartbeat(monkeypatch, transactional):
    group = Group(monkeypatch, 1000, transactional)
    source = group.owner.engine.config.source
    source.reads = 0
    group.written_in(60)
    assert 13 <= len(group.faults.writes) <= 16
    assert {len(commits) for commits, _ in group.faults.writes} == {3}
    assert 4000 < source.reads < 5500
    assert group.problems() == {}


def test_each_claim_is_renewed_within_its_heartbeat_while_partitions_come_and_go(monkeypatch):
    """This is all that release 0.1 goes by."""
    group = Group(monkeypatch, 20)

    def none_is_overdue():
        claims = [commit.claim for commit in group.commits.values()]
        assert all(group.clock() - claim.time <= claim.owner.heartbeat for claim in claims)

    group.cluster.create_topic("later", 40)
    group.run(70, none_is_overdue)
    for topic in ("t0", "t1", "later"):
        group.cluster.create_topic(f"small-{topic}", 2)
        group.cluster.delete_topic(topic)
        group.run(20, none_is_overdue)
    assert {(c.claim.owner.heartbeat, c.claim.liveness) for c in group.commits.values()} == {
        (5, None)
    }


def test_topics_that_come_and_go_leave_the_other_claims_alone(group):
    group.cluster.delete_topic(group.other.topic)
    group.cluster.create_topic("new", 10)
    # A heartbeat may try the deleted topic's claims before discovery has missed it.
    others = [p for p in group.written_in(20) if p.topic not in ("new", group.other.topic)]
    assert len(others) <= 7 * 3


@either_way
def test_a_twin_fences_the_owner_at_its_next_heartbeat(monkeypatch, transactional):
    group = Group(monkeypatch, transactional=transactional)
    group.start()
    with pytest.raises(FencedError):
        group.run(5)


def test_a_higher_claim_on_one_idle_partition_fences_within_15_seconds(group):
    claim = group.commits[group.other].claim
    rival = Claim(claim.topic_id, replace(claim.owner, instance="rival"), claim.generation + 1)
    group.run(1)
    group.commits[group.other] = Commit(0, rival.encode())
    with pytest.raises(FencedError):
        group.run(15)


def test_a_lower_claim_is_overwritten_within_15_seconds(group):
    claim = group.commits[group.other].claim
    rival = Claim(claim.topic_id, replace(claim.owner, instance="rival"), claim.generation - 1)
    group.commits[group.other] = Commit(0, rival.encode())
    group.run(15)
    assert group.commits[group.other].claim.owner == claim.owner


def test_a_reset_of_any_idle_partition_is_followed_within_15_seconds(group):
    for partition in [group.fixed, *sorted(group.commits)[-3:]]:
        group.commits[partition] = Commit(0)
        group.run(15)
        assert group.owner.saw(OffsetsReset)[-1].partition == partition
        assert group.commits[partition].claim


def test_offsets_that_expire_together_are_all_back_after_one_heartbeat(group):
    group.commits.clear()
    group.run(5)
    assert len(group.commits) == 60


def keep_resetting(group):
    return lambda: group.commits.update({group.fixed: Commit(0)})


def lose(group):
    rival = Owner("rival", Shard(0, 1), "modulo", "other", 600)
    group.commits[group.fixed] = Commit(0, Claim(None, rival, 9, group.clock()).encode())


MISHAPS = {
    "well": lambda group: None,
    "deleted": lambda group: group.cluster.delete_topic(group.fixed.topic),
    "recreated": lambda group: group.cluster.recreate_topic(group.fixed.topic, 10),
    "unlisted": lambda group: group.cluster.hidden.add(group.fixed.topic),
    "released": lambda group: group.owner.engine.control.context.assignment.begin_release(
        [group.owner.engine.assignment.claimed(group.fixed)]
    ),
    "lost": lose,
    "reset": lambda group: group.commits.update({group.fixed: Commit(0)}),
    "reset-again-and-again": keep_resetting,
    "refused": lambda group: group.faults.refused.add(group.fixed),
    "unreadable": lambda group: group.owner.engine.config.source.denied.add(group.fixed.topic),
    "shortened": lambda group: setattr(group.owner.engine.config.source, "shortens", True),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_newcomer_waits_while_the_owner_lives_and_its_liveness_partition_is(group, mishap):
    newcomer = group.newcomer()
    group.run(20)
    again = MISHAPS[mishap](group)

    def still_waits():
        assert not newcomer.held
        if again:
            again()

    group.run(40, still_waits)
    assert len(newcomer.saw(WaitingForOwner)) == 1
    group.kill_owner()
    group.run(10, still_waits)
    group.run(8)
    assert len(newcomer.held) == 10


@pytest.mark.parametrize("mishap", ["deleted", "reset", "lost"])
def test_a_dead_owner_is_replaced_though_its_liveness_partition_is_then(group, mishap):
    group.kill_owner()
    MISHAPS[mishap](group)
    newcomer = group.newcomer()
    group.run(17)
    assert len(newcomer.held) == 10


def test_the_successor_on_the_liveness_partition_does_not_keep_a_dead_owner_alive(group):
    group.kill_owner()
    first = group.start(topics=Topics.named(group.fixed.topic))
    group.run(8)
    second = group.newcomer()
    group.run(17)
    assert (len(first.held), len(second.held)) == (10, 10)


def test_a_newcomer_reports_one_owner_once(group):
    newcomer = group.start(topics=Topics.matching("t.*"))
    group.run(1)
    assert [len(event.partitions) for event in newcomer.saw(WaitingForOwner)] == [60]


def test_a_newcomer_that_cannot_read_the_liveness_partition_goes_by_the_claims_heartbeat(group):
    newcomer = group.newcomer()
    newcomer.engine.config.source.denied.add(group.fixed.topic)
    group.run(60)
    group.kill_owner()
    group.run(250)
    assert not newcomer.held
    group.run(210)
    assert len(newcomer.held) == 10


def test_the_transactional_id_is_taken_only_from_a_dead_owner(monkeypatch):
    group = Group(monkeypatch, transactional=True)
    group.cluster.create_topic("own")
    group.cluster.produce(group.other.topic, ["makes this the latest claim"], group.other.id)
    group.owner.read(1)
    newcomer = group.start(topics=Topics.named("own"))
    group.run(40)
    assert not newcomer.held
    group.kill_owner()
    group.run(18)
    assert newcomer.held == {Partition("own", 0)}


def test_a_partition_that_a_living_owner_cannot_renew_is_unread_and_then_taken(group):
    group.owner.engine.config.source.denied.add(group.other.topic)
    group.run(35)
    assert list(group.problems()) == ["unread"]
    assert {row.topic for row in group.status().partitions if not row.instance} == {
        group.other.topic
    }
    newcomer = group.newcomer()
    group.run(17)
    assert len(newcomer.held) == 10


def test_status_and_hints_know_a_dead_worker_after_17_seconds(group):
    group.kill_owner()
    group.run(12)
    assert group.problems() == {}
    assert len(live_owners(group.commits.values(), group.clock())) == 1
    group.run(5)
    assert list(group.problems()) == ["dead", "unread"]
    assert not any(row.instance for row in group.status().partitions)
    assert live_owners(group.commits.values(), group.clock()) == []
    group.cluster.delete_topic(group.fixed.topic)
    assert list(group.problems()) == ["dead", "unread"]


def test_whoever_cannot_read_the_liveness_partition_does_not_take_a_worker_for_dead(group):
    group.kill_owner()  # From there, this looks just like a living worker between two renewals.
    group.run(30)
    assert "dead" not in group.problems(denied=[group.fixed.topic])
    visible = [commit for p, commit in group.commits.items() if p.topic != group.fixed.topic]
    assert len(live_owners(visible, group.clock())) == 1


def test_a_stall_and_its_end_are_told_at_once_and_rewrite_no_other_claims(group):
    claims = group.owner.engine.control.claims
    for stalls in ({group.other: "fetch: none arrives"}, {}):
        claims.stalls = stalls
        assert len(group.written_in(2)) <= 4
        assert list(group.problems()) == ["stalled"] * len(stalls)


def test_an_error_is_told_at_once(group):
    group.owner.engine.note_error(ValueError())
    group.run(1)
    assert list(group.problems()) == ["failed", "unread"]


def test_closing_releases_every_claim(group):
    group.owner.close()
    assert len(group.newcomer().held) == 10
    assert sum(commit.claim.released for commit in group.commits.values()) == 50


def expire(group, retention, expired):
    def sweep():
        old = [p for p, c in group.commits.items() if group.clock() - c.claim.time >= retention]
        expired.extend(map(group.commits.pop, old))

    return sweep


@pytest.mark.parametrize("retention", [60, 100])
def test_offsets_expire_only_once_under_a_short_retention(group, retention):
    sweep = expire(group, retention, expired := [])
    group.run(retention, sweep)
    assert expired
    expired.clear()
    group.run(400, sweep)
    assert not expired
    assert len(group.written_in(45)) < 10 * 60 / 3  # A third of renewing all every time.


def test_offsets_stop_expiring_where_the_broker_looks_for_old_ones_rarely(monkeypatch):
    group, counts = Group(monkeypatch, 200), []
    for _ in range(4):
        group.run(300)
        expire(group, 60, expired := [])()
        counts.append(len(expired))
    assert counts[0] and counts[2:] == [0, 0]


@pytest.mark.parametrize("loss", ["deleted", "recreated", "group-deleted"])
def test_old_claims_that_are_lost_otherwise_do_not_hasten_the_renewals(monkeypatch, loss):
    group = Group(monkeypatch, 200)
    group.run(100)
    group.owner.lookups_hang = True  # So the claims are missed before the topic is.
    {
        "deleted": lambda: group.cluster.delete_topic(group.other.topic),
        "recreated": lambda: group.cluster.recreate_topic(group.other.topic, 10),
        "group-deleted": group.commits.clear,
    }[loss]()
    group.run(10)
    group.owner.lookups_hang = False
    group.run(100)
    group.written_in(30)
    assert {len(commits) for commits, _ in group.faults.writes} == {3}


def test_claims_left_behind_end_though_their_owner_has_only_few_others(group):
    newcomer = group.newcomer()
    group.faults.refused.update(p for p in group.commits if p != group.fixed)
    group.run(15)  # The first refusal makes it try all.
    assert group.commits[group.fixed].claim.liveness is None
    group.run(17)
    assert len(newcomer.held) == 10


def test_an_owner_that_dies_after_its_first_shortened_claims_is_replaced(group):
    group.kill_owner()
    group.commits.clear()
    (source := group.source()).shortens = True
    Stepped(group.cluster, group.clock, source=source).step_control()
    assert len(group.commits) == 60
    newcomer = group.newcomer()
    group.run(17)
    assert len(newcomer.held) == 10


@pytest.mark.parametrize("id", range(3))
def test_an_owner_that_was_frozen_sees_at_once_what_it_has_lost(group, id):
    group.kill_owner()
    group.run(20)
    claim = group.commits[lost := Partition(group.other.topic, id)].claim
    rival = Claim(claim.topic_id, replace(claim.owner, instance="rival"), claim.generation + 1)
    group.commits[lost] = Commit(0, rival.encode())
    with pytest.raises(FencedError):
        group.owner.step_control()


@pytest.mark.parametrize("id", range(3))
def test_a_failed_read_does_not_cost_its_claims_their_turn(group, monkeypatch, id):
    store = group.owner.engine.control.context.connection.store
    partition, read = Partition(group.other.topic, id), store.read

    def fail_once(partitions):
        if partition not in partitions:
            return read(partitions)
        monkeypatch.setattr(store, "read", read)
        raise TransientError("no answer")

    monkeypatch.setattr(store, "read", fail_once)
    group.commits[partition] = Commit(0)
    group.run(16)
    assert group.owner.saw(OffsetsReset)
