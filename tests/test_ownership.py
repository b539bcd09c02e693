import pytest
from hypothesis import given
from hypothesis import strategies as st

from discovery import ConfigError, Partition, ownership

TENANTS = [Partition(f"tenant-{n:03}", 0) for n in range(100)]
rules = st.sampled_from(list(ownership.RULES.values()))


@pytest.mark.parametrize(
    ("topic", "starts"),
    [
        ("a", [1, 3, 4, 7]),
        ("orders", [0, 3, 3, 3]),
        ("test-topic", [0, 0, 5, 4]),
        ("payments.v1", [0, 0, 0, 4]),
        ("polygenelubricants", [0, 0, 0, 0]),
        ("événements", [2, 2, 6, 6]),
        ("📦-log", [2, 0, 3, 0]),
    ],
)
def test_flink_gives_the_owners_that_flink_does(topic, starts):
    assert [ownership.flink(topic, 0, count) for count in (3, 4, 7, 8)] == starts


@pytest.mark.parametrize(
    ("topic", "digest"),
    [
        ("a", 0x40F89E395B66422F),
        ("orders", 0xD5ACEBE867B47F4D),
        ("tenant-000", 0xBC848C6BC1337FD4),
        ("événements", 0x81BFA26D01B33CDD),
    ],
)
def test_spread_never_changes(topic, digest):
    """The digests are those of `printf %s TOPIC | b2sum -l 64`."""
    for count in (3, 8, 31, 1000):
        assert ownership.spread(topic, 5, count) == (digest + 5) % count


def test_modulo_ignores_the_topic():
    assert [ownership.modulo(t, id, 3) for t in "ab" for id in range(4)] == [0, 1, 2, 0] * 2


@given(rules, st.text(), st.integers(1, 200), st.integers(1, 50))
def test_one_topic_is_shared_within_one_partition_of_even(rule, topic, partitions, count):
    shares = ownership.shares((Partition(topic, id) for id in range(partitions)), count, rule)
    sizes = [shares[index] for index in range(count)]
    assert sum(sizes) == partitions
    assert max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize(("count", "busiest"), [(8, 20), (31, 9), (32, 9)])
def test_spread_shares_one_partition_tenants(count, busiest):
    shares = ownership.shares(TENANTS, count, ownership.spread)
    assert len(shares) >= 0.85 * count
    assert max(shares.values()) <= busiest


def test_the_other_rules_can_put_every_tenant_on_one_worker():
    assert len(ownership.shares(TENANTS, 31, ownership.flink)) == 1
    assert ownership.shares(TENANTS, 8, ownership.modulo) == {0: 100}


@pytest.mark.parametrize("answer", [-1, 4, None, "0", 0.5])
def test_a_rule_that_names_no_worker_is_refused(answer):
    with pytest.raises(ConfigError, match="index from 0 to 3"):
        ownership.owner_of(Partition("a", 0), 4, lambda *_: answer)


@pytest.mark.parametrize(
    ("busiest", "total", "count", "lopsided"),
    [(100, 100, 2, True), (10, 10, 4, True), (3, 3, 4, False), (30, 100, 4, False)],
)
def test_lopsided(busiest, total, count, lopsided):
    assert ownership.is_lopsided(busiest, total, count) is lopsided
