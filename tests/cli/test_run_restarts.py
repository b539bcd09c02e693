import sys

from tests.cli.running import run


def test_a_shard_that_cannot_be_started_is_tried_again_while_the_others_go_on(tmp_path):
    (tmp_path / "t").mkdir()
    for partition in range(2):
        (tmp_path / "t" / f"{partition}.log").write_text("a\n")
    first_start_fails = """
import errno, os, subprocess
from discovery.cli.app import main
popen = subprocess.Popen
def fail(command, **options):
    if "0/2" not in command:
        return popen(command, **options)
    subprocess.Popen = popen
    raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
subprocess.Popen = fail
main()
"""
    done = run(
        *("run", "builtins:print", "--processes", 2, "--end", "latest"),
        *("--source", "files", "-X", f"path={tmp_path}", "-t", "t"),
        program=[sys.executable, "-c", first_start_fails],
    )
    assert (done.code, len(done.stdout.splitlines())) == (0, 2), done
    assert "shard 0/2 could not be started (Cannot allocate memory); restarting" in done.stderr
