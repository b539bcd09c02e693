"""Test a handler with no broker: pytest testing_handlers.py"""

import json

from discovery import Batch, End, PlainRecord, Shard, Topics, Worker
from discovery.testing import MemoryCluster, MemorySource


def total(batch: Batch[PlainRecord]) -> None:
    for record in batch:
        batch.send("totals", str(sum(json.loads(record.value() or b""))))


def test_a_bad_order_does_not_hold_up_the_rest() -> None:
    cluster = MemoryCluster()
    for topic in ("orders", "totals", "dead"):
        cluster.create_topic(topic)
    cluster.produce("orders", ["[1, 2]", "not JSON", "[10]"])

    source = MemorySource(cluster, group="billing")
    with Worker(source, Topics.named("orders"), Shard(0, 1), end=End.latest()) as worker:
        worker.run(total, dead_letter_topic="dead")

    assert [record.value() for record in cluster.records("totals")] == [b"3", b"10"]
    assert [record.value() for record in cluster.records("dead")] == [b"not JSON"]
    assert cluster.committed("billing") == {("orders", 0): 3}
