"""The program that runs one shard. It exits with 0 only at the end of a bounded read."""

import io
import logging
import os
import pickle
import sys
import threading

from discovery import DiscoveryError
from discovery.cli.launcher.jobs import Job, load_handler
from discovery.cli.launcher.process import STOPPED, die_with_launcher
from discovery.cli.output import log_to_stderr
from discovery.runtime.signals import stop_on_every_signal
from discovery.supervision.serving import serve

log = logging.getLogger("discovery")

_EXIT_TIMEOUT = 5.0


def main() -> int:
    die_with_launcher(int(sys.argv[2]))
    job: Job = pickle.load(sys.stdin.buffer)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Whole lines never mix with another shard's, nor wait in a buffer past their commit.
            stream.reconfigure(line_buffering=True, write_through=False)
    log_to_stderr()

    def name_the_shard(record: logging.LogRecord) -> bool:
        record.msg = f"shard {job.shard}: {record.msg}"
        return True

    log.addFilter(name_the_shard)
    try:
        return _work(job)
    except DiscoveryError as error:
        log.error("%s", error)
        return error.exit_code
    except BaseException:  # SystemExit too: a handler's exit code must not pass for one of ours.
        log.exception("the handler failed")
        return 1


def _work(job: Job) -> int:
    worker = job.options.build()
    handler = load_handler(job.handler)
    # systemd and SLURM signal every process, so the launcher's signal may be the second.
    stop_on_every_signal(worker.stop)
    serve(worker, handler, job.threads)
    return 0 if worker.completed else STOPPED


def _exit(code: int) -> None:
    """A thread that the handler's module left running must not keep a dead shard in place."""
    deadline = threading.Timer(_EXIT_TIMEOUT, os._exit, [code])
    deadline.daemon = True
    deadline.start()
    sys.exit(code)


if __name__ == "__main__":
    _exit(main())
