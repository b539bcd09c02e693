"""`run`: a handler in supervised processes."""

from typing import Annotated

from typer import Argument, Exit, Option

from discovery.cli.launcher.jobs import Job, check_handler_name, divide
from discovery.cli.launcher.process import STOPPED
from discovery.cli.launcher.supervisor import Supervisor
from discovery.cli.options import WorkerOptions, parse_start
from discovery.model.tuning import require_positive
from discovery.supervision.restarts import Restarts, check_restartable


def command(
    handler: Annotated[
        str, Argument(metavar="MODULE:HANDLER", help="A plain or async function of one batch.")
    ],
    options: WorkerOptions,
    processes: Annotated[
        int, Option(min=1, max=512, metavar="N", help="Shards to run on this host.")
    ] = 1,
    threads: Annotated[
        int, Option(min=1, metavar="N", help="Batches that each process handles at once.")
    ] = 1,
    max_restarts: Annotated[
        int | None,
        Option(min=0, metavar="N", help="For each shard. Without it: no limit, or 3 with --end."),
    ] = None,
    stop_timeout: Annotated[
        float, Option(metavar="SECONDS", help="How long a stopping shard has before it is killed.")
    ] = 25.0,
) -> None:
    """Run a handler in several processes, and restart those that crash.

    Here --shard says which host of how many this is: --shard 1/3 --processes 4 runs shards 4 to 7
    of 12. The ports of --http, --listen and --advertise count up, one for each process.
    """
    check_handler_name(handler)
    require_positive("--stop-timeout", stop_timeout)
    jobs = [Job(handler, threads, share) for share in divide(options, processes)]
    unopened = jobs[0].options.build()  # A wrong call is refused once, before anything starts.
    check_restartable(parse_start(options.start), unopened.status().group)
    bounded = options.end is not None
    code = Supervisor(Restarts.up_to(max_restarts, bounded=bounded), stop_timeout).run(jobs)
    raise Exit(0 if code == STOPPED and not bounded else code)
