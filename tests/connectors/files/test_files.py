import codecs
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from connectors.files import FileSource
from discovery import (
    CommitError,
    ConfigError,
    DataLossError,
    End,
    Shard,
    SourceError,
    Start,
    TopicRecreated,
    Topics,
    TopicUnreadable,
    Tuning,
    Worker,
)
from discovery.runtime.waiting import in_background
from tests.connectors.files.support import append, read_all, replace, rewrite, take, worker_on
from tests.support import wait_until


@pytest.mark.parametrize("bom", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_endings_and_a_bom_are_no_part_of_a_value(log, bom, ending):
    values = ["é".encode(), b"", b" a\rb ", b"\xff\x00"]
    log.write_bytes(bom + b"".join(value + ending for value in values))
    assert read_all(log) == values
    append(log, b"more" + ending)
    assert read_all(log) == [b"more"]


@pytest.mark.parametrize("before", [[], [b"one"]])
def test_a_half_written_line_waits_for_its_end(log, before, caplog):
    log.write_bytes(b"".join(value + b"\n" for value in before) + b"ha")
    with worker_on(log, tuning=Tuning(lag_interval=0.05)) as worker:
        assert take(worker, len(before)) == before
        append(log, b"lf\r")
        assert worker.poll(0.3) is None
        wait_until(lambda: "only once it ends" in caplog.text)
        append(log, b"\n")
        assert take(worker, 1) == [b"half"]
    assert caplog.text.count("only once it ends") == 1


def test_a_bounded_read_leaves_a_half_written_line_for_the_next(log):
    log.write_bytes(b"one\ntw")
    assert read_all(log) == [b"one"]
    append(log, b"o\n")
    assert read_all(log) == [b"two"]


def test_very_long_lines_come_whole(log):
    values = [b"x" * size for size in (5_000_000, 1, 2**18 - 1, 2**18, 2**18 + 1, 2)]
    log.write_bytes(b"\n".join([*values, b""]))
    assert read_all(log) == values


@pytest.mark.parametrize("ending", [b"\n", b""])
def test_a_line_past_the_limit_is_refused_and_not_skipped(log, tmp_path, ending):
    log.write_bytes(b"x" * 100 + b"\n")
    with worker_on(log, source=FileSource(tmp_path, "g", max_line_bytes=100)) as worker:
        assert take(worker, 1) == [b"x" * 100]
        append(log, b"y" * 101 + ending)
        with pytest.raises(SourceError, match=r"0\.log.* longer than 100 bytes.*max_line_bytes"):
            take(worker, 1)
    append(log, b"" if ending else b"\n")
    assert read_all(log) == [b"y" * 101]


@pytest.mark.parametrize("running", [True, False], ids=["running", "down"])
@pytest.mark.parametrize("count", [1, 3, 9], ids=["shorter", "as long", "longer"])
@pytest.mark.parametrize(("change", "first"), [(replace, b"old"), (rewrite, b"new")])
def test_another_file_is_read_from_its_start(log, change, first, count, running):
    log.write_bytes(b"old\n" * 3)
    log.with_name("1.log").write_bytes(b"neighbour\n")
    new, events = [first, *[b"new"] * (count - 1)], []
    with worker_on(log, on_event=events.append) as worker:
        take(worker, 4)
        if running:
            change(log, b"\n".join([*new, b""]))
            assert take(worker, count) == new
            assert TopicRecreated in map(type, events)
    if not running:
        change(log, b"\n".join([*new, b""]))
    assert read_all(log) == ([] if running else new)


def test_a_file_that_is_emptied_and_filled_again_is_read_from_its_start(log):
    log.write_bytes(b"old\n")
    with worker_on(log) as worker:
        take(worker, 1)
        os.truncate(log, 0)
        assert worker.poll(0.3) is None
        append(log, b"new\nnew\n")
        assert take(worker, 2) == [b"new", b"new"]


@pytest.mark.parametrize("running", [True, False], ids=["running", "down"])
@pytest.mark.parametrize("count", [0, 3, 9], ids=["shorter", "as long", "longer"])
def test_a_rewrite_behind_the_same_header_and_inode_is_never_skipped(log, count, running):
    log.write_bytes(b"header\n" + b"old\n" * 3)
    with worker_on(log) as worker:
        take(worker, 4)
        if running:
            rewrite(log, b"header\n" + b"new\n" * count)
            with pytest.raises(DataLossError, match="cut back"):
                take(worker, 1)
    rewrite(log, b"header\n" + b"new\n" * count)
    for _ in range(2):  # A failed run's closing commit must not erase the evidence.
        with pytest.raises(DataLossError, match="cut back"):
            read_all(log)
    assert read_all(log, on_data_loss="continue") == [b"header", *[b"new"] * count]
    assert read_all(log) == []


def test_an_offset_inside_a_line_is_an_error(log):
    log.write_bytes(b"one\ntwo\n")
    with pytest.raises(DataLossError):
        read_all(log, start=Start.offsets({("t", 0): 2}))


def test_a_vanished_file_is_reported_and_resumes_when_it_returns(log):
    log.write_bytes(b"one\n")
    log.with_name("1.log").write_bytes(b"neighbour\n")
    events = []
    with worker_on(log, on_event=events.append) as worker:
        take(worker, 2)
        away = log.rename(log.with_name("0.log.1"))
        wait_until(lambda: worker.poll(0.02) or isinstance(events[-1], TopicUnreadable))
        assert "0.log" in events[-1].error
        append(away, b"two\n")
        away.rename(log)
        assert take(worker, 1) == [b"two"]
        wait_until(lambda: not worker.status().unreadable)


def test_other_files_are_passed_over(log):
    for name in ("0.log", "0.log.1", "00.log", ".1.log", "notes.txt"):
        log.with_name(name).write_text(f"{name}\n")
    log.with_name("2.log").mkdir()
    os.mkfifo(log.with_name("3.log"))
    assert read_all(log) == [b"0.log"]


def test_a_pattern_passes_over_the_commits_and_topics_with_no_lines(log, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "0.log").touch()
    log.write_bytes(b"one\n")
    read_all(log)
    with Worker(FileSource(tmp_path), Topics.matching(".*"), Shard(0, 1)) as worker:
        assert [partition.topic for partition in worker.assignment()] == ["t"]
        assert not worker.status().unreadable


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("0.log", "one\n".encode("utf-16"), "save it as UTF-8"),
        ("a.log", b"one\n", r"0\.log, 1"),
        ("0.log", b"one\rtwo\r", "ends in LF or CRLF"),
        ("0.log", b"", "no line"),
    ],
)
def test_files_that_cannot_be_read_as_they_are_name_the_cause(log, name, data, message):
    log.with_name(name).write_bytes(data)
    with pytest.raises(SourceError, match=message):
        read_all(log)


