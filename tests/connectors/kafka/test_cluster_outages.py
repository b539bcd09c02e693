"""Starting beside a lost node, and outlasting the loss of all three."""

from discovery import Disconnected, Reconnected, TopicDeleted, Topics
from tests.connectors.kafka.outages import Feed, contact
from tests.connectors.kafka.workers import Application, offsets_of, source_for


def test_a_worker_opens_while_the_coordinator_has_just_frozen(three_nodes, name):
    three_nodes.create_topic(name, partitions=3)
    feeds = [Feed(three_nodes, name, partition) for partition in range(3)]
    written = [value for feed in feeds for value in feed.write()]
    three_nodes.freeze(three_nodes.coordinator())
    with Application(source_for(three_nodes, name), Topics.named(name), defaults=True) as app:
        app.until_read(*written)
    assert sorted(app.values) == sorted(written)
    assert offsets_of(three_nodes, name) == {(name, partition): 100 for partition in range(3)}


def test_a_worker_outlasts_the_death_of_the_whole_cluster(three_nodes, name):
    three_nodes.create_topic(name)
    feed = Feed(three_nodes, name)
    with Application(source_for(three_nodes, name), Topics.matching(name), defaults=True) as app:
        app.until_read(*feed.write())
        for node in three_nodes.nodes:
            three_nodes.kill(node)
        app.until_event(Disconnected)
        three_nodes.heal()
        app.until_read(*feed.write())
        app.until_event(Reconnected)
    assert app.values == feed.values
    assert offsets_of(three_nodes, name) == {(name, 0): 200}
    assert contact(app) == [Disconnected, Reconnected]
    assert not app.events(TopicDeleted)
