from unittest.mock import Mock

import pytest

from connectors.kafka.reader.rebuilder import ConsumerRebuilder
from discovery import ConfigError, TransientError


@pytest.fixture
def rebuilder():
    rebuilder = ConsumerRebuilder(lambda overrides: ("fetcher", overrides))
    assert rebuilder.poll({}, now=0, timeout=30) == ("fetcher", {})
    return rebuilder


def test_a_fetcher_is_kept_until_its_overrides_change(rebuilder):
    assert rebuilder.poll({}, 1e9, 30) is None
    assert rebuilder.poll({"wait": 25}, 1e9, 30) == ("fetcher", {"wait": 25})


@pytest.mark.parametrize(("topics", "patience"), [(1, 30), (200, 1)])
def test_abandoned_topics_are_forgotten_sooner_when_they_are_many(rebuilder, topics, patience):
    rebuilder.note_abandoned(topics, now=100)
    assert rebuilder.poll({}, 99.9 + patience, 30) is None
    assert rebuilder.poll({}, 100 + patience, 30)


def test_a_topic_that_is_read_again_cancels_the_forgetting_but_not_a_demand(rebuilder):
    rebuilder.note_abandoned(1, now=100)
    rebuilder.note_abandoned(0, now=101)
    assert rebuilder.poll({}, 200, 30) is None
    rebuilder.demand()
    rebuilder.note_abandoned(0, now=201)
    assert rebuilder.poll({}, 201, 30)


def test_only_a_passing_failure_is_tried_again():
    rebuilder = ConsumerRebuilder(Mock(side_effect=[TransientError("down"), "fetcher"]))
    assert [rebuilder.poll({}, 0, 30) for _ in range(2)] == [None, "fetcher"]
    with pytest.raises(ConfigError):
        ConsumerRebuilder(Mock(side_effect=ConfigError("wrong"))).poll({}, 0, 30)
