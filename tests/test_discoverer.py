import os
import signal
import threading
from collections import Counter

import pytest
import tenacity
from hypothesis import given
from hypothesis import strategies as st

from discovery import (
    Changes,
    ClosedError,
    ConfigError,
    Partition,
    PartitionDiscoverer,
    Shard,
    Topics,
    TransientError,
    Unavailable,
    WakeupError,
    ownership,
)
from discovery.runtime.waiting import in_background
from tests.support import FakeClock

EVERYTHING = Topics.matching(".*")
ALONE = Shard(0, 1)


class Scripted(PartitionDiscoverer):
    """Lists whatever `listing` holds, after calling `before`."""

    def __init__(self, topics=EVERYTHING, shard=ALONE, rule=ownership.modulo, **options):
        self.clock = FakeClock()
        super().__init__(topics, shard, rule, clock=self.clock, **options)
        self.listing, self.asked, self.before = [], [], lambda: None
        self.open()

    def get_all_topics(self):
        return [item.topic for item in self.listing if isinstance(item, Partition)]

    def get_all_partitions_for_topics(self, topics):
        self.asked.append(sorted(topics))
        self.before()
        return [item for item in self.listing if item.topic in topics]

    def see(self, *listing):
        self.listing = listing
        return self.discover_changes()


def topic(name, ids, topic_id=None):
    ids = range(ids) if isinstance(ids, int) else ids
    return [Partition(name, id, topic_id=topic_id) for id in ids]


@pytest.fixture(params=[Topics.named("test-topic", "other"), Topics.matching("test-.*|other")])
def fleet(request):
    return lambda count: [
        Scripted(request.param, Shard(index, count), ownership.flink) for index in range(count)
    ]


def round_of(fleet, listing):
    return [[partition.id for partition in one.see(*listing).added] for one in fleet]


class TestTheCasesOfFlink:
    def test_as_many_partitions_as_workers(self, fleet):
        workers, start = fleet(4), ownership.flink("test-topic", 0, 4)
        assert round_of(workers, topic("test-topic", 4)) == [[(i - start) % 4] for i in range(4)]
        for _ in range(2):
            assert round_of(workers, topic("test-topic", 4)) == [[]] * 4

    @pytest.mark.parametrize(("partitions", "count", "sizes"), [(11, 3, {3, 4}), (4, 11, {0, 1})])
    def test_more_or_fewer_partitions_than_workers(self, fleet, partitions, count, sizes):
        workers = fleet(count)
        shares = round_of(workers, topic("test-topic", partitions))
        assert {len(share) for share in shares} == sizes
        assert sorted(id for share in shares for id in share) == list(range(partitions))
        for _ in range(2):
            assert round_of(workers, topic("test-topic", partitions)) == [[]] * count

    def test_growth(self, fleet):
        workers = fleet(3)
        first, second = (round_of(workers, topic("test-topic", total)) for total in (7, 11))
        assert sorted(id for share in first for id in share) == list(range(7))
        assert sorted(id for share in second for id in share) == [7, 8, 9, 10]
        assert {len(a + b) for a, b in zip(first, second, strict=True)} == {3, 4}

    def test_the_order_of_metadata_changes_no_share(self, fleet):
        listing = topic("test-topic", 4) + topic("other", 2)
        shuffled = [listing[i] for i in (5, 3, 1, 4, 0, 2)]
        shares = [one.see(*listing).added for one in fleet(4)]
        assert shares == [one.see(*shuffled).added for one in fleet(4)]
        assert sum(map(len, shares)) == 6

    def test_ids_below_the_highest_are_still_found(self, fleet):
        workers = fleet(1)
        assert round_of(workers, topic("test-topic", [1, 4])) == [[1, 4]]
        assert workers[0].highest_partition_id("test-topic") == 4
        assert round_of(workers, topic("test-topic", 5)) == [[0, 2, 3]]


@given(
    st.dictionaries(st.text("abc", min_size=1), st.integers(1, 9), min_size=1, max_size=4),
    st.integers(1, 5),
    st.sampled_from(list(ownership.RULES.values())),
    st.data(),
)
def test_one_owner_under_any_order_and_timing_of_listings(sizes, count, rule, data):
    everything = [p for name, size in sizes.items() for p in topic(name, size, "id")]
    owners = Counter()
    for index in range(count):
        discoverer, held = Scripted(shard=Shard(index, count), rule=rule), set()
        partial = data.draw(st.lists(st.lists(st.sampled_from(everything)), max_size=4))
        for listing in [*partial, data.draw(st.permutations(everything))]:
            discoverer.clock.advance(data.draw(st.sampled_from([0, 1, 20])))
            changes = discoverer.see(*listing)
            assert held >= set(changes.removed)
            held -= set(changes.removed)
            assert not held & set(changes.added)
            held |= set(changes.added)
        assert all(rule(p.topic, p.id, count) == index for p in held)
        owners.update(held)
    assert owners == Counter(everything)


def test_set_and_check_is_true_only_for_new_and_owned():
    discoverer = Scripted(shard=Shard(0, 2))
    assert discoverer.highest_partition_id("a") is None
    checks = [discoverer.set_and_check_discovered_partition(p) for p in topic("a", [0, 0, 3])]
    assert checks == [True, False, False]
    assert discoverer.highest_partition_id("a") == 3
    assert discoverer.see(*topic("a", 4, "id")).added == (Partition("a", 2),)


