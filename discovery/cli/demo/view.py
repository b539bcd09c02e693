"""The tally as a table: a row a topic, a column a worker."""

import time
from collections import defaultdict

from rich import box
from rich.table import Table
from rich.text import Text

from discovery.cli.demo.scenario import WORKERS
from discovery.cli.demo.tally import PartitionTally, Tally

_COLOURS = ("cyan", "magenta", "green")
_FRESH_SECONDS = 0.7


def table(tally: Tally, prefix: str, *, live: bool) -> Table:
    """While `live`, partitions wait in a column of their own, and light up when picked up."""
    view = Table(box=box.SIMPLE, show_footer=True, pad_edge=False, show_edge=False)
    view.add_column("topic", "total", min_width=12)
    view.add_column("new", style="yellow", min_width=11)
    for index in range(WORKERS):
        colour = _COLOURS[index % len(_COLOURS)]
        view.add_column(f"worker {index}", style=colour, header_style=f"bold {colour}")
    view.add_column("produced", str(tally.produced), justify="right")
    view.add_column("read", str(tally.read), justify="right")
    topics: defaultdict[str, dict[int, PartitionTally]] = defaultdict(dict)
    for partition, counts in tally.partitions().items():
        topics[partition.topic][partition.id] = counts
    for topic, partitions in topics.items():
        view.add_row(
            topic.removeprefix(prefix),
            " ".join(f"p{id}" for id, counts in partitions.items() if not counts.readers),
            *(_held_by(index, partitions, live) for index in range(WORKERS)),
            str(sum(len(counts.produced) for counts in partitions.values())),
            str(sum(len(counts.read) for counts in partitions.values())),
        )
    return view


def _held_by(reader: int, partitions: dict[int, PartitionTally], live: bool) -> Text:
    fresh_since = time.monotonic() - _FRESH_SECONDS
    return Text(" ").join(
        Text(f"p{id}", "reverse" if live and (counts.first_read or 0) > fresh_since else "")
        for id, counts in sorted(partitions.items())
        if reader in counts.readers
    )
