"""The store, the look-ups and the reader each have a thread, and run at the same time."""

import gc
import gzip
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from connectors.files import FileSource, logfile
from discovery import Commit, Partition, Shard, Topics, ownership
from tests.connectors.files.support import append, read_all


@pytest.fixture
def connection(log, tmp_path):
    log.write_bytes(b"a\n")
    made = FileSource(tmp_path, "g").connection(Topics.named("t"), Shard(0, 1), ownership.modulo)
    with made.discoverer, closing(made.reader):
        made.store.open()
        yield made


def test_commits_do_not_wait_while_an_archive_is_unpacked(connection, log, monkeypatch):
    [partition] = connection.discoverer.discover_changes().added
    connection.reader.assign({partition: 0})
    [fetched] = connection.reader.read(10, 0)
    log.rename(log.with_name("0.log.2"))
    log.with_name("0.log.1.gz").write_bytes(gzip.compress(b"b\n"))
    append(log, b"c\n")
    unpacking, go_on, copy = threading.Event(), threading.Event(), shutil.copyfileobj

    def copy_slowly(*files):
        unpacking.set()
        assert go_on.wait(60)
        copy(*files)

    def commit():
        connection.store.write({partition: Commit(fetched.next_offset)})
        return connection.store.read([partition])

    monkeypatch.setattr("shutil.copyfileobj", copy_slowly)
    with ThreadPoolExecutor(2) as threads:
        lookup = threads.submit(connection.discoverer.discover_changes)
        try:
            assert unpacking.wait(30)
            assert threads.submit(commit).result(10) == {partition: Commit(2)}
        finally:
            go_on.set()
        lookup.result()
    assert read_all(log) == [b"b", b"c"]


def test_a_look_up_that_outlasts_the_reader_leaves_no_file_open(connection, log):
    connection.discoverer.discover_changes()
    connection.reader.close()
    gc.collect()
    spare = logfile.spare_descriptors()
    log.with_name("1.log").write_bytes(b"a\n")
    [late] = connection.discoverer.discover_changes().added
    assert connection.offsets.latest([late]) == {late: 2}
    assert connection.offsets.latest([Partition("t", 1, topic_id="replaced")]) == {}
    assert logfile.spare_descriptors() == spare


def test_a_commit_outlasts_a_fork_by_another_thread(connection, monkeypatch):
    [partition] = connection.discoverer.discover_changes().added
    fsync = os.fsync

    def fork():
        if not (child := os.fork()):
            os._exit(0)
        return os.waitpid(child, 0)[1]

    def fork_meanwhile(descriptor):
        with ThreadPoolExecutor(1) as threads:
            assert threads.submit(fork).result(30) == 0
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fork_meanwhile)
    assert connection.store.write({partition: Commit(2)}) == {}
    assert connection.store.read([partition]) == {partition: Commit(2)}
