"""librdkafka's mock cluster, in a process of its own, for what one real broker cannot serve."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

PATTERN = "tenant-.*"
_PARTITIONS = 4  # It gives every topic that many.


@contextmanager
def mock_cluster(partitions: int) -> Iterator[dict]:
    """Give the job of following all its topics."""
    names = [f"tenant-{number}" for number in range(partitions // _PARTITIONS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", __name__], **pipes) as host:
        servers = host.stdout.readline().strip()
        for start in range(0, len(names), 250):  # A client slows down as it meets more topics.
            creator = Producer({"bootstrap.servers": servers, "log_level": 0})
            for name in names[start : start + 250]:
                creator.list_topics(name, timeout=30)
        yield {
            "servers": servers,
            "pattern": PATTERN,
            "partitions": dict.fromkeys(names, _PARTITIONS),
        }


if __name__ == "__main__":
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = owner.list_topics(timeout=10).brokers.values()
    print(f"{broker.host}:{broker.port}", flush=True)
    sys.stdin.read()
