"""Tenants come and go under one worker, in a process of its own, whose memory can be measured.

Takes the broker's address, and prints a measurement before and after a thousand tenants.
"""

import gc
import json
import logging
import os
import sys
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from connectors.kafka import KafkaSource
from discovery import TopicDeleted
from tests.brokers.topics import results
from tests.connectors.kafka.traffic import Traffic
from tests.connectors.kafka.workers import Application, numbered, under

WAVE = 200


class LineCounter(logging.Handler):
    lines = 0

    def emit(self, record):
        self.lines += 1


def come_and_go(app, config, tenants):
    admin, producer = AdminClient(config), Producer(config)
    results(admin.create_topics([NewTopic(tenant, 2) for tenant in tenants]))
    app.until(lambda: len(app.worker.assignment()) == 2 * len(tenants) + 1, timeout=90)
    for tenant in tenants:
        producer.produce(tenant, tenant, partition=0)
    assert producer.flush(60) == 0
    app.until_read(*tenants)
    results(admin.delete_topics(tenants))
    app.until(lambda: len(app.events(TopicDeleted)) >= len(tenants))
    assert sorted(app.values) == sorted(tenants)
    app.seen.clear()


def measure(app, traffic, log):
    app.until(lambda: traffic.topics() == {"tenant-stays"}, timeout=50)
    lines, rounds, requests = log.lines, app.worker.status().counters.rounds, traffic.requests()
    app.let_rounds_pass(30)
    rounds, requests = app.worker.status().counters.rounds - rounds, traffic.requests() - requests
    gc.collect()
    statm = Path("/proc/self/statm")
    pages = int(statm.read_text().split()[1]) if statm.exists() else 0
    return {
        "objects": len(gc.get_objects()),
        "blocks": sys.getallocatedblocks(),
        "resident": pages * os.sysconf("SC_PAGE_SIZE"),
        "files": len(list(Path("/dev/fd").iterdir())),
        "lines": lines,
        "idle_lines": log.lines - lines,
        "metadata_per_round": requests["Metadata"] / rounds,
        "bytes_per_round": requests["received"] / rounds,
    }


def main(servers):
    config, traffic = {"bootstrap.servers": servers, "log_level": 0}, Traffic()
    logger = logging.getLogger("discovery")
    logger.setLevel(logging.INFO)
    logger.addHandler(log := LineCounter())
    source = KafkaSource(config | traffic.settings | {"group.id": "churn"})
    with Application(source, under("tenant")) as app:
        # The first waves fill the worker's fixed-size memory of departed partitions.
        for waves in range(3), range(3, 8):
            for wave in waves:
                come_and_go(app, config, numbered("tenant-", WAVE, first=wave * WAVE))
            print(json.dumps(measure(app, traffic, log)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
