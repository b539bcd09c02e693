"""Children that a handler starts behave as they do in any program."""

import sys
from pathlib import Path

import pytest

from tests.cli.running import run

ROOT = Path(__file__).parents[2]
every_way = pytest.mark.parametrize("how", [1, 4, "async"])


def said(*arguments):
    """The different lines that the eight batches gave."""
    done = run(*arguments, program=(sys.executable, "-m", "tests.worker.forking"), cwd=ROOT)
    assert (done.code, done.stdout.count("\n")) == (0, 8), done
    return set(done.stdout.splitlines())


@every_way
def test_pools_and_subprocesses_work_and_end(how):
    assert said("pools", how) == {"-15"}


@every_way
def test_a_sigterm_right_after_the_fork_is_not_lost(how):
    assert said("terminate_at_once", how) == {"-15"}


def test_the_programs_own_handler_can_end_a_child_right_after_the_fork():
    assert said("terminate_at_once", 1, "exit") == {"7"}


@pytest.mark.parametrize(
    ("arguments", "handlers"),
    [
        ([1], "SIG_DFL default_int_handler"),
        ([4, "exit"], "exit_with_7 default_int_handler"),
        (["async"], "SIG_DFL _on_sigint"),
        (["async", "loop"], "_sighandler_noop _on_sigint"),
    ],
)
def test_a_child_has_the_programs_handlers_and_blocks_no_signal(arguments, handlers):
    assert said("show_handlers", *arguments) == {f"{handlers} 0"}


@pytest.mark.parametrize("handler", ["pools", "terminate_at_once"])
def test_the_same_under_the_run_command(kafka, name, handler):
    kafka.create_topic(name, 2)
    for partition in range(2):
        kafka.produce(name, ["a"], partition)
    options = "-b", kafka.servers, "-t", name, "-G", name, "--end", "latest", "--threads", 2
    done = run("run", f"tests.worker.forking:{handler}", *options, cwd=ROOT)
    assert (done.code, done.stdout) == (0, "-15\n-15\n"), done
    assert [offset for offset, _ in kafka.committed(name).values()] == [1, 1]


def test_threads_can_fork_at_once_beside_an_info_file():
    assert said("fork_beside_the_info_file", 4) == {"99"}


def test_a_child_that_tidies_up_leaves_the_info_file_and_its_lock(tmp_path):
    program = """
import os, pathlib, sys
from discovery.monitoring.folder import InfoFile, live_files
folder = pathlib.Path(sys.argv[1])
file = InfoFile(folder, "me")
file.write("text")
if not os.fork():
    del file
    sys.exit()
os.wait()
print(*[path.read_text() for path in live_files(folder)])
"""
    assert run(tmp_path, program=(sys.executable, "-c", program)).stdout == "text\n"
