"""partition-discovery at its default settings, through each way of taking batches."""

import signal

from connectors.kafka import KafkaSource
from discovery import Hints, Monitoring, Shard, Topics, Tuning, Worker, ownership


def _worker(job, **options) -> Worker:
    worker = Worker(
        KafkaSource(job.kafka_settings()),
        Topics.matching(job.pattern),
        Shard(*job.shard),
        rule=ownership.spread,
        hints=job.hints and Hints(**job.hints),
        **options,
    )
    signal.signal(signal.SIGTERM, lambda *_: worker.stop())
    return worker


def loop(job, sink, **options):
    with _worker(job, **options) as worker:
        for batch in worker:
            sink([record.value() for record in batch])


def unmonitored(job, sink):
    loop(job, sink, monitoring=Monitoring(info_file=False))


def relaxed(job, sink):
    """What idling costs without prompt fencing, fresh lag, an info file and short fetches."""
    job.settings["fetch.wait.max.ms"] = 1000
    tuning = Tuning(heartbeat_interval=60, lag_interval=60)
    loop(job, sink, tuning=tuning, monitoring=Monitoring(info_file=False))


def scraped(job, sink):
    """With its info file, and its metrics fetched by the benchmark."""
    loop(job, sink, monitoring=Monitoring(http=f"127.0.0.1:{job.http_port}"))


def hinted_only(job, sink):
    loop(job, sink, discovery_interval=3600)


def poll(job, sink):
    with _worker(job) as worker:
        while batch := worker.poll():
            sink([record.value() for record in batch])
            batch.ack()


def run(job, sink):
    with _worker(job) as worker:
        worker.run(lambda batch: sink([record.value() for record in batch]))


def sleeping(job, sink):
    """A handler that waits, as for a database."""
    import threading
    import time

    lock = threading.Lock()

    def handle(batch):
        time.sleep(job.nap * len(batch) / 1000)
        with lock:
            sink([record.value() for record in batch])

    with _worker(job) as worker:
        worker.run(handle, threads=job.threads)


def async_for(job, sink):
    import asyncio

    async def main():
        async with _worker(job) as worker:
            async for batch in worker:
                sink([record.value() for record in batch])

    asyncio.run(main())


def run_async(job, sink):
    import asyncio

    async def handle(batch):
        sink([record.value() for record in batch])

    async def main():
        async with _worker(job) as worker:
            await worker.run_async(handle)

    asyncio.run(main())
