"""The fleet's diagnosis and its view, from made-up commits."""

from dataclasses import replace

import pytest

from discovery import Commit, Partition, Shard, Topics, Unavailable, ownership
from discovery.cli.status_view import render
from discovery.group.diagnosis import Listing, diagnose
from discovery.group.members import Members
from discovery.group.report import Rates
from discovery.model.claim import Claim, Owner

NOW = 1_800_000_000.0
PATTERN = Topics.matching("t.*")


def topic(name, count):
    return [Partition(name, id, topic_id=f"id-{name}") for id in range(count)]


FOUR = topic("t", 4)


def worker(shard, partitions, *, rule="modulo", topics=PATTERN, age=1, offset=10, **more):
    """The commits of one worker, for those of `partitions` that it owns."""
    shard, released = Shard.parse(shard), more.pop("released", False)
    owner = Owner(f"host-{shard.index}-of-{shard.count}", shard, rule, topics.fingerprint, 5)
    pattern = topics.pattern and topics.pattern.pattern
    owner = replace(owner, **{"pattern": pattern, "names": tuple(topics.names)} | more)
    owns = ownership.RULES.get(rule, ownership.modulo)
    return {
        p: Commit(offset, Claim(p.topic_id, owner, 1, NOW - age, released).encode())
        for p in partitions
        if owns(p.topic, p.id, shard.count) == shard.index
    }


def report(commits, partitions, given=None, end=15, unavailable=()):
    claims = Members(commits, NOW, given)
    covered = [p for p in partitions if claims.covers(p.topic)]
    offsets = dict.fromkeys(covered, end), dict.fromkeys(covered, 3)
    return diagnose(claims, Listing(covered, *offsets, unavailable))


def states(found):
    return {shard.shard: shard.state for shard in found.shards}


def problems(found):
    return {problem.kind: problem.message for problem in found.problems}


def warnings(found):
    return [warning.kind for warning in found.warnings]


def test_a_sound_fleet():
    found = report(worker("0/2", FOUR) | worker("1/2", FOUR, offset=15, age=-30), FOUR)
    assert [(s.instance, s.partitions, s.lag, s.heartbeat_age) for s in found.shards] == [
        ("host-0-of-2", 2, 10, 1),
        ("host-1-of-2", 2, 0, 0),
    ]
    assert (found.lag, found.problems, found.warnings) == (10, [], [])


@pytest.mark.parametrize(
    ("second", "state"),
    [
        (worker("1/2", FOUR, age=18), "dead"),
        (worker("1/2", FOUR, released=True), "stopped"),
        ({}, "missing"),
        (dict.fromkeys(FOUR[1::2], Commit(0, Claim("id-t").encode())), "missing"),
        (worker("1/2", FOUR, rule="mine", age=900), "missing"),
    ],
)
def test_an_absent_shard_and_its_partitions_are_named(second, state):
    found = report(worker("0/2", FOUR) | second, FOUR)
    assert states(found) == {"0/2": "live", "1/2": state}
    assert list(problems(found)) == [state, "unread"]
    assert "1/2" in problems(found)[state]
    assert problems(found)["unread"] == "nobody reads t[1], t[3]"
    assert found.is_settling == (not second)  # With no commit, those partitions may be new.


def test_two_missed_heartbeats_are_not_death():
    assert report(worker("0/1", FOUR, age=14), FOUR).problems == []


def test_a_shard_that_owns_nothing_is_no_fault():
    one = topic("t", 1)
    found = report(worker("0/3", one), one)
    assert states(found) == {"0/3": "live", "1/3": "idle", "2/3": "idle"}
    assert found.problems == found.warnings == []


@pytest.mark.parametrize("topics", [PATTERN, Topics.named("t", "t-new")])
def test_a_subscribed_topic_with_no_commit_is_unread(topics):
    found = report(worker("0/1", FOUR, topics=topics), FOUR + topic("t-new", 1) + topic("x", 1))
    assert problems(found) == {"unread": "nobody reads t-new[0]"}
    assert found.partitions[-1].lag == 12
    assert found.is_settling


def test_a_commit_for_a_former_topic_counts_for_nothing():
    found = report(worker("0/1", topic("t", 1)), [Partition("t", 0, topic_id="another")])
    assert (found.partitions[0].committed, found.lag, list(problems(found))) == (
        None,
        12,
        ["unread"],
    )


