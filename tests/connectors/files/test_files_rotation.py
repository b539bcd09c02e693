import bz2
import gzip
import json
import logging.handlers
import lzma
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from connectors.files import FileSource, logfile, partition_log
from discovery import (
    DataLossError,
    DataLost,
    End,
    Partition,
    Shard,
    SourceError,
    Start,
    TopicRecreated,
    Topics,
    Tuning,
    Worker,
)
from discovery.runtime.waiting import in_background
from tests.connectors.files.support import append, read_all, take, worker_on
from tests.support import wait_until

PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": bytes}


def lines(*values):
    return b"".join(value + b"\n" for value in values)


def numbered(log, number):
    return log.with_name(f"{log.name}.{number}")


def shift(log):
    """Make room for the number 1."""
    for old in sorted(log.parent.glob(f"{log.name}.*"), reverse=True):
        number, dot, ending = old.name.removeprefix(f"{log.name}.").partition(".")
        old.rename(numbered(log, f"{int(number) + 1}{dot}{ending}"))


def rotate(log, data=b""):
    shift(log)
    log.rename(numbered(log, 1))
    log.write_bytes(data)


def copytruncate(log, data=b""):
    shift(log)
    shutil.copyfile(log, numbered(log, 1))
    os.truncate(log, 0)
    append(log, data)


def compress(path, ending=".gz"):
    path.with_name(path.name + ending).write_bytes(PACKERS[ending](path.read_bytes()))
    path.unlink()


def rotate_and_compress(log, data):
    rotate(log, data)
    compress(numbered(log, 1))


def copytruncate_and_compress(log, data):
    copytruncate(log, data)
    compress(numbered(log, 1))


def rotate_and_compress_later(log, data):
    rotate(log, data)
    if numbered(log, 2).exists():
        compress(numbered(log, 2), ".xz")


def rotate_to(pattern):
    def rename(log, data):
        log.rename(log.with_name(pattern.format(len(list(log.parent.iterdir())))))
        log.write_bytes(data)

    return rename


SCHEMES = {
    "numbered": rotate,
    "counting upward": rotate_to("0.log.{}"),
    "dated": rotate_to("0.log-2027010{}"),
    "dated before the suffix": rotate_to("0.2027-01-0{}.log"),
    "copytruncate": copytruncate,
    "compress": rotate_and_compress,
    "delaycompress": rotate_and_compress_later,
    "copytruncate and compress": copytruncate_and_compress,
}


def rounds_pass(worker, count=2):
    goal = worker.status().counters.rounds + count
    wait_until(lambda: worker.status().counters.rounds >= goal)


@pytest.mark.parametrize(("size", "count", "pause"), [(1000, 300, 0.005), (8000, 20_000, 0)])
@pytest.mark.parametrize("timed", [False, True], ids=["by size", "by time"])
def test_pythons_rotating_handlers_lose_no_line(log, timed, size, count, pause):
    handler = (
        logging.handlers.TimedRotatingFileHandler(log, "S", backupCount=100)
        if timed
        else logging.handlers.RotatingFileHandler(log, maxBytes=size, backupCount=100)
    )
    values = [f"line number {number}" for number in range(count)]

    def write(values):
        for value in values:
            handler.emit(logging.makeLogRecord({"msg": value}))
            time.sleep(pause)

    source = FileSource(log.parent.parent, "g")
    with closing(handler), Worker(source, Topics.named("t"), Shard(0, 1)) as worker:
        writing = in_background(lambda: write(values))
        assert take(worker, count) == [value.encode() for value in values]
        writing.result()
    assert read_all(log) == []