def test_a_missing_folder_fails_the_open(tmp_path):
    with pytest.raises(SourceError, match=r"absent.*No such file"):
        read_all(tmp_path / "absent" / "t" / "0.log")


@pytest.mark.parametrize("name", ["../t", "a/b", "/etc", "..", ".commits"])
def test_a_topic_cannot_name_a_path(tmp_path, name):
    with pytest.raises(ConfigError, match="not a topic"):
        Worker(FileSource(tmp_path), Topics.named(name), Shard(0, 1))


def test_shards_that_commit_at_once_keep_each_others_offsets(log):
    for partition in range(4):
        log.with_name(f"{partition}.log").write_bytes(b"line\n" * 20)

    def commit_every_line(index):
        with worker_on(log, "../g", (index, 4), end=End.latest(), tuning=Tuning(batch_size=1)) as w:
            for _ in w:
                w.commit()

    for shard in [
        in_background(lambda index=index: commit_every_line(index)) for index in range(4)
    ]:
        shard.result(60)
    assert read_all(log, group="../g") == []
    assert sorted(path.name for path in log.parent.parent.iterdir()) == [".commits", "t"]


@pytest.mark.parametrize("damage", ["", "[]", '{"commits": [{"topic": "t"}]}'])
def test_a_damaged_commit_file_is_not_taken_for_a_new_group(log, tmp_path, damage):
    log.write_bytes(b"one\n")
    read_all(log)
    (tmp_path / ".commits" / "g.json").write_text(damage)
    with pytest.raises(SourceError, match=r"g\.json' is damaged"):
        read_all(log)


def test_commits_can_go_to_another_folder(log, tmp_path):
    log.write_bytes(b"one\n")
    (tmp_path / ".commits").touch()
    with pytest.raises(CommitError, match="commits_path"):
        read_all(log)
    source = FileSource(tmp_path, "g", commits_path=tmp_path / ".elsewhere")
    assert [read_all(log, source=source) for _ in range(2)] == [[b"one"], []]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "-X path="),
        ({"path": ".", "pth": "."}, "no setting 'pth'"),
        ({"path": ".", "max.line.bytes": "1M"}, "must be a number"),
        ({"path": ".", "group.id": ""}, "must be a name"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        FileSource.from_settings(settings)


def test_the_command_reads_files_and_resumes(log, tmp_path):
    def consume():
        program = Path(sysconfig.get_path("scripts"), "partition-discovery")
        source = ["--source", "files", "-X", f"path={tmp_path}", "-X", "suffix=.jsonl", "-G", "g"]
        command = [sys.executable, program, "consume", *source, "-t", "t", "--end", "latest"]
        output = subprocess.check_output(command, timeout=60)
        return [json.loads(line)["value"] for line in output.splitlines()]

    append(log.with_suffix(".jsonl"), b"one\r\ntwo\n")
    assert consume() == ["one", "two"]
    append(log.with_suffix(".jsonl"), b"three\n")
    assert consume() == ["three"]