def test_traces_of_an_earlier_setup_are_no_fault():
    dropped = topic("x", 3)
    earlier = worker("2/3", dropped, topics=Topics.named("t", "x"), age=900)
    found = report(earlier | worker("0/1", FOUR), FOUR + dropped)
    assert (states(found), found.problems, len(found.partitions)) == ({"0/1": "live"}, [], 4)


@pytest.mark.parametrize(
    ("second", "kind", "sides"),
    [
        (worker("1/3", FOUR), "mixed-count", "2 (0/2), 3 (1/3)"),
        (worker("1/2", FOUR, rule="mine"), "mixed-rule", "modulo (0/2), mine (1/2)"),
        (
            worker("1/2", FOUR, topics=Topics.named("t")),
            "mixed-subscription",
            "/t.*/ (0/2), t (1/2)",
        ),
        (worker("0/2", FOUR[:1], instance="twin"), "doubled", "0/2"),
    ],
)
def test_workers_that_disagree(second, kind, sides):
    assert sides in problems(report(worker("0/2", FOUR) | second, FOUR))[kind]


def test_skew_is_a_warning_that_names_the_cure():
    tenants = [p for number in range(40) for p in topic(f"t{number}", 1)]
    found = report(worker("0/4", tenants), tenants)
    assert found.problems == []
    assert [w.message for w in found.warnings] == [
        "shard 0/4 owns 40 of 40 partitions; the rule spread would even that out"
    ]


def test_what_cannot_be_known_is_said_and_can_be_given():
    both, topics = topic("a", 1) + topic("b", 2), Topics.named("a", "b", "c")
    commits = worker("0/2", both[:1], topics=topics, names=())
    found = report(commits, both)
    assert (states(found)["1/2"], warnings(found)) == ("unknown", ["unknown"])
    found = report(commits, both, given=topics, unavailable=[Unavailable("b", "no right")])
    assert (states(found)["1/2"], warnings(found)) == ("missing", ["unavailable", "no-topic"])


def test_under_a_custom_rule_unread_partitions_are_still_named():
    found = report(worker("0/2", FOUR, rule="mine"), FOUR)
    assert (states(found)["1/2"], list(problems(found))) == ("unknown", ["unread"])


@pytest.mark.parametrize("commits", [{}, {FOUR[0]: Commit(5, "another tool's")}])
def test_a_group_without_claims(commits):
    assert list(problems(report(commits, FOUR))) == ["no-workers"]


def test_rates_count_neither_new_partitions_nor_resets():
    rates, more = Rates(), FOUR + topic("t2", 1)
    assert rates.update(report(worker("0/2", FOUR) | worker("1/2", FOUR), FOUR), 0) == {}
    later = report(worker("0/2", more, offset=110) | worker("1/2", more, offset=0), more)
    assert rates.update(later, 2) == {"0/2": 100, "1/2": 0}


@pytest.mark.parametrize("width", [72, 79, 160])
@pytest.mark.parametrize("rates", [None, {"0/16": 654_321.0}])
def test_a_thousand_topics_and_long_names_fit_one_screen(width, rates):
    tenants = [p for number in range(1000) for p in topic(f"t-{number:0200}", 1)]
    commits = {}
    for index in range(15):
        instance = f"{'pod' * 20}\x1b[2J-{index}"
        commits |= worker(f"{index}/16", tenants, rule="spread", instance=instance, age=index * 2)
    found = report(commits, tenants, end=10**9)
    lines = render("[red]g\x07", found, width, rates, "#").plain.splitlines()
    assert len(lines) < 40
    assert all(len(line) <= width and line.isprintable() for line in lines)
    assert lines[0].startswith("group [red]g\\x07: 16 shards")
    assert "-14 " in lines[18]


def test_many_idle_shards_are_one_line():
    one = topic("t", 1)
    text = render("g", report(worker("0/500", one), one), 79, None, "#").plain
    assert "499 more shards own no partition" in text
    assert len(text.splitlines()) < 10


def test_an_idle_shard_gets_time_to_find_its_first_partition():
    found = report(worker("0/2", FOUR[:1]), FOUR[:2])
    assert (list(problems(found)), found.is_settling) == (["missing", "unread"], True)
