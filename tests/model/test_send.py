import pytest

from discovery import Batch, ConfigError, Partition, PlainRecord

PARTITION = Partition("in", 0)


@pytest.fixture
def batch():
    return Batch(PARTITION, [PlainRecord(PARTITION, 0, b"")])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"value": "secret\ud800"}, "value .* character 6 is a surrogate"),
        ({"key": "secret\udce9"}, "key .* surrogate"),
        ({"headers": {"caf\udce9": b""}}, "header name .* surrogate"),
        ({"headers": [("h", "secret\udce9")]}, "header value .* surrogate"),
        ({"headers": {"a\0b": b""}}, "NUL"),
        ({"topic": "caf\udce9"}, "not a topic's name"),
        ({"topic": "a\0b"}, "not a topic's name"),
    ],
)
def test_text_that_cannot_be_written_is_refused_at_the_call(batch, arguments, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        batch.send(**{"topic": "out", "value": b""} | arguments)
    assert "secret" not in str(refusal.value)
    assert batch.outputs == []


def test_other_text_is_kept_as_it_was_given(batch):
    batch.send("out", "é😀", "é", {"é": "é"})
    (output,) = batch.outputs
    assert (output.value, output.key, output.headers) == ("é😀", "é", [("é", "é")])
