"""ACLs: the required ACLs that docs/security.md lists, and life with one missing."""

import pytest

from connectors.kafka import KafkaPartitionDiscoverer, KafkaSource
from discovery import (
    CommitError,
    CommitFailed,
    Disconnected,
    DiscoveryError,
    End,
    Partition,
    SourceError,
    Start,
    TopicDeleted,
    Topics,
    TopicUnreadable,
    Worker,
)
from tests.connectors.kafka.workers import ALONE, Application, offsets_of, source_for, under


@pytest.fixture
def topics(secured_kafka, name):
    """Two topics with a record each. The user may use the group, but neither topic yet."""
    secured_kafka.grant("group", name)
    for letter in "ab":
        secured_kafka.create_topic(f"{name}-{letter}")
        secured_kafka.produce(f"{name}-{letter}", [f"{letter}0"])
    return f"{name}-a", f"{name}-b"


def source(cluster, group=None, **options):
    return KafkaSource(cluster.sasl_config() | ({"group.id": group} if group else {}), **options)


def unreadable(app):
    return [unavailable.topic for unavailable in app.worker.status().unreadable]


def test_discovery_needs_only_describe_on_the_topics(secured_kafka, name, topics):
    secured_kafka.grant("topic", topics[0], "describe")
    with KafkaPartitionDiscoverer(secured_kafka.sasl_config(), under(name), ALONE) as discoverer:
        assert discoverer.discover_partitions() == [Partition(topics[0], 0)]


def test_reading_without_a_group_needs_only_read_on_the_topics(secured_kafka, name):
    secured_kafka.grant("topic", f"{name}-", prefix=True)
    with Application(source(secured_kafka), under(name)) as app:
        secured_kafka.create_topic(f"{name}-late")
        secured_kafka.produce(f"{name}-late", ["a", "b"])
        app.until_read("a", "b")
    assert app.values == ["a", "b"]
    assert not app.events(Disconnected | TopicUnreadable)


def test_a_first_start_at_latest_needs_no_further_right(secured_kafka, name, topics):
    secured_kafka.grant("topic", topics[0])
    with Application(source(secured_kafka, name), under(name), start=Start.latest()) as app:
        secured_kafka.produce(topics[0], ["a1"])
        app.until_read("a1")
    assert app.values == ["a1"]
    assert offsets_of(secured_kafka, name) == {(topics[0], 0): 2}


def forward(cluster, name, use):
    """Read `name` to its end, and have the record reach `<name>.out` if the use writes."""

    def handle(batch):
        if use == "dead letters":
            raise ValueError("unfit")
        if use != "commits":
            batch.send(f"{name}.out", batch[0].value())

    reading = source(cluster, name, exactly_once=use == "exactly once")
    with Worker(reading, Topics.named(name), ALONE, end=End.latest()) as worker:
        worker.run(handle, dead_letter_topic=f"{name}.out" if use == "dead letters" else None)


COMMITTING = {("topic", "{}", "read"): "Read on the topic", ("group", "{}", "read"): "the group"}
WRITING = COMMITTING | {("topic", "{}.out", "write"): "Write on the topic"}
TRANSACTING = WRITING | {("transactional_id", "partition-discovery.{}.0", "write"): "transactional"}
RIGHTS = {
    "commits": COMMITTING,
    "send": WRITING,
    "dead letters": WRITING,
    "exactly once": TRANSACTING,
}


@pytest.mark.parametrize("use", RIGHTS)
def test_the_least_rights_are_enough_and_each_is_asked_for_by_name(secured_kafka, name, use, capfd):
    secured_kafka.create_topic(name)
    secured_kafka.create_topic(f"{name}.out")
    secured_kafka.produce(name, ["a"])
    rights = {(kind, to.format(name), op): says for (kind, to, op), says in RIGHTS[use].items()}
    for right in rights:
        secured_kafka.grant(*right)
    for right, says in rights.items():
        secured_kafka.revoke(*right)
        with pytest.raises(DiscoveryError, match=f"grant .*{says}"):
            forward(secured_kafka, name, use)
        assert not offsets_of(secured_kafka, name).get((name, 0))
        secured_kafka.grant(*right)

    forward(secured_kafka, name, use)
    assert offsets_of(secured_kafka, name) == {(name, 0): 1}
    assert capfd.readouterr() == ("", "")
    if use != "commits":
        with Application(source_for(secured_kafka), Topics.named(f"{name}.out")) as out:
            out.until_read("a")