@pytest.mark.parametrize("state", ["paused", "down"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_file_of_several_rotations_is_read_in_order(log, scheme, state):
    log.write_bytes(lines(b"header", b"read"))
    log.with_name("1.log").write_bytes(lines(b"neighbour"))
    expected = [b"unread"]

    def rotate_often():
        append(log, lines(b"unread"))
        for number in range(4):
            expected.extend(values := [b"header", b"file %d" % number])
            SCHEMES[scheme](log, lines(*values))

    with worker_on(log) as worker:
        take(worker, 3)
        if state == "paused":
            worker.pause(Partition("t", 0))
            rotate_often()
            append(log.with_name("1.log"), lines(b"flows"))
            assert take(worker, 1) == [b"flows"]
            worker.resume(Partition("t", 0))
            assert take(worker, len(expected)) == expected
    if state == "down":
        rotate_often()
        assert read_all(log) == expected
    assert read_all(log) == []


def test_rotations_are_followed_with_no_file_kept_open(log, monkeypatch):
    monkeypatch.setattr(logfile, "_MOST_OPEN", 0)
    log.write_bytes(lines(b"a"))
    with worker_on(log) as worker:
        take(worker, 1)
        append(log, lines(b"b"))
        rotate_and_compress(log, lines(b"c"))
        rotate(log, lines(b"d"))
        assert take(worker, 3) == [b"b", b"c", b"d"]


def test_a_closed_worker_keeps_no_file_open(log):
    log.write_bytes(lines(b"a"))
    spare = logfile.spare_descriptors()
    with worker_on(log) as worker:
        take(worker, 1)
        spare_while_open = logfile.spare_descriptors()
    assert logfile.spare_descriptors() > spare_while_open
    assert logfile.spare_descriptors() >= spare


def test_the_renamed_file_is_read_while_the_new_one_is_empty(log):
    with log.open("wb", buffering=0) as writer:
        writer.write(lines(b"a"))
        with worker_on(log, tuning=Tuning(deletion_grace=0.01)) as worker:
            rotate(log)
            rounds_pass(worker, 4)
            writer.write(b"b\nha")
            assert take(worker, 2) == [b"a", b"b"]
        writer.write(b"lf\n")
        assert read_all(log) == [b"half"]
        append(log, lines(b"new"))
        assert read_all(log) == [b"new"]


def test_a_writer_that_stays_with_the_renamed_file_loses_nothing(log):
    with log.open("wb", buffering=0) as writer:
        writer.write(lines(b"a"))
        with worker_on(log) as worker:
            take(worker, 1)
            rotate(log, lines(b"new"))
            rounds_pass(worker)
            writer.write(lines(b"late"))
            assert take(worker, 2) == [b"late", b"new"]
            writer.write(lines(b"very late"))
            assert take(worker, 1) == [b"very late"]
        writer.write(lines(b"while down"))
        append(log, lines(b"newer"))
        assert read_all(log) == [b"while down", b"newer"]


def test_a_rotated_files_last_line_needs_no_ending(log):
    log.write_bytes(b"a\nb")
    assert read_all(log) == [b"a"]
    rotate(log, b"alone")
    rotate(log, b"\xef\xbb\xbfc\n")
    assert read_all(log) == [b"b", b"alone", b"c"]
    assert read_all(log) == []


def test_a_bounded_read_ends_where_it_would_have_without_the_rotation(log):
    log.write_bytes(lines(*[b"a"] * 50))
    tuning = Tuning(batch_size=5, channel_records=5)
    with worker_on(log, end=End.latest(), tuning=tuning) as worker:
        append(log, lines(b"after"))
        rotate(log, lines(b"new"))
        rounds_pass(worker)
        assert [line.value() for batch in worker for line in batch] == [b"a"] * 50
    assert read_all(log) == [b"after", b"new"]


KILLED = """
import os, sys
from connectors.files import FileSource
from discovery import Shard, Topics, Tuning, Worker

source, singly = FileSource(sys.argv[1], "g"), Tuning(batch_size=1)
with Worker(source, Topics.named("t"), Shard(0, 1), tuning=singly) as worker:
    worker.poll(30).ack()
    print(flush=True)
    while (batch := worker.poll(30))[-1].value() != b"new":
        pass
    batch.ack()
    worker.commit()
    os._exit(9)
"""


@pytest.mark.parametrize("scheme", ["numbered", "copytruncate", "compress"])
def test_a_kill_after_the_switch_keeps_the_old_files_unfinished_lines(log, tmp_path, scheme):
    log.write_bytes(lines(b"finished"))
    with subprocess.Popen(
        [sys.executable, "-c", KILLED, tmp_path], stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        append(log, lines(b"unfinished"))
        SCHEMES[scheme](log, lines(b"new"))
    assert child.returncode == 9
    assert read_all(log) == [b"unfinished", b"new"]


@pytest.mark.parametrize("group", ["g", None])
def test_own_offsets_outlast_rotations(log, group):
    stored = {}

    def run(count):
        values = []
        start = Start.offsets(lambda partition: stored.get(partition.topic_id))
        with worker_on(log, group, start=start) as worker:
            yield
            while len(values) < count:
                batch = worker.poll(30)
                values += [line.value() for line in batch]
                stored[batch.partition.topic_id] = batch.next_offset
        yield values

    log.write_bytes(lines(b"a"))
    next(first := run(2))
    rotate(log, lines(b"b"))
    assert next(first) == [b"a", b"b"]
    append(log, lines(b"c"))
    rotate(log, lines(b"d"))
    assert list(run(2))[-1] == [b"c", b"d"]


def test_without_a_group_or_a_rotation_nothing_is_written(log, tmp_path):
    log.write_bytes(lines(b"a"))
    assert read_all(log, group=None) == [b"a"]
    assert list(tmp_path.iterdir()) == [log.parent]


def test_without_a_group_the_folder_need_not_be_writable(log, tmp_path, caplog):
    (tmp_path / ".commits").touch()
    log.write_bytes(lines(b"a"))
    with worker_on(log, None) as worker:
        copytruncate(log, lines(b"b"))
        assert take(worker, 2) == [b"a", b"b"]
    assert "will not outlast this run" in caplog.text


def test_files_rotated_before_the_first_start_stay_unread(log):
    log.write_bytes(lines(b"older"))
    rotate(log, lines(b"old"))
    rotate(log, lines(b"a"))
    assert read_all(log) == [b"a"]
    rotate_and_compress_later(log, lines(b"b"))
    assert read_all(log) == [b"b"]


def test_a_partition_that_came_and_rotated_while_the_group_was_down_is_read_whole(log):
    log.write_bytes(lines(b"a"))
    with worker_on(log) as worker:
        take(worker, 1)
        rounds_pass(worker)
    (late := log.with_name("1.log")).write_bytes(lines(b"b"))
    rotate(late, lines(b"c"))
    assert read_all(log) == [b"b", b"c"]


def test_a_group_that_stopped_before_its_first_line_reads_all_that_came_since(log):
    with worker_on(log) as worker:
        rounds_pass(worker)
    log.write_bytes(lines(b"a"))
    rotate(log, lines(b"b"))
    assert read_all(log) == [b"a", b"b"]


def test_a_successor_takes_over_the_offsets_of_a_worker_that_it_waited_for(log):
    log.write_bytes(lines(b"a"))
    with worker_on(log) as first:
        take(first, 1)
        copytruncate(log, lines(b"b"))
        with worker_on(log, shard=(0, 2)) as second:
            append(numbered(log, 1), lines(b"late"))
            assert sorted(take(first, 2)) == [b"b", b"late"]
            first.close()
            append(log, lines(b"c"))
            assert take(second, 1) == [b"c"]


@pytest.mark.parametrize(
    ("damage", "before", "after"),
    [
        (lambda log: numbered(log, 3).unlink(), [], [b"c", b"d", b"e"]),
        (lambda log: numbered(log, 2).unlink(), [b"b"], [b"d", b"e"]),
        (lambda log: numbered(log, 1).unlink(), [b"b", b"c"], [b"e"]),
        (lambda log: compress(numbered(log, 3), ".zst"), [], [b"c", b"d", b"e"]),
        (lambda log: compress(numbered(log, 2), ".zst"), [b"b"], [b"d", b"e"]),
        (lambda log: numbered(log, 2).rename(numbered(log, "2.gz")), [b"b"], [b"d", b"e"]),
    ],
    ids=["deleted", "second deleted", "third deleted", "zstd", "second zstd", "second damaged"],
)
def test_lines_that_cannot_be_had_are_reported_in_their_place(log, damage, before, after):
    log.write_bytes(lines(b"a"))
    read_all(log)
    append(log, lines(b"b"))
    for value in (b"c", b"d", b"e"):
        rotate(log, lines(value))
    damage(log)
    for expected in (before, []):
        with worker_on(log) as worker:
            assert take(worker, len(expected)) == expected
            with pytest.raises(DataLossError, match="removed before being read"):
                take(worker, 1)
    events = []
    assert read_all(log, on_data_loss="continue", on_event=events.append) == after
    assert [type(event) for event in events].count(DataLost) == 1


def test_an_archive_is_not_taken_for_a_finished_file_with_the_same_header(log):
    log.write_bytes(lines(b"header", b"a"))
    read_all(log)
    rotate(log, lines(b"header", b"b"))
    assert read_all(log) == [b"header", b"b"]
    for value in (b"c", b"d"):
        rotate_and_compress(log, lines(b"header", value))
    numbered(log, 3).unlink()
    assert read_all(log) == [b"header", b"c", b"header", b"d"]


def test_an_unreadable_archive_is_not_taken_for_a_finished_file_that_was_deleted(log):
    log.write_bytes(lines(b"a"))
    read_all(log)
    rotate(log, lines(b"b"))
    assert read_all(log) == [b"b"]
    rotate(log, lines(b"c"))
    rotate(log, lines(b"d"))
    compress(numbered(log, 1), ".zst")
    numbered(log, 3).unlink()
    with pytest.raises(DataLossError):
        read_all(log)
    assert read_all(log, on_data_loss="continue") == [b"d"]


def test_a_finished_dated_file_may_be_compressed_later_in_any_format(log):
    log.write_bytes(lines(b"a"))
    read_all(log)
    SCHEMES["dated"](log, lines(b"b"))
    assert read_all(log) == [b"b"]
    SCHEMES["dated"](log, lines(b"c"))
    compress(log.with_name("0.log-20270101"), ".zst")
    assert read_all(log) == [b"c"]


def test_dated_files_keep_their_order_when_an_older_one_is_compressed_later(log):
    log.write_bytes(lines(b"a"))
    read_all(log)
    for value in (b"b", b"c", b"d"):
        SCHEMES["dated"](log, lines(value))
    compress(log.with_name("0.log-20270102"))
    os.utime(log.with_name("0.log-20270102.gz"), (time.time() + 5,) * 2)
    assert read_all(log) == [b"b", b"c", b"d"]


def test_a_stray_file_in_utf_16_does_not_hold_up_the_search_for_a_copy(log):
    log.write_bytes(lines(b"a"))
    read_all(log)
    append(log, lines(b"b"))
    log.with_name("0.log-old").write_text("a\n", "utf-16")
    copytruncate(log, lines(b"c"))
    assert read_all(log) == [b"b", b"c"]


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_live_file_that_has_other_names_too_is_read(log, link):
    log.with_name("0.log.bak").write_bytes(lines(b"a"))
    for day in range(1, 20):  # Some come after the live name, in whatever order they are listed.
        os.link(log.with_name("0.log.bak"), log.with_name(f"0.log-202701{day:02}"))
        if day == 10:
            link(log.with_name("0.log.bak"), log)
    assert read_all(log) == [b"a"]


def test_lines_that_were_fetched_long_ago_and_never_finished_come_from_their_archive(
    log, monkeypatch
):
    monkeypatch.setattr(partition_log, "_LINGER", 0)
    log.write_bytes(lines(b"a"))
    with worker_on(log) as worker:
        assert worker.poll(30)
        wait_until(lambda: worker.status().partitions[0].committed == 0)
        rotate(log, lines(b"b"))
        wait_until(lambda: worker.status().channel.size == 1)
        rounds_pass(worker)
        compress(numbered(log, 1))
        append(log, lines(b"c"))
        rotate(log, lines(b"d"))
        wait_until(lambda: worker.status().channel.size == 3)
    assert read_all(log) == [b"a", b"b", b"c", b"d"]


def test_unfinished_lines_of_a_deleted_file_are_reported(log):
    log.write_bytes(lines(b"a"))
    with worker_on(log) as worker:
        assert worker.poll(30)
    rotate(log, lines(b"new"))
    numbered(log, 1).unlink()
    with pytest.raises(DataLossError):
        read_all(log)
    assert read_all(log, on_data_loss="continue") == [b"new"]


def test_a_file_that_vanished_while_the_worker_was_down_is_warned_of(log, caplog):
    log.write_bytes(lines(b"a"))
    read_all(log)
    rotate(log, lines(b"new"))
    numbered(log, 1).unlink()
    assert read_all(log) == [b"new"]
    assert "may be lost" in caplog.text


def test_a_deleted_file_is_read_to_its_end_before_the_one_that_replaces_it(log):
    log.write_bytes(lines(b"a"))
    events = []
    with worker_on(log, on_event=events.append) as worker:
        take(worker, 1)
        worker.pause("t")
        append(log, lines(b"unread"))
        log.unlink()
        log.write_bytes(lines(b"new"))
        rounds_pass(worker)
        worker.resume("t")
        assert take(worker, 2) == [b"unread", b"new"]
    assert TopicRecreated in map(type, events)


@pytest.mark.parametrize("size", [10, 10_000, 2**25])
@pytest.mark.parametrize("copies", [True, False], ids=["copytruncate", "truncate"])
def test_the_hole_that_a_truncation_leaves_is_skipped(log, size, copies):
    with log.open("wb", buffering=0) as writer:
        writer.seek(size)
        writer.write(lines(b"first"))
        with worker_on(log, tuning=Tuning(commit_interval=0.05, lag_interval=0.05)) as worker:
            assert take(worker, 1) == [b"first"]
            for number in range(3):
                copytruncate(log) if copies else os.truncate(log, 0)
                writer.write(lines(b"line %d" % number))
                assert take(worker, 1) == [b"line %d" % number]
        copytruncate(log) if copies else os.truncate(log, 0)
        writer.write(lines(b"while down"))
    assert read_all(log) == [b"while down"]
    assert read_all(log) == []


def test_a_huge_hole_is_not_read(log):
    with log.open("wb") as writer:
        writer.seek(2**40)
        writer.write(lines(b"a"))
    with worker_on(log) as worker:
        [line] = worker.poll(30)
    assert (line.offset(), line.value()) == (2**40, b"a")


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_line_that_a_truncation_splits_comes_whole(log, mode):
    with log.open(mode, buffering=0) as writer:
        writer.write(b"a\nha")
        assert read_all(log) == [b"a"]
        copytruncate(log)
        writer.write(b"lf\nb\n")
    assert read_all(log) == [b"half", b"b"]


def test_lines_read_between_the_copy_and_the_truncation_do_not_come_again(log):
    log.write_bytes(lines(b"a"))
    with worker_on(log) as worker:
        shutil.copyfile(log, numbered(log, 1))
        append(log, lines(b"b"))
        assert take(worker, 2) == [b"a", b"b"]
        log.write_bytes(lines(b"c"))
        assert take(worker, 1) == [b"c"]


def test_a_copy_of_the_whole_folder_resumes(tmp_path):
    (log := tmp_path / "here" / "t" / "0.log").parent.mkdir(parents=True)
    log.write_bytes(lines(b"never read"))
    rotate(log, lines(b"a"))
    read_all(log)
    append(log, lines(b"b"))
    rotate(log, lines(b"c"))
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert read_all(tmp_path / "there" / "t" / "0.log") == [b"b", b"c"]


def install(fixture, name, log):
    """Put a stored file in place, with the inodes that the files have here."""
    text = (Path(__file__).parent / "fixtures" / fixture).read_text()
    for entry in json.loads(COMMITS.read_text())["commits"]:
        inode = json.loads(entry["metadata"])["topic_id"].partition("-")[0]
        text = text.replace(inode, str(log.with_name(f"{entry['partition']}.log").stat().st_ino))
    (log.parent.parent / ".commits").mkdir(exist_ok=True)
    (log.parent.parent / ".commits" / name).write_text(text)


COMMITS = Path(__file__).parent / "fixtures" / "commits-format-1.json"


@pytest.fixture
def stored_logs(log):
    """Partition 0 is finished, 1 was only given a start, and 2 has a line that was fetched."""
    logs = [log.with_name(f"{id}.log") for id in range(3)]
    for id, each in enumerate(logs):
        each.write_bytes(lines(*(b"%d %s" % (id, word) for word in (b"one", b"two", b"three"))))
    install("commits-format-1.json", "g.json", log)
    return logs


@pytest.mark.parametrize("scheme", [None, "numbered", "copytruncate", "compress"])
def test_commits_of_format_1_resume(log, stored_logs, scheme):
    expected = [b"1 three", b"2 three"]
    if scheme:
        for each in stored_logs:
            append(each, lines(b"unread"))
            SCHEMES[scheme](each, lines(b"between"))
            SCHEMES[scheme](each, lines(b"new"))
        expected += [b"unread", b"between", b"new"] * 3
    values = [value for index in range(2) for value in read_all(log, shard=(index, 2))]
    assert sorted(values) == sorted(expected)
    assert read_all(log) == []


def test_commits_of_format_1_still_show_a_rewrite(log, stored_logs):
    log.write_bytes(lines(b"0 one", b"0 TWO", b"0 three"))
    with pytest.raises(DataLossError, match="cut back"):
        read_all(log)


def test_a_commit_in_a_rotated_file_of_format_1_resumes(log):
    for id in range(3):
        log.with_name(f"{id}.log").touch()
    install("rotated-commits-format-1.json", "g.json", log)
    install("rotated-files-format-1.json", "g@files.json", log)
    log.write_bytes(lines(b"one", b"two"))
    log.with_name("1.log").write_bytes(lines(b"three"))
    log.rename(numbered(log, 1))
    log.with_name("1.log").rename(log)
    append(log, lines(b"four"))
    with worker_on(log, end=End.latest()) as worker:
        found = [(line.offset(), line.value()) for batch in worker for line in batch]
    assert found == [(4, b"two"), (8, b"three"), (14, b"four")]


def test_a_later_format_is_refused(log, tmp_path, stored_logs):
    (tmp_path / ".commits" / "g.json").write_text('{"version": 2}')
    with pytest.raises(SourceError, match="format 2: upgrade"):
        read_all(log)
