import subprocess
import sys
import threading
from pathlib import Path

import pytest
from confluent_kafka import Message
from confluent_kafka.serialization import IntegerDeserializer, MessageField, SerializationContext

from discovery.runtime.waiting import in_background
from tests.connectors.kafka.applications import offsets, worker_on
from tests.support import wait_until


def test_a_stuck_tenant_blocks_no_other_and_holds_bounded_memory(kafka, name):
    stuck, well, release = f"{name}-in-stuck", f"{name}-in-well", threading.Event()
    seen = {(stuck, 0): [], (stuck, 1): [], (stuck, 2): [], (well, 0): []}
    kafka.create_topic(stuck, 3)
    kafka.create_topic(well)
    for partition in range(3):
        kafka.produce(stuck, [b"x" * 500] * 5000, partition)

    def handler(batch):
        assert batch.partition.topic == well or release.wait(90)
        seen[batch.partition.topic, batch.partition.id] += [record.offset() for record in batch]

    with worker_on(kafka, name, bounded=False, channel_records=2000, batch_size=100) as worker:
        running = in_background(lambda: worker.run(handler, threads=3))
        wait_until(lambda: worker.status().channel.size > 1000)
        kafka.produce(well, [b"y"] * 5000)
        wait_until(lambda: offsets(kafka, name) == dict.fromkeys(seen, 0) | {(well, 0): 5000})
        channel = worker.status().channel
        assert channel.size + channel.in_flight <= 2000
        release.set()
        wait_until(lambda: offsets(kafka, name) == dict.fromkeys(seen, 5000), 60)
        worker.stop()
        running.result(30)
    assert list(seen.values()) == [list(range(5000))] * 4


def test_an_existing_deserializer_works_unchanged(kafka, name):
    kafka.create_topic(f"{name}-in")
    kafka.produce(f"{name}-in", [(1234).to_bytes(4, "big")])
    with worker_on(kafka, name) as worker:
        (record,) = [record for batch in worker for record in batch]
    context = SerializationContext(record.topic(), MessageField.VALUE, record.headers())
    assert type(record) is Message
    assert IntegerDeserializer()(record.value(), context) == 1234


TYPED = """
from typing import assert_type
from confluent_kafka import Message
from connectors.files import FileSource, Line
from connectors.kafka import KafkaSource
from discovery import Batch, Shard, Topics, Worker

def of_messages(batch: Batch[Message]) -> None: ...
def of_lines(batch: Batch[Line]) -> None: ...

async def main() -> None:
    assert_type(Worker(FileSource("."), Topics.named("a"), Shard(0, 1)), Worker[Line])
    with Worker(KafkaSource({}), Topics.named("a"), Shard(0, 1)) as worker:
        assert_type(worker.poll(), Batch[Message] | None)
        for batch in worker:
            for record in batch:
                assert_type(record, Message)
        async for batch in worker:
            assert_type(batch[0], Message)
        worker.run(of_messages)
        worker.run(of_lines)  # type: ignore[arg-type]
"""


@pytest.mark.slow
def test_mypy_sees_the_message_type_through_the_worker(tmp_path):
    (program := tmp_path / "typed.py").write_text(TYPED)
    # --strict also fails if the ignored error does not occur.
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", program]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
