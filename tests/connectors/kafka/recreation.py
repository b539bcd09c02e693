"""What every test of a recreated topic does and expects."""

import pytest

from discovery import TopicRecreated
from tests.connectors.kafka.workers import numbered

OLD = numbered("old", 50)
NEW_LENGTHS = pytest.mark.parametrize("length", [10, 80], ids=["shorter", "longer"])


def recreate(cluster, topic, length):
    cluster.recreate_topic(topic)
    cluster.produce(topic, values := numbered("new", length))
    return values


def assert_reads_the_new_topic_whole(app, values):
    """Ahead of the event the reader may have run into the new topic; after it, all is in order."""
    event = app.until_event(TopicRecreated)

    def since_the_event():
        return [item for item in app.seen[app.seen.index(event) :] if isinstance(item, str)]

    app.until(lambda: values[-1] in since_the_event())
    assert since_the_event() == values
    assert app.events(TopicRecreated) == [event]