def test_a_group_that_may_only_be_described_fails_the_open(secured_kafka, name):
    secured_kafka.create_topic(name)
    secured_kafka.grant("topic", name)
    secured_kafka.grant("group", name, "describe")
    with pytest.raises(SourceError, match="grant Read on the group"):
        Worker(source(secured_kafka, name), Topics.named(name), ALONE).open()


@pytest.mark.parametrize("exactly_once", [False, True], ids=["at least once", "exactly once"])
@pytest.mark.parametrize("visible", [True, False], ids=["describe only", "no right"])
def test_one_forbidden_topic_is_reported_while_the_others_flow(
    secured_kafka, name, topics, visible, exactly_once
):
    allowed, forbidden = topics
    secured_kafka.grant("topic", allowed)
    secured_kafka.grant("transactional_id", f"partition-discovery.{name}.0", "write")
    if visible:
        secured_kafka.grant("topic", forbidden, "describe")
    reading = source(secured_kafka, name, exactly_once=exactly_once)
    with Application(reading, Topics.named(*topics)) as app:
        event = app.until_event(TopicUnreadable)
        assert (event.topic, "grant Read" in event.error) == (forbidden, True)
        secured_kafka.produce(allowed, ["a1"])
        app.until(lambda: offsets_of(secured_kafka, name) == {(allowed, 0): 2})
        assert unreadable(app) == [forbidden]

        secured_kafka.grant("topic", forbidden)
        app.until_read("b0")
        app.until(lambda: not unreadable(app))
    assert sorted(app.values) == ["a0", "a1", "b0"]
    assert app.events(TopicUnreadable | Disconnected) == [event]
    assert offsets_of(secured_kafka, name) == {(allowed, 0): 2, (forbidden, 0): 1}


def test_a_revoked_topic_is_neither_a_deletion_nor_an_outage(secured_kafka, name, topics):
    kept, revoked = topics
    for topic in topics:
        secured_kafka.grant("topic", topic)
    with Application(source(secured_kafka, name), under(name)) as app:
        app.until(lambda: offsets_of(secured_kafka, name) == {(kept, 0): 1, (revoked, 0): 1})
        secured_kafka.revoke("topic", revoked)
        app.until_event(TopicUnreadable)
        app.let_rounds_pass(80)  # Past the deletion grace, a heartbeat and the wait for an outage.
        secured_kafka.produce(revoked, ["b1"])
        secured_kafka.produce(kept, ["a1"])
        app.until(lambda: offsets_of(secured_kafka, name)[kept, 0] == 2)
        app.worker.commit()
        assert unreadable(app) == [revoked]

        secured_kafka.grant("topic", revoked)
        app.until_read("b1")
    assert sorted(app.values) == ["a0", "a1", "b0", "b1"]
    assert not app.events(TopicDeleted | Disconnected)
    assert len(app.events(TopicUnreadable)) == 1


@pytest.mark.parametrize("visible", [True, False], ids=["describe only", "no right"])
def test_progress_on_a_revoked_topic_is_not_dropped_silently(secured_kafka, name, topics, visible):
    topic, events = topics[0], []
    secured_kafka.grant("topic", topic)
    if visible:
        secured_kafka.grant("topic", topic, "describe")
    worker = Worker(source(secured_kafka, name), under(name), ALONE, on_event=events.append)
    worker.open()
    batch = worker.poll(30)
    secured_kafka.revoke("topic", topic)
    batch.ack()
    with pytest.raises(CommitError, match=f"{topic}.*authoriz"):
        worker.commit()
    worker.poll(0)
    assert CommitFailed in map(type, events)
    with pytest.raises(CommitError, match=topic):
        worker.close()


def test_losing_the_group_ends_the_loop_with_what_to_grant(secured_kafka, name, topics):
    secured_kafka.grant("topic", topics[0])
    app = Application(source(secured_kafka, name), under(name)).__enter__()
    app.until(lambda: offsets_of(secured_kafka, name) == {(topics[0], 0): 1})
    secured_kafka.revoke("group", name)
    error = app.until_failed()
    assert isinstance(error, SourceError)
    assert "grant Read on the group" in str(error)
    app.close()
