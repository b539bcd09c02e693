"""Workers at default settings while one of three nodes is lost, and after it returns."""

from contextlib import ExitStack

import pytest

from discovery import Disconnected, Reconnected, Shard, Topics
from tests.connectors.kafka.outages import Feed, contact
from tests.connectors.kafka.workers import Application, offsets_of, source_for


@pytest.mark.parametrize("fault", ["stop", "kill", "freeze"])
def test_workers_follow_the_leaders_and_the_coordinator_away_and_back(three_nodes, name, fault):
    three_nodes.create_topic(name, partitions=3)
    three_nodes.elect_preferred_leaders()
    feeds = [Feed(three_nodes, name, partition) for partition in range(3)]
    lost = three_nodes.coordinator()
    assert lost in {three_nodes.leader(name, partition) for partition in range(3)}

    def write_read_and_commit():
        for feed, app in zip(feeds, apps, strict=True):
            feed.write()
            app.until(lambda: feed.as_read_by(app) == feed.values, timeout=60)  # noqa: B023
        ends = {(name, partition): len(feed.values) for partition, feed in enumerate(feeds)}
        apps[0].until(lambda: offsets_of(three_nodes, name) == ends, timeout=60)

    with ExitStack() as stack:
        source, topics = source_for(three_nodes, name), Topics.matching(name)
        apps = [
            stack.enter_context(Application(source, topics, Shard(index, 3), defaults=True))
            for index in range(3)
        ]
        write_read_and_commit()

        getattr(three_nodes, fault)(lost)
        apps[0].until(lambda: three_nodes.coordinator() not in (lost, -1))
        write_read_and_commit()
        for app in apps:
            app.until(lambda: app.worker.status().connected)  # noqa: B023
            assert contact(app) in ([], [Disconnected], [Disconnected, Reconnected])

        # The stand-in lives on, so only its answers tell a client that it has stepped down.
        three_nodes.heal()
        three_nodes.elect_preferred_leaders()
        assert three_nodes.coordinator() == lost
        write_read_and_commit()
        for app in apps:
            app.until(lambda: contact(app)[-1:] != [Disconnected])  # noqa: B023
