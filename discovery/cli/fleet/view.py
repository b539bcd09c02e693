"""A report, laid out for a terminal of a given width."""

import math
from collections.abc import Iterator, Mapping
from textwrap import wrap

from rich.cells import cell_len
from rich.text import Text

from discovery.cli.columns import amount, duration, shortened
from discovery.cli.fleet.report import Report, ShardReport
from discovery.cli.output import printable

_STYLES = {"live": "green", "idle": "dim", "unknown": "yellow"}
_MOST_IDLE_ROWS = 4
_LEAST_INSTANCE, _LEAST_BAR, _MOST_BAR = 12, 6, 20
_LEAST_FULL_BAR = 100  # Or a lag of one record would look like an emergency.
_GAP = "  "


def render(
    group: str, report: Report, width: int, rates: Mapping[str, float] | None, bar: str
) -> Text:
    """With `rates`, the table has a column for them. Lag is drawn with the character `bar`."""
    lines = [*_heading(group, report, width), Text()]
    idle = [shard for shard in report.shards if shard.state == "idle"]
    folded = len(idle) > _MOST_IDLE_ROWS
    if shards := [shard for shard in report.shards if not (folded and shard.state == "idle")]:
        lines += _table(shards, width, rates, bar)
    if folded:
        lines.append(Text(f"{len(idle):,} more shards own no partition", "dim"))
    if report.shards:
        lines.append(Text())
    for finding in report.problems:
        lines += _labelled("problem", "bold red", finding.message, width)
    for finding in report.warnings:
        lines += _labelled("warning", "bold yellow", finding.message, width)
    if not report.problems:
        lines += _labelled("ok", "bold green", "every partition listed has a live worker", width)
    return Text("\n").join(lines)


def _heading(group: str, report: Report, width: int) -> Iterator[Text]:
    facts = []
    if report.count:
        facts.append(f"{_counted(report.count, 'shard')}, rule {report.rule}")
    if report.subscription and len(report.subscription) <= width // 2:
        facts.append(f"reading {report.subscription}")
    yield from _labelled(
        f"group {printable(group)}", "bold", ", ".join(facts) or "no claims", width
    )
    if report.partitions:
        topics = _counted(len({row.topic for row in report.partitions}), "topic")
        partitions = _counted(len(report.partitions), "partition")
        yield Text(f"{partitions} in {topics}, lag {amount(report.lag)}")


def _table(
    shards: list[ShardReport], width: int, rates: Mapping[str, float] | None, bar: str
) -> Iterator[Text]:
    ages = [shard.heartbeat_age for shard in shards]
    left = [
        _column("SHARD", [shard.shard for shard in shards]),
        _column("STATE", [shard.state for shard in shards]),
    ]
    right = [
        _column(
            "HEARTBEAT", ["-" if a is None else f"{duration(a)} ago" for a in ages], right=True
        ),
        _column("PARTS", [amount(shard.partitions) for shard in shards], right=True),
    ]
    if rates is not None:
        right.append(_column("RATE/S", [amount(rates.get(s.shard)) for s in shards], right=True))
    right.append(_column("LAG", [amount(shard.lag) for shard in shards], right=True))

    room = width - sum(len(column[0]) + len(_GAP) for column in left + right)
    most = max(_LEAST_INSTANCE, room - len(_GAP) - _LEAST_BAR)
    instances = _column("INSTANCE", [shortened(shard.instance or "-", most) for shard in shards])
    bar_width = max(0, min(_MOST_BAR, room - len(instances[0]) - len(_GAP)))
    full = max(_LEAST_FULL_BAR, *(shard.lag or 0 for shard in shards))

    heading, *rows = zip(*left, instances, *right, strict=True)
    yield Text(_GAP.join(heading), "bold")
    for shard, (name, state, *rest) in zip(shards, rows, strict=True):
        style = _STYLES.get(shard.state, "bold red")
        line = Text.assemble(name, _GAP, (state, style), _GAP, _GAP.join(rest))
        if length := math.ceil(bar_width * (shard.lag or 0) / full):
            line.append(_GAP + bar * length, "cyan" if shard.state == "live" else "red")
        yield line


def _column(heading: str, cells: list[str], *, right: bool = False) -> list[str]:
    cells = [heading, *cells]
    width = max(map(cell_len, cells))
    padded = ((cell, " " * (width - cell_len(cell))) for cell in cells)
    return [padding + cell if right else cell + padding for cell, padding in padded]


def _labelled(label: str, style: str, message: str, width: int) -> list[Text]:
    text = f"{label}: {printable(message)}"
    wrapped = wrap(text, max(20, width), subsequent_indent="  ", break_on_hyphens=False)
    lines = [Text(line) for line in wrapped]
    lines[0].stylize(style, 0, len(label))
    return lines


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
