"""Puts reports on stdout: once or as they change, as text or as JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace

from rich.live import Live
from rich.text import Text

from discovery.cli.fleet.report import Report
from discovery.cli.fleet.view import render
from discovery.cli.output import console, print_json, print_line, print_table, write

ShardRates = Mapping[str, float] | None


@dataclass
class Printer:
    group: str
    partitions: bool
    as_json: bool

    def __post_init__(self) -> None:
        self._console = console()

    def follow(self, updates: Iterator[tuple[Report, ShardRates]]) -> None:
        if self.as_json or not self._console.is_interactive:
            for update in updates:
                self.show(*update)
                if not self.as_json:
                    print_line()
        else:
            with Live(console=self._console, auto_refresh=False) as live:
                for update in updates:
                    live.update(self._text(*update), refresh=True)

    def show(self, report: Report, rates: ShardRates) -> None:
        if self.as_json:
            print_json(self._json(report, rates))
            return
        with self._console.capture() as capture:
            self._console.print(self._text(report, rates), soft_wrap=True)
        write(capture.get().encode())
        if self.partitions and report.partitions:
            print_line()
            print_table(
                ("TOPIC", "PARTITION", "SHARD", "READ", "COMMITTED", "END", "LAG"),
                (
                    (p.topic, p.partition, p.shard, _yes_no(p.instance), p.committed, p.end, p.lag)
                    for p in report.partitions
                ),
            )

    def _text(self, report: Report, rates: ShardRates) -> Text:
        bar = "#" if self._console.options.ascii_only else "■"
        # Some terminals wrap a line that fills them.
        return render(self.group, report, self._console.width - 1, rates, bar)

    def _json(self, report: Report, rates: ShardRates) -> dict[str, object]:
        fields = asdict(report if self.partitions else replace(report, partitions=[]))
        if not self.partitions:
            del fields["partitions"]
        if rates is not None:
            for shard in fields["shards"]:
                shard["rate"] = rates.get(shard["shard"])
        return {"group": self.group, "ok": not report.problems, **fields}


def _yes_no(value: object) -> str:
    return "yes" if value else "no"
