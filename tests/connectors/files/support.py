"""Reading the topic `t`, and changing its files."""

from connectors.files import FileSource
from discovery import End, Shard, Topics, Worker
from tests.support import wait_until


def worker_on(log, group="g", shard=(0, 1), source=None, **options):
    source = source or FileSource(log.parent.parent, group)
    return Worker(source, Topics.named("t"), Shard(*shard), discovery_interval=0.05, **options)


def read_all(log, **options):
    with worker_on(log, end=End.latest(), **options) as worker:
        return [line.value() for batch in worker for line in batch]


def take(worker, count):
    values = []

    def enough():
        if batch := worker.poll(0.02):
            values.extend(line.value() for line in batch)
            batch.ack()
        return len(values) >= count

    wait_until(enough)
    return values


def append(log, data):
    with log.open("ab") as file:
        file.write(data)


def rewrite(log, data):
    """New content under the same inode, as after copytruncate or when an inode is reused."""
    with log.open("r+b") as file:
        file.write(data)
        file.truncate()


def replace(log, data):
    log.with_name("next").write_bytes(data)
    log.with_name("next").replace(log)
