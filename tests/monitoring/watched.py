"""Workers on the memory cluster, and the ways in which an operator looks at them."""

import os
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from discovery import Monitoring, Shard, Topics, Tuning, Worker
from discovery.monitoring.info import decode
from discovery.monitoring.metrics import PREFIX
from discovery.testing import MemoryCluster, MemorySource
from tests.support import wait_until

QUICK = {"lag_interval": 0.05, "commit_interval": 0.05, "deletion_grace": 0.1}


def cluster_with(records=0, **partitions):
    cluster = MemoryCluster()
    for topic, count in partitions.items():
        cluster.create_topic(topic, count)
        cluster.produce(topic, ["value"] * records)
    return cluster


def make_worker(cluster, group="billing", *, topics=None, on_data_loss="fail", **monitoring):
    return Worker(
        MemorySource(cluster, group),
        topics or Topics.matching("(?s).*"),
        Shard(0, 1),
        on_data_loss=on_data_loss,
        discovery_interval=0.05,
        tuning=Tuning(**QUICK),
        monitoring=Monitoring(**monitoring),
    )


def finish(worker, records):
    while records > 0:
        batch = worker.poll(30)
        records -= len(batch)
        batch.ack()


def get(port, path):
    try:
        response = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}", timeout=30)
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def samples(text, name):
    families = text_string_to_metric_families(text)
    return [s for family in families for s in family.samples if s.name == PREFIX + name]


def metric(worker, name):
    (sample,) = samples(get(worker.http_port, "/metrics")[1], name)
    return sample.value


def run_dir():
    return Path(os.environ["PARTITION_DISCOVERY_RUN_DIR"])


def info_path(worker):
    return run_dir() / f"{worker.status().instance}.info"


def info_when(worker, condition=bool):
    """The worker's pairs, once they meet `condition`."""
    path = info_path(worker)

    def look():
        pairs = decode(path.read_text()) if path.exists() else None
        return pairs if pairs and condition(pairs) else None

    return wait_until(look)
