"""What the tests of handlers share: a filled memory cluster, and a worker over it."""

import tenacity

from discovery import End, Shard, Topics, Tuning, Worker
from discovery.testing import MemoryCluster, MemorySource

HANG = 30
THRICE = tenacity.Retrying(stop=tenacity.stop_after_attempt(3))


def filled(records=3, **partitions):
    """Topics `in-NAME` whose records count from 0, and the empty topics `out` and `dead`."""
    cluster = MemoryCluster()
    for topic in ("out", "dead"):
        cluster.create_topic(topic)
    for name, count in (partitions or {"a": 1}).items():
        cluster.create_topic(f"in-{name}", count)
        for partition in range(count):
            cluster.produce(f"in-{name}", map(str, range(records)), partition)
    return cluster


def worker_on(cluster, *, bounded=True, group="g", on_event=None, **tuning):
    return Worker(
        MemorySource(cluster, group),
        Topics.matching("in-.*"),
        Shard(0, 1),
        end=End.latest() if bounded else None,
        on_event=on_event,
        discovery_interval=0.05,
        tuning=Tuning(commit_interval=0.05, **tuning),
    )


def numbers(records):
    return [int(record.value()) for record in records]
