from confluent_kafka import KafkaError, Message
from hypothesis import given
from hypothesis import strategies as st

from connectors.kafka.reader.poll_result import key_of, partition_getters, split

KEYS = st.tuples(st.sampled_from("abc"), st.integers(0, 2))


@given(st.lists(st.tuples(KEYS, st.booleans()), max_size=12))
def test_every_message_ends_up_with_its_own_partition_and_in_order(arrivals):
    messages = [
        Message(*key, offset, error=KafkaError(KafkaError._PARTITION_EOF) if is_end else None)
        for offset, (key, is_end) in enumerate(arrivals)
    ]
    records, errors = split(messages, partition_getters({key for key, _ in arrivals}))
    good = [message for message in messages if not message.error()]
    assert records == {key_of(r): [m for m in good if key_of(m) == key_of(r)] for r in good}
    assert errors == [message for message in messages if message.error()]
