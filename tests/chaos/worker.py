"""One worker process at default settings. It journals each batch before it finishes it."""

import logging
import os
import signal
import sys
import threading
import time
from itertools import count, groupby

from connectors.kafka import KafkaSource
from discovery import Batch, Shard, Topics, Worker, ownership

GROUP = "chaos"
PLANTS = ("loss", "disorder", "hang")
_PLANTED_BATCH = 1


def main(servers: str, index: str, shards: str, journal_path: str, plant: str = "") -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(message)s")
    journal = os.open(journal_path, os.O_WRONLY | os.O_APPEND)
    numbers = count(1)

    def handle(batch: Batch) -> None:
        time.sleep(0.002)  # So that kills land in the middle of batches.
        stretches = _stretches(batch)
        if next(numbers) == _PLANTED_BATCH and plant:
            stretches = _spoil(stretches, plant)
        where = f"{os.getpid()} {batch.partition.topic} {batch.partition.id}"
        lines = (f"{where} {life} {start} {stop}\n" for life, start, stop in stretches)
        os.write(journal, "".join(lines).encode())

    source = KafkaSource({"bootstrap.servers": servers, "group.id": GROUP})
    shard = Shard(int(index), int(shards))
    worker = Worker(source, Topics.matching(r"tenant-\d+"), shard, rule=ownership.spread)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: worker.stop())
    with worker:
        print("open", flush=True)
        worker.run(handle)


def _stretches(batch: Batch) -> list[tuple[int, int, int]]:
    """Each run of consecutive offsets, with the topic's life that its values name."""
    records = [(int(record.value().split()[0]), record.offset()) for record in batch]
    stretches = []
    for (life, _), run in groupby(enumerate(records), lambda r: (r[1][0], r[1][1] - r[0])):
        offsets = [offset for _, (_, offset) in run]
        stretches.append((life, offsets[0], offsets[-1] + 1))
    return stretches


def _spoil(stretches: list[tuple[int, int, int]], plant: str) -> list[tuple[int, int, int]]:
    (life, start, stop), *rest = stretches
    if plant == "hang":
        threading.Event().wait()
    late = [(life, start, start + 1)] if plant == "disorder" else []
    return [(life, start + 1, stop), *late, *rest]


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
