from confluent_kafka import KafkaError, Message
from hypothesis import given
from hypothesis import strategies as st

from connectors.kafka.reading.splitting import key_of, split, telling_apart

KEYS = st.tuples(st.sampled_from("abc"), st.integers(0, 2))


@given(st.lists(st.tuples(KEYS, st.booleans()), max_size=12))
def test_every_message_ends_up_with_its_own_partition_and_in_order(arrivals):
    messages = [
        Message(*key, offset, error=KafkaError(KafkaError._PARTITION_EOF) if is_end else None)
        for offset, (key, is_end) in enumerate(arrivals)
    ]
    runs, notices = split(messages, telling_apart({key for key, _ in arrivals}))
    records = [message for message in messages if not message.error()]
    assert runs == {key_of(r): [m for m in records if key_of(m) == key_of(r)] for r in records}
    assert notices == [message for message in messages if message.error()]
