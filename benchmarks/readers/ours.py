"""partition-discovery at its default settings, through each way of taking batches."""

import signal

from connectors.kafka import KafkaSource
from discovery import Hints, Monitoring, Shard, Topics, Worker, ownership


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


def threaded(job, sink, is_slow=lambda batch: True):
    """With a nap, the handler waits as it would for a database."""
    import threading
    import time

    lock = threading.Lock()

    def handle(batch):
        if job.nap and is_slow(batch):
            time.sleep(job.nap * len(batch) / 1000)
        with lock:
            sink([record.value() for record in batch])

    with _worker(job) as worker:
        worker.run(handle, threads=job.threads)


def slow_at_first(job, sink):
    """Prints the size of each batch that it is slow with, and later reads at full speed."""
    import threading
    import time

    lock, slow_until = threading.Lock(), None

    def is_slow(batch):
        nonlocal slow_until
        with lock:
            slow_until = slow_until or time.monotonic() + job.slow_seconds
            if slow := time.monotonic() < slow_until:
                print("slow", len(batch), flush=True)
        return slow

    threaded(job, sink, is_slow)


def sending(job, sink):
    """Each record has an output of 200 times its size."""

    def handle(batch):
        values = [record.value() for record in batch]
        for value in values:
            batch.send(job.output, value * 200)
        sink(values)

    with _worker(job) as worker:
        worker.run(handle)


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
