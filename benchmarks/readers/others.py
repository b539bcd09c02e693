"""aiokafka and the frameworks. They run in an environment of their own."""

import os

from benchmarks.readers.job import until_sigterm

_TUNED = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}


def aiokafka(job, sink):
    import asyncio

    from aiokafka import AIOKafkaConsumer

    tuned = {
        "check_crcs": False,
        "max_poll_records": 1000,
        "metadata_max_age_ms": 1000,
        "heartbeat_interval_ms": 500,
        "fetch_max_wait_ms": 100,
    }

    async def main():
        consumer = AIOKafkaConsumer(
            bootstrap_servers=job.servers,
            group_id=job.group,
            auto_offset_reset="earliest",
            **(tuned if job.tuned else {}),
        )
        consumer.subscribe(pattern=f"^{job.pattern}$")
        running = until_sigterm()
        async with consumer:
            while running:
                for records in (await consumer.getmany(timeout_ms=100)).values():
                    sink([record.value for record in records])

    asyncio.run(main())


def quix(job, sink):
    from quixstreams import Application

    app = Application(
        broker_address=job.servers,
        consumer_group=job.group,
        auto_offset_reset="earliest",
        consumer_extra_config=_TUNED if job.tuned else {},
        loglevel="ERROR",
        state_dir=os.environ["PARTITION_DISCOVERY_RUN_DIR"],  # The benchmark's scratch folder.
    )
    for name in job.partitions:
        topic = app.topic(name, value_deserializer="bytes")
        app.dataframe(topic).update(lambda value: sink([value]))
    app.run()


def bytewax(job, sink):
    from bytewax import operators
    from bytewax.connectors.kafka import KafkaSource
    from bytewax.dataflow import Dataflow
    from bytewax.testing import TestingSink, run_main

    flow = Dataflow("benchmark")
    source = KafkaSource([job.servers], job.partitions, add_config=_TUNED if job.tuned else {})
    messages = operators.input("read", flow, source)
    nothing = operators.flat_map_batch(
        "sink", messages, lambda batch: sink([message.value for message in batch]) or []
    )
    operators.output("drop", nothing, TestingSink([]))
    run_main(flow)
