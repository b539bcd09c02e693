from unittest.mock import Mock

import pytest

from connectors.kafka.reading.renewal import Renewal
from discovery import ConfigError, TransientError


@pytest.fixture
def renewal():
    renewal = Renewal(lambda role: ("pair", role))
    assert renewal.poll({}, now=0, timeout=30) == ("pair", {})
    return renewal


def test_a_pair_is_kept_until_its_role_changes(renewal):
    assert renewal.poll({}, 1e9, 30) is None
    assert renewal.poll({"wait": 25}, 1e9, 30) == ("pair", {"wait": 25})


@pytest.mark.parametrize(("topics", "patience"), [(1, 30), (200, 1)])
def test_abandoned_topics_are_forgotten_sooner_when_they_are_many(renewal, topics, patience):
    renewal.note_abandoned(topics, now=100)
    assert renewal.poll({}, 99.9 + patience, 30) is None
    assert renewal.poll({}, 100 + patience, 30)


def test_a_topic_that_is_read_again_cancels_the_forgetting_but_not_a_demand(renewal):
    renewal.note_abandoned(1, now=100)
    renewal.note_abandoned(0, now=101)
    assert renewal.poll({}, 200, 30) is None
    renewal.demand()
    renewal.note_abandoned(0, now=201)
    assert renewal.poll({}, 201, 30)


def test_only_a_passing_failure_is_tried_again():
    renewal = Renewal(Mock(side_effect=[TransientError("down"), "pair"]))
    assert [renewal.poll({}, 0, 30) for _ in range(2)] == [None, "pair"]
    with pytest.raises(ConfigError):
        Renewal(Mock(side_effect=ConfigError("wrong"))).poll({}, 0, 30)
