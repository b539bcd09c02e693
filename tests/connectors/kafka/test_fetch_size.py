"""The choice of fetch sizes, with no broker."""

import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.kafka.reader.catch_up import largest_lags
from connectors.kafka.reader.fetch_size import (
    SMALL_FETCH,
    Backlog,
    Sample,
    fits_small_fetches,
    is_worth_changing,
    size_for,
)
from connectors.kafka.reader.probe import expansion_of

MB = 10**6


def backlog(round_trip=0.08, expansion=1.28, brokers=1, **changes):
    """Of 1 KB records in 10 partitions, for a handler that does nothing."""
    fields = {"partitions": 10, "lag": 1e9, "record_bytes": 1000, "demand": 1e7}
    return Backlog(
        Sample(round_trip, expansion, brokers), **fields | {"bandwidth": math.inf} | changes
    )


def scales(least, most):
    return st.floats(math.log(least), math.log(most)).map(math.exp)


BACKLOGS = st.builds(
    backlog,
    round_trip=scales(1e-5, 1),
    expansion=scales(1, 3000),
    brokers=st.integers(1, 12),
    partitions=scales(1, 10_000).map(round),
    record_bytes=scales(1, 1e6),
    demand=scales(0.1, 1e8),
    bandwidth=scales(1e4, 1e11),
)


@given(BACKLOGS)
def test_one_fetch_from_every_broker_unpacks_to_at_most_70_mib(backlog):
    size = size_for(backlog)
    assert 0 < size.per_partition <= size.per_broker
    assert size.per_broker * backlog.sample.brokers * backlog.sample.expansion <= 70 * 2**20


@given(BACKLOGS, st.floats(0.85, 1.15))
def test_a_size_is_kept_while_the_demand_only_wavers(backlog, factor):
    assert not is_worth_changing(
        size_for(backlog), replace(backlog, demand=backlog.demand * factor)
    )


def test_a_long_link_gets_large_fetches_and_loopback_small_ones():
    assert size_for(backlog()).per_broker > 50 * MB
    assert size_for(backlog(partitions=1)).per_partition > 50 * MB
    assert MB < size_for(backlog(round_trip=1e-4)).per_broker < 4 * MB


def test_a_slow_handler_gets_small_fetches_in_turns_even_on_a_long_link():
    size = size_for(backlog(demand=500))
    assert (size.per_broker < 2 * SMALL_FETCH, size.prefetch) == (True, 0)


def test_a_fetch_takes_about_a_second_of_a_narrow_link():
    narrow = backlog(bandwidth=MB)
    assert size_for(narrow).per_broker == MB
    assert is_worth_changing(size_for(backlog()), narrow)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param({"demand": 500}, {}, id="the handler speeds up"),
        pytest.param({}, {"demand": 500}, id="the handler slows down"),
        pytest.param({}, {"expansion": 10, "lag": 1}, id="the records compress better"),
        pytest.param({"partitions": 1000}, {"partitions": 1}, id="one backlog is left"),
        pytest.param({"partitions": 1}, {"partitions": 100}, id="too many to measure"),
    ],
)
def test_a_size_follows_a_real_change(before, after):
    assert is_worth_changing(size_for(backlog(**before)), backlog(**after))


def test_a_steady_flow_needs_large_fetches_only_on_a_long_link():
    fits = [fits_small_fetches(5 * MB, Sample(seconds, 1.3), 10) for seconds in (1e-4, 0.02)]
    assert fits == [True, False]


def test_the_last_of_a_backlog_is_not_worth_a_larger_fetch():
    assert not is_worth_changing(
        size_for(backlog(partitions=1000)), backlog(partitions=1, lag=5000)
    )


@pytest.mark.parametrize(
    ("sizes", "fetched", "expected"),
    [
        pytest.param([1_280_000], MB, 1.28, id="one batch above its share"),
        pytest.param([6000] * 8, 16_000, 3, id="a share of each"),
        pytest.param([1_280_000, 2 * MB], MB + 2000, 1000, id="one tenant compresses far better"),
        pytest.param([2 * MB, 6000], 4000, 1000, id="and it comes first"),
    ],
)
def test_the_expansion_is_that_of_the_worst_partition(sizes, fetched, expected):
    assert expansion_of(sizes, fetched, share=2000) == pytest.approx(expected)


def test_a_small_tenant_is_not_moved_with_the_backlogs():
    assert largest_lags({"a": 9000, "small": 3, "b": 70, "idle": 0}, kept=50) == ["b", "a"]
