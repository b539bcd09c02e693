"""A worker at default settings outlasts its only broker's restart, death or freeze."""

import pytest

from discovery import CommitError, Disconnected, Reconnected, TopicDeleted, Topics, Worker
from tests.connectors.kafka.outages import Feed, contact
from tests.connectors.kafka.workers import ALONE, Application, offsets_of, source_for, under


@pytest.mark.parametrize("fault", ["stop", "kill", "freeze"])
def test_a_worker_says_once_that_it_is_cut_off_and_once_that_it_is_back(
    fragile_kafka, name, fault, caplog, capfd
):
    old, new = Feed(fragile_kafka, f"{name}-old"), Feed(fragile_kafka, f"{name}-new")
    fragile_kafka.create_topic(f"{name}-old")
    with Application(source_for(fragile_kafka, name), under(name), defaults=True) as app:
        app.until_read(*old.write())
        getattr(fragile_kafka, fault)()
        app.until_event(Disconnected)
        assert not app.worker.status().connected
        fragile_kafka.heal()
        fragile_kafka.create_topic(f"{name}-new")
        app.until_read(*old.write(), *new.write())
        app.until_event(Reconnected)
        app.worker.commit()
        assert app.worker.status().connected
    assert (old.as_read_by(app), new.as_read_by(app)) == (old.values, new.values)
    assert offsets_of(fragile_kafka, name) == {(f"{name}-old", 0): 200, (f"{name}-new", 0): 100}
    assert contact(app) == [Disconnected, Reconnected]
    assert not app.events(TopicDeleted)
    assert [caplog.text.count(words) for words in ("cut off", "back in touch")] == [1, 1]
    assert capfd.readouterr() == ("", "")


def test_a_commit_that_cannot_be_made_raises_and_is_made_later(fragile_kafka, name):
    fragile_kafka.create_topic(name)
    fragile_kafka.produce(name, ["a"])
    with Worker(source_for(fragile_kafka, name), Topics.named(name), ALONE) as worker:
        batch = worker.poll(30)
        with fragile_kafka.frozen():
            batch.ack()
            with pytest.raises(CommitError, match="not confirmed"):
                worker.commit(timeout=1)
        worker.commit(timeout=30)
        assert offsets_of(fragile_kafka, name) == {(name, 0): 1}


def test_an_error_on_a_background_thread_reaches_the_caller(fragile_kafka, name):
    def error_cb(_):
        raise ZeroDivisionError

    fragile_kafka.create_topic(name)
    worker = Worker(source_for(fragile_kafka, error_cb=error_cb), Topics.named(name), ALONE)
    with worker:
        fragile_kafka.kill()
        with pytest.raises(ZeroDivisionError):
            worker.poll(30)
        assert (worker.status().state, worker.status().error) == ("failed", "ZeroDivisionError")
