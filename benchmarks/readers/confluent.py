"""confluent-kafka: the bare loop that is the limit, and its consumer groups."""

from confluent_kafka import Consumer, TopicPartition

from benchmarks.readers.job import until_sigterm

_TUNED = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}


def bare(job, sink):
    """No group, discovery, commits or error checks."""
    consumer = Consumer({"enable.auto.commit": False} | job.kafka_settings())
    consumer.assign(
        [TopicPartition(t, id, 0) for t, count in job.partitions.items() for id in range(count)]
    )
    _read(job, consumer, sink)


def checked(job, sink):
    """With our checks of each record, on one thread, and still with no discovery or commits."""
    from connectors.kafka.reader.poll_result import partition_getters, split

    keys = [(topic, id) for topic, count in job.partitions.items() for id in range(count)]
    consumer = Consumer({"enable.auto.commit": False, "check.crcs": True} | job.kafka_settings())
    consumer.assign([TopicPartition(*key, 0) for key in keys])
    getters = partition_getters(keys)
    while True:
        if messages := consumer.consume(1000, 0.01):
            for records in split(messages, getters)[0].values():
                sink([record.value() for record in records])


def listing(job, sink):
    """The least that finding topics within a second takes. It does nothing with the answers."""
    import threading
    import time

    from confluent_kafka.admin import AdminClient

    def keep_listing():
        admin = AdminClient(job.kafka_settings())
        while admin.list_topics(timeout=30):
            admin.poll(0)
            time.sleep(1)

    threading.Thread(target=keep_listing, daemon=True).start()
    bare(job, sink)


def asking(job, sink):
    """Also makes our other idle requests, as often: for topic ids, ends and commits."""
    import threading
    import time
    from itertools import count

    from confluent_kafka import TopicCollection
    from confluent_kafka.admin import AdminClient, OffsetSpec

    def keep_asking():
        admin, consumer = AdminClient(job.kafka_settings()), Consumer(job.kafka_settings())
        partitions = [TopicPartition(topic, 0) for topic in job.partitions]
        for second in count():
            answers = [*admin.describe_topics(TopicCollection([*job.partitions][:100])).values()]
            if second % 9 == 0:
                answers += admin.list_offsets(
                    dict.fromkeys(partitions, OffsetSpec.latest())
                ).values()
            if second % 13 == 0:
                consumer.committed(partitions, 30)
            for answer in answers:
                answer.result()
            time.sleep(1)

    threading.Thread(target=keep_asking, daemon=True).start()
    listing(job, sink)


def group(job, sink):
    tuned = _TUNED | {"topic.metadata.refresh.interval.ms": 1000, "heartbeat.interval.ms": 500}
    _subscribe(job, sink, tuned if job.tuned else {})


def kip848(job, sink):
    tuned = _TUNED | {"topic.metadata.refresh.interval.ms": 1000}
    _subscribe(job, sink, {"group.protocol": "consumer"} | (tuned if job.tuned else {}))


def _subscribe(job, sink, settings):
    consumer = Consumer(job.kafka_settings() | {"auto.offset.reset": "earliest"} | settings)
    consumer.subscribe([f"^{job.pattern}$"])
    _read(job, consumer, sink)


def _read(job, consumer, sink):
    while job.records:
        sink([message.value() for message in consumer.consume(1000, 0.01)])
    running = until_sigterm()
    while running:  # `consume` would wait for a full batch.
        if (message := consumer.poll(0.1)) is not None and not message.error():
            sink([message.value()])
    consumer.close()
