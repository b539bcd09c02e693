import select
import signal
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
from confluent_kafka import Producer

from tests.cli.running import TIMEOUT, run, started
from tests.cli.terminal import on_terminal, without_styles


@pytest.fixture
def consume(kafka, name):
    """The arguments that read a new topic of two partitions."""
    kafka.create_topic(name, 2)
    return "consume", "-b", kafka.servers, "-t", name


def send(kafka, topic, *records):
    producer = Producer(kafka.config)
    producer.list_topics(topic, timeout=TIMEOUT)
    for record in records:
        producer.produce(topic, partition=0, **record)
    assert producer.flush(TIMEOUT) == 0


def committed(kafka, name):
    return kafka.committed(name).get((name, 0), (0,))[0]


def test_prints_whole_records(kafka, name, consume):
    at = int(datetime.now(UTC).timestamp() * 1000)
    headers = [("h", b"1"), ("h", b"\xff"), ("none", None)]
    send(
        kafka,
        name,
        {"key": "k", "value": "é\n", "headers": headers, "timestamp": at},
        {"key": b"\x80", "value": None, "timestamp": at},
    )
    done = run(*consume, "--end", "latest")
    common = {"topic": name, "partition": 0, "timestamp": at}
    shown = [["h", "1"], ["h", {"base64": "/w=="}], ["none", None]]
    assert done.code == 0
    assert done.json_lines() == [
        common | {"offset": 0, "key": "k", "value": "é\n", "headers": shown},
        common | {"offset": 1, "key": {"base64": "gA=="}, "value": None, "headers": []},
    ]
    assert "\x1b" not in done.stderr


def test_reads_only_its_shard_and_resumes_from_the_group(kafka, name, consume):
    arguments = *consume, "-G", name, "--shard", "1/2", "--end", "latest", "--values", "-q"
    kafka.produce(name, ["other"], partition=0)
    for value in (b"first\x1b\xff", b"second"):
        kafka.produce(name, [value], partition=1)
        done = run(*arguments)
        assert (done.code, done.raw, done.stderr) == (0, value + b"\n", "")


def test_the_shard_can_come_from_the_environment(kafka, name, consume):
    for partition in (0, 1):
        kafka.produce(name, [str(partition)], partition)
    env = {"SHARD_INDEX": "1", "SHARD_COUNT": "2"}
    assert run(*consume, "--shard", "env", "--end", "latest", "--values", env=env).stdout == "1\n"


def test_reads_between_two_times(kafka, name, consume):
    now = int(datetime.now(UTC).timestamp())
    send(kafka, name, *({"value": str(n), "timestamp": (now + n) * 1000} for n in range(4)))
    start, end = (datetime.fromtimestamp(now + n, UTC).isoformat() for n in (1, 3))
    assert run(*consume, "--start", start, "--end", end, "--values").stdout == "1\n2\n"


def test_data_loss_stops_it_unless_accepted(kafka, name, consume):
    arguments = *consume, "-G", name, "--end", "latest", "--values", "-q"
    kafka.produce(name, "a")
    assert run(*arguments).stdout == "a\n"
    kafka.produce(name, "bcd")
    kafka.delete_records(name, 0, before=3)
    assert "--on-data-loss continue" in run(*arguments).error(1)
    assert run(*arguments, "--on-data-loss", "continue").stdout == "d\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_its_output_committed(kafka, name, consume, number):
    kafka.produce(name, "abc")
    with started(*consume, "-G", name, "-q") as command:
        command.wait_until(lambda: len(command.lines()) == 3)
        assert (command.stop(number), command.stderr) == (0, "")
    assert committed(kafka, name) == 3


@pytest.mark.parametrize(
    ("value", "finished"), [("idle", 1), ("x" * 500_000, 0)], ids=["idle", "busy"]
)
def test_a_closed_pipe_ends_it_and_only_written_records_count(
    kafka, name, consume, value, finished
):
    kafka.produce(name, [value])
    with started(*consume, "-G", name, "-q", stdout=subprocess.PIPE) as command:
        assert command.process.stdout.read(1) == b"{"
        command.process.stdout.close()
        assert (command.wait(), command.stderr) == (0, "")
    assert committed(kafka, name) == finished


def test_a_signal_ends_it_even_if_nothing_reads_the_pipe(kafka, name, consume):
    kafka.produce(name, ["x" * 500_000])
    with started(*consume, "-G", name, "-q", stdout=subprocess.PIPE) as command:
        assert select.select([command.process.stdout], [], [], TIMEOUT)[0]
        assert command.stop() == 1
        assert "nothing was reading the output" in command.stderr
    assert committed(kafka, name) == 0


def test_an_interrupted_bounded_read_is_no_success(kafka, name, consume):
    for partition in (0, 1):
        kafka.produce(name, ["x" * 500_000], partition)
    with started(*consume, "--end", "latest", stdout=subprocess.PIPE) as command:
        assert command.process.stdout.read(1) == b"{"
        command.process.terminate()
        assert command.process.stdout.read().count(b"\n") == 1
        assert command.wait() == 1
        assert "not complete" in command.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_a_failure_that_commits_nothing(kafka, name, consume):
    kafka.produce(name, "a")
    with (
        Path("/dev/full").open("wb") as full,
        started(*consume, "-G", name, stdout=full) as command,
    ):
        assert command.wait() == 1
        assert command.stderr.endswith("error: cannot write the output: No space left on device\n")
    assert committed(kafka, name) == 0


def test_a_bounded_read_shows_progress_on_a_terminal(kafka, name, consume):
    kafka.produce(name, map(str, range(2500)))
    code, shown, stdout = on_terminal(*consume, "--end", "latest", "--values", streams=["stderr"])
    assert (code, stdout.split()) == (0, list(map(str, range(2500))))
    assert "  0% 0 records" in without_styles(shown)
    assert "100% 2,500 records" in without_styles(shown)


def test_values_cannot_drive_a_terminal(kafka, name, consume):
    kafka.produce(name, ["\x1b]0;title\x07[bold]:smile:"])
    code, shown, _ = on_terminal(*consume, "--end", "latest", "--values")
    assert code == 0
    assert "\\x1b]0;title\\x07[bold]:smile:\n" in shown
    assert "\x07" not in shown
