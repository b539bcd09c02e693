"""The main job, as a check that any program can be put through."""

from contextlib import ExitStack

from discovery import ownership
from tests.cli.running import started


def check_main_job(kafka, name, program, workers=3, **options):
    """`program SHARD` must print `topic partition offset value` for its share of tenant-.*."""
    prefix = f"tenant-{name}"
    expected = [{} for _ in range(workers)]
    sizes = {}

    def fill(topic, partitions):
        (kafka.grow_topic if topic in sizes else kafka.create_topic)(topic, partitions)
        sizes[topic] = partitions
        for id in range(partitions):
            lines = expected[ownership.spread(topic, id, workers)].setdefault((topic, id), [])
            values = {n: f"{id}.{n}".encode() for n in range(len(lines), len(lines) + 200)}
            kafka.produce(topic, values.values(), id)
            lines += [f"{offset} {value}" for offset, value in values.items()]

    def read_by(process):
        read = {}
        for line in process.lines():
            if name in line:
                topic, id, rest = line.split(" ", 2)
                read.setdefault((topic, int(id)), []).append(rest)
        return read

    def catch_up():
        for process, share in zip(processes, expected, strict=True):
            process.wait_until(lambda process=process, share=share: read_by(process) == share)

    kafka.create_topic(f"not-{prefix}")
    kafka.produce(f"not-{prefix}", ["no tenant's"])
    # A partition for each, so that every worker is known to run before the rest is created.
    fill(f"{prefix}-early", workers)
    with ExitStack() as stack:
        stack.callback(lambda: [kafka.delete_topic(topic) for topic in sizes])
        processes = []
        for index in range(workers):
            env = {"KAFKA_SERVERS": kafka.servers, "PYTHONHASHSEED": str(index + 1)}
            starting = started(f"{index}/{workers}", program=program, env=env, **options)
            processes.append(stack.enter_context(starting))
        catch_up()
        fill(f"{prefix}-late", 1)
        fill(f"{prefix}-later", 4)
        catch_up()
        fill(f"{prefix}-early", workers + 2)
        fill(f"{prefix}-late", 3)
        catch_up()
        assert [process.stop() for process in processes] == [0] * workers
        assert [read_by(process) for process in processes] == expected
