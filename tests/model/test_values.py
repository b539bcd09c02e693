import pickle
from datetime import datetime

import pytest

from discovery import (
    Batch,
    ConfigError,
    DataLossError,
    End,
    Partition,
    PlainRecord,
    Shard,
    Start,
    TopicMissing,
    Topics,
    Tuning,
)


def test_the_topic_id_takes_no_part_in_equality_or_order():
    assert {Partition("a", 0, topic_id="x")} == {Partition("a", 0, topic_id="y")}
    assert Partition("a", 2, topic_id="z") < Partition("a", 10) < Partition("b", 0)


@pytest.mark.parametrize(
    ("topics", "matching"),
    [
        (Topics.named("a", "__x"), ["a", "__x"]),
        (Topics.matching("a"), ["a"]),
        (Topics.matching(".*", exclude=".*-dlq"), ["a", "ab", "_b"]),
        (Topics.matching("__.*"), ["__x"]),
    ],
)
def test_patterns_match_whole_names_and_leave_internal_topics_out(topics, matching):
    assert [name for name in ("a", "ab", "a-dlq", "_b", "__x") if name in topics] == matching


def test_the_fingerprint_follows_the_subscription():
    assert Topics.named("a", "b").fingerprint == Topics.named("b", "a").fingerprint
    different = [Topics.named("a"), Topics.matching("a"), Topics.matching("a", exclude="b")]
    assert len({topics.fingerprint for topics in different}) == 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Shard(4, 4), "from 0 to 3"),
        (lambda: Shard(-1, 4), "from 0 to 3"),
        (lambda: Shard(0, 0), "at least 1"),
        (lambda: Shard("0", 4), "integers"),
        (lambda: Shard.parse("1"), "INDEX/COUNT"),
        (lambda: Topics.named(), "at least one"),
        (lambda: Topics.named(["a"]), "not a topic name"),
        (lambda: Topics.matching("*"), "not a regular expression"),
        (lambda: Topics.matching(b"a"), "not a regular expression"),
        (lambda: Topics.matching(""), "empty pattern"),
        (lambda: Start.timestamp(datetime(2027, 1, 1)), "time zone"),
        (lambda: End.timestamp(5), "time zone"),
        (lambda: Start.offsets({("a", 0): -1}), "integer from 0"),
        (lambda: Start.offsets({"ab": 1}), "mapping such as"),
        (lambda: Start.offsets([1]), "mapping such as"),
        (lambda: Tuning(batch_size=0), "above 0"),
        (lambda: Tuning(batch_size=1.5), "an integer"),
        (lambda: Tuning(commit_interval=float("nan")), "above 0"),
    ],
)
def test_bad_values_are_refused_with_the_cause(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def test_a_loss_can_cross_a_process_boundary():
    error = pickle.loads(pickle.dumps(DataLossError(Partition("a", 0), 10, 50, 100)))
    assert error.lost == range(10, 50)
    assert "offsets 10 to 49 of a[0]" in str(error)


def test_names_cannot_drive_a_terminal():
    assert "\x1b" not in f"{Partition(chr(27), 0)} {TopicMissing(chr(27))}"


def test_a_batch_is_a_sequence_of_its_records():
    partition = Partition("a", 0)
    batch = Batch(partition, [PlainRecord(partition, offset, b"") for offset in (3, 7)])
    assert (batch.first_offset, batch.next_offset, len(batch)) == (3, 8, 2)
    assert list(batch) == batch[:] == [batch[0], batch[-1]]