def test_a_topic_is_deleted_after_the_grace_and_is_new_when_it_returns():
    discoverer = Scripted()
    discoverer.see(*topic("a", 2))
    assert discoverer.see() == Changes(missing=("a",))
    discoverer.clock.advance(14.9)
    assert discoverer.see() == Changes(missing=("a",))
    discoverer.clock.advance(0.1)
    assert discoverer.see() == Changes(removed=tuple(topic("a", 2)), deleted=("a",))
    assert discoverer.see() == Changes()
    assert discoverer.see(*topic("a", 1)) == Changes(added=tuple(topic("a", 1)))


@pytest.mark.parametrize("sign_of_life", [Partition("a", 0), Unavailable("a", "forbidden")])
def test_the_grace_starts_anew_after_a_sign_of_life(sign_of_life):
    discoverer = Scripted()
    discoverer.see(*topic("a", 1))
    for listing in ([], [sign_of_life], [sign_of_life], [], []):
        discoverer.clock.advance(14)
        changes = discoverer.see(*listing)
        assert not changes.removed
        assert not changes.added


def test_a_new_id_replaces_every_partition_even_if_there_are_now_fewer():
    discoverer = Scripted()
    discoverer.see(*topic("a", 3, "old"))
    changes = discoverer.see(*topic("a", 1, "new"))
    assert changes.recreated == ("a",)
    assert [(p.id, p.topic_id) for p in changes.removed] == [(0, "old"), (1, "old"), (2, "old")]
    assert [(p.id, p.topic_id) for p in changes.added] == [(0, "new")]
    assert discoverer.highest_partition_id("a") == 0


def test_a_broker_that_still_shows_the_former_id_is_ignored():
    discoverer = Scripted()
    discoverer.see(*topic("a", 3, "old"))
    discoverer.see(*topic("a", 1, "new"))
    assert discoverer.see(*topic("a", 3, "old")) == Changes()


def test_an_id_that_comes_and_goes_is_no_recreation():
    discoverer = Scripted()
    discoverer.see(*topic("a", 1))
    assert discoverer.see(*topic("a", 1, "first")) == discoverer.see(*topic("a", 1)) == Changes()
    assert discoverer.see(*topic("a", 1, "second")).recreated == ("a",)


def test_named_topics_never_list_the_cluster():
    discoverer = Scripted(Topics.named("a", "b"))
    discoverer.get_all_topics = None
    changes = discoverer.see(*topic("a", 1), *topic("c", 1))
    assert changes == Changes(added=(Partition("a", 0),), missing=("b",))


def test_only_matches_are_described():
    discoverer = Scripted(Topics.matching(".*a", exclude="ba"))
    discoverer.see(*(Partition(name, 0) for name in ("a", "ab", "ba", "__a")))
    discoverer.try_round(only=["ab", "ca"])
    assert discoverer.asked == [["a"], ["ca"]]


def test_transient_failures_are_retried_and_logged_once(caplog):
    discoverer, failures = Scripted(), [TransientError("down")] * 3

    def fail():
        if failures:
            raise failures.pop()

    discoverer.before = fail
    assert discoverer.see(*topic("a", 1)).added
    assert len(discoverer.asked) == 4
    assert len(caplog.records) == 1


def test_a_round_whose_rule_fails_changes_nothing():
    discoverer = Scripted(rule=lambda *_: 7)
    with pytest.raises(ConfigError):
        discoverer.see(*topic("a", 1))
    assert discoverer.seen_partitions() == []


class TestWakeup:
    @pytest.fixture
    def discoverer(self):
        discoverer = Scripted(
            retry=tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(TransientError),
                wait=tenacity.wait_fixed(999),
            )
        )
        discoverer.listing = topic("a", 1)
        yield discoverer
        discoverer.before = lambda: None
        assert discoverer.discover_partitions() == topic("a", 1), "the woken round left a trace"

    def test_is_sticky_and_one_shot(self, discoverer):
        discoverer.wakeup()
        discoverer.wakeup()
        with pytest.raises(WakeupError):
            discoverer.discover_changes()
        assert discoverer.asked == []

    def test_ends_a_round_that_does_not_notice_it(self, discoverer):
        discoverer.before = discoverer.wakeup
        with pytest.raises(WakeupError):
            discoverer.discover_changes()

    def test_ends_the_wait_before_a_retry(self, discoverer):
        def fail():
            threading.Timer(0.05, discoverer.wakeup).start()
            raise TransientError("down")

        discoverer.before = fail
        with pytest.raises(WakeupError):
            discoverer.discover_changes()

    def test_ends_a_blocked_call_from_a_signal_handler(self, discoverer):
        never = threading.Event()

        def block():
            in_background(lambda: os.kill(os.getpid(), signal.SIGUSR1))
            never.wait()

        discoverer.before = lambda: discoverer.wakeup_event.call(block)
        previous = signal.signal(signal.SIGUSR1, lambda *_: discoverer.wakeup())
        try:
            with pytest.raises(WakeupError):
                discoverer.discover_changes()
        finally:
            signal.signal(signal.SIGUSR1, previous)
            never.set()


def test_closed_outranks_wakeup_and_reopening_keeps_the_ledger():
    discoverer = Scripted()
    discoverer.see(*topic("a", 1))
    discoverer.close()
    discoverer.close()
    discoverer.wakeup()
    with pytest.raises(ClosedError):
        discoverer.discover_changes()
    with discoverer:
        with pytest.raises(WakeupError):
            discoverer.discover_changes()
        assert discoverer.discover_partitions() == []
