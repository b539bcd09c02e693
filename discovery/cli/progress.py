"""The progress bar of a bounded read."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from discovery import Worker
from discovery.cli.output import console, write

_INTERVAL = 0.2


class Bar:
    def __init__(self, worker: Worker[Any], progress: Progress) -> None:
        self._worker, self._progress = worker, progress
        self._task = progress.add_task("", total=None)
        self._printed = 0
        self._due = 0.0

    def write(self, data: bytes, records: int) -> None:
        if time.monotonic() >= self._due:
            self.update()
        if self._progress.console.stderr:
            write(data)
        else:
            self._progress.console.out(data.decode(), end="")
        self._printed += records

    def update(self) -> None:
        # Offsets that turn out to hold no record, such as compacted ones, leave the total.
        left = sum(partition.lag or 0 for partition in self._worker.status().partitions)
        self._progress.update(self._task, completed=self._printed, total=self._printed + left)
        self._due = time.monotonic() + _INTERVAL


@contextmanager
def progress_bar(worker: Worker[Any]) -> Iterator[Bar]:
    """Where the records go to the terminal too, they scroll by above the bar."""
    progress = Progress(
        BarColumn(bar_width=None),
        TaskProgressColumn(),
        "{task.completed:,.0f} records",
        TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=console(stderr=not sys.stdout.isatty()),
        redirect_stdout=False,
        expand=True,
    )
    bar = Bar(worker, progress)
    bar.update()
    with progress:
        yield bar
        bar.update()
