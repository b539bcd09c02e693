"""Prints a bounded read with a progress bar."""

import io
import sys
import time
from typing import Any

from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from discovery import Worker
from discovery.cli.formats import Format
from discovery.cli.output import console, write

_INTERVAL = 0.2


def print_with_progress(worker: Worker[Any], format_batch: Format) -> None:
    """Where the records go to the terminal too, they scroll by above the bar."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a record's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    progress = Progress(
        BarColumn(bar_width=None),
        TaskProgressColumn(),
        "{task.completed:,.0f} records",
        TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=console(stderr=not sys.stdout.isatty()),
        redirect_stdout=False,
        expand=True,
    )
    task, printed = progress.add_task("", total=None), 0

    def update() -> float:
        # Offsets that turn out to hold no record, such as compacted ones, leave the total.
        left = sum(partition.lag or 0 for partition in worker.status().partitions)
        progress.update(task, completed=printed, total=printed + left)
        return time.monotonic()

    updated = update()
    with progress:
        for batch in worker:
            if time.monotonic() >= updated + _INTERVAL:
                updated = update()
            if progress.console.stderr:
                write(format_batch(batch))
            else:
                progress.console.out(format_batch(batch).decode(), end="")
            printed += len(batch)
        update()
