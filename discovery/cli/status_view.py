"""Prints the reports of `status`: once or as they change, as text or as JSON."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from textwrap import wrap

from rich.console import Console
from rich.live import Live
from rich.text import Text

from discovery.cli import output
from discovery.cli.output import amount, column, duration, printable, shortened
from discovery.group.report import PartitionReport, Report, ShardRates, ShardReport

_STYLES = {"live": "green", "idle": "dim", "unknown": "yellow"}
_MOST_IDLE_ROWS = 4
_LEAST_INSTANCE, _LEAST_BAR, _MOST_BAR = 12, 6, 20
_LEAST_FULL_BAR = 100  # Or a lag of one record would look like an emergency.
_GAP = "  "
_PARTITION_HEADINGS = ("TOPIC", "PARTITION", "SHARD", "READ", "COMMITTED", "END", "LAG")


@dataclass(frozen=True)
class Printer:
    group: str
    partitions: bool
    as_json: bool
    console: Console = field(default_factory=output.console)

    def follow(self, updates: Iterator[tuple[Report, ShardRates]]) -> None:
        if self.as_json or not self.console.is_interactive:
            for update in updates:
                self.show(*update)
                if not self.as_json:
                    output.print_line()
        else:
            with Live(console=self.console, auto_refresh=False) as live:
                for update in updates:
                    live.update(self._text(*update), refresh=True)

    def show(self, report: Report, rates: ShardRates | None = None) -> None:
        if self.as_json:
            output.print_json(self._json(report, rates))
            return
        with self.console.capture() as capture:
            self.console.print(self._text(report, rates), soft_wrap=True)
        output.write(capture.get().encode())
        if self.partitions and report.partitions:
            output.print_line()
            output.print_table(_PARTITION_HEADINGS, map(_partition_row, report.partitions))

    def _text(self, report: Report, rates: ShardRates | None) -> Text:
        bar = "#" if self.console.options.ascii_only else "■"
        # Some terminals wrap a line that fills them.
        return render(self.group, report, self.console.width - 1, rates, bar)

    def _json(self, report: Report, rates: ShardRates | None) -> dict[str, object]:
        fields = asdict(report if self.partitions else replace(report, partitions=[]))
        if not self.partitions:
            del fields["partitions"]
        if rates is not None:
            for shard in fields["shards"]:
                shard["rate"] = rates.get(shard["shard"])
        return {"group": self.group, "ok": not report.problems, **fields}


def _partition_row(row: PartitionReport) -> tuple[object, ...]:
    is_read = "yes" if row.instance else "no"
    return row.topic, row.partition, row.shard, is_read, row.committed, row.end, row.lag


def render(group: str, report: Report, width: int, rates: ShardRates | None, bar: str) -> Text:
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
    shards: list[ShardReport], width: int, rates: ShardRates | None, bar: str
) -> Iterator[Text]:
    ages = [None if (a := s.heartbeat_age) is None else f"{duration(a)} ago" for s in shards]
    left = [
        column("SHARD", *(shard.shard for shard in shards)),
        column("STATE", *(shard.state for shard in shards)),
    ]
    right = [
        column("HEARTBEAT", *ages, right=True),
        column("PARTS", *(amount(shard.partitions) for shard in shards), right=True),
    ]
    if rates is not None:
        right.append(column("RATE/S", *(amount(rates.get(s.shard)) for s in shards), right=True))
    right.append(column("LAG", *(amount(shard.lag) for shard in shards), right=True))

    room = width - sum(len(cells[0]) + len(_GAP) for cells in left + right)
    most = max(_LEAST_INSTANCE, room - len(_GAP) - _LEAST_BAR)
    instances = column("INSTANCE", *(shortened(shard.instance or "-", most) for shard in shards))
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


def _labelled(label: str, style: str, message: str, width: int) -> list[Text]:
    text = f"{label}: {printable(message)}"
    wrapped = wrap(text, max(20, width), subsequent_indent="  ", break_on_hyphens=False)
    lines = [Text(line) for line in wrapped]
    lines[0].stylize(style, 0, len(label))
    return lines


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
