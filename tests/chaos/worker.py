"""One worker process at default settings.

It journals each batch before it finishes it or, with exactly-once, sends a result for each record.
"""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import groupby

import msgspec

from connectors.kafka import KafkaSource
from discovery import Batch, Shard, SourceError, Topics, Worker, ownership
from tests.chaos.plan import Plan, is_poison
from tests.chaos.traffic import life_of

# What a spoiled worker reports in place of an offset, in every partition.
_MISREPORTS = {"loss": {0: []}, "double": {2: [2, 2]}, "disorder": {4: [5], 5: [4]}, "hang": {}}
PLANTS = tuple(_MISREPORTS)


def main(servers: str, shard: str, journal_path: str, plan_json: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(message)s")
    plan = msgspec.json.decode(plan_json, type=Plan)
    if plan.exactly_once:
        handle, dead_letter_topic = partial(_send_results, plan), plan.dead_letter_topic
    else:
        journal = os.open(journal_path, os.O_WRONLY | os.O_APPEND)
        handle, dead_letter_topic = partial(_write_journal, plan, journal), None

    config = {"bootstrap.servers": servers, "group.id": plan.group}
    source = KafkaSource(config, exactly_once=plan.exactly_once)
    topics = Topics.matching(rf"{plan.input_prefix}\d+")
    new_worker = partial(Worker, source, topics, Shard.parse(shard), rule=ownership.spread)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with closing(_opened(new_worker)) as worker:
        signal.signal(signal.SIGTERM, lambda *_: worker.stop())
        print("open", flush=True)
        worker.run(handle, dead_letter_topic=dead_letter_topic)


def _opened(new_worker: Callable[[], Worker]) -> Worker:
    """A worker that starts while no broker answers gives up, for its supervisor to try again."""
    while True:
        try:
            (worker := new_worker()).open()
            return worker
        except SourceError as error:
            if not str(error).startswith("cannot reach Kafka"):
                raise
            logging.warning("%s", error)


def _write_journal(plan: Plan, journal: int, batch: Batch) -> None:
    """Write a line for each run of consecutive offsets."""
    where, lines = f"{os.getpid()} {batch.partition.topic} {batch.partition.id}", []
    numbered = enumerate(_work_through(plan, batch))
    for (life, _), run in groupby(numbered, lambda r: (r[1][0], r[1][1] - r[0])):
        offsets = [offset for _, (_, offset) in run]
        lines.append(f"{where} {life} {offsets[0]} {offsets[-1] + 1}\n")
    os.write(journal, "".join(lines).encode())


def _send_results(plan: Plan, batch: Batch) -> None:
    # The key keeps the results of one input partition in one output partition, and so in order.
    key = f"{batch.partition.topic} {batch.partition.id}".encode()
    for life, offset in _work_through(plan, batch):
        # Sent even for a poison record, since what a failed attempt sent must never show.
        batch.send(plan.result_topic, f"{life} {offset}".encode(), key=key)
        if is_poison(offset):
            raise ValueError("a poison record")


def _work_through(plan: Plan, batch: Batch) -> Iterator[tuple[int, int]]:
    """Each record's offset, after the topic's life that its value names."""
    if "hang" in plan.plants:
        threading.Event().wait()
    if len(batch) > 1:  # The records of a failed batch come singly, and would take too long.
        time.sleep(0.002)  # So that kills land in the middle of batches.
    misreports = dict(item for plant in plan.plants for item in _MISREPORTS[plant].items())
    for record in batch:
        for offset in misreports.get(record.offset(), [record.offset()]):
            yield life_of(record.value()), offset


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
