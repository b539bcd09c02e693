"""`consume`: a worker that prints what it reads."""

import atexit
import gc
import signal
import sys
from types import FrameType
from typing import Annotated

from typer import Option

from discovery import DiscoveryError, Tuning
from discovery.cli import formats
from discovery.cli.options import WorkerOptions
from discovery.cli.output import when_pipe_closes, write
from discovery.runtime.signals import stopping_on_signals

_GRACE = 5
"""The seconds that a signal leaves for the last batch to get into a full pipe."""


def command(
    options: WorkerOptions,
    values: Annotated[bool, Option("--values", help="Print only the values, as they are.")] = False,
) -> None:
    """Print this shard's records as JSON Lines.

    A record counts as finished, and is committed under -G, only once it has been written.
    """
    worker = options.build()
    format_batch = formats.choose(only_values=values, terminal=sys.stdout.isatty())
    bounded = options.end is not None
    signalled = False

    def stop() -> None:
        nonlocal signalled
        signalled = True
        worker.stop()
        _end_blocked_write()

    when_pipe_closes(worker.stop)
    # Records form no cycles, and scanning those that wait in the channel is costly.
    gc.set_threshold(4 * Tuning().channel_records)
    with stopping_on_signals(stop), worker:
        if bounded and not options.quiet and sys.stderr.isatty():
            from discovery.cli.progress import print_with_progress

            print_with_progress(worker, format_batch)
        else:
            for batch in worker:
                write(format_batch(batch))
        cut_short = bounded and signalled
    if cut_short:
        raise DiscoveryError("stopped before --end, so the output is not complete")


def _end_blocked_write() -> None:
    """Only an exception from a signal handler ends a blocked write."""

    def give_up(_: int, frame: FrameType | None) -> None:
        if frame and frame.f_code is write.__code__:
            raise DiscoveryError(
                "stopped while nothing was reading the output; the last batch is left unfinished"
            )

    if hasattr(signal, "alarm"):
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm(_GRACE)
        atexit.register(signal.alarm, 0)
