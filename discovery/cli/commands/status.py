"""`status`: a whole fleet, from the source alone."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Annotated

import typer
from rich.live import Live
from rich.text import Text

from discovery import ConfigError, TransientError, WakeupError
from discovery.cli.fleet.rates import Rates
from discovery.cli.fleet.report import Finding, Report
from discovery.cli.fleet.survey import Survey
from discovery.cli.fleet.view import render
from discovery.cli.options import Group, Json, SourceOptions, TopicOptions
from discovery.cli.output import console, print_json, print_line, print_table, write
from discovery.model.tuning import require_positive
from discovery.waiting import retry_for
from discovery.worker.signals import stopping_on_signals

_PATIENCE = 8.0
_TIME_TO_DISCOVER = 2.0

_Rates = Mapping[str, float] | None


def command(
    source: SourceOptions,
    topics: TopicOptions,
    group: Group = None,
    partitions: Annotated[
        bool, typer.Option("--partitions", help="List every partition too.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the view up to date.")] = False,
    interval: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time between updates of --watch.")
    ] = 2.0,
    as_json: Json = False,
) -> None:
    """Show a group's shards, their lag, and what is wrong.

    It exits with 1 if something needs a person. The topics come from the workers' claims; -t or
    --pattern is needed only for a subscription that is too long for those.
    """
    require_positive("--interval", interval)
    if watch and partitions and not as_json:
        raise ConfigError("--watch shows shards: leave out --partitions, or add --json")
    built = source.build(group)
    survey = Survey(built, None if topics == TopicOptions() else topics.build())
    printer = _Printer(built.group or "", partitions, as_json)
    with survey.connected():
        report = _patiently(survey)
        if watch:
            with stopping_on_signals(survey.wakeup.set), suppress(WakeupError):
                printer.follow(_updates(survey, report, interval))
            return
        if report.is_settling:  # A topic made a moment ago is no reason to wake anyone.
            time.sleep(_TIME_TO_DISCOVER)
            report = _patiently(survey)
    printer.show(report, None)
    raise typer.Exit(1 if report.problems else 0)


def _patiently(survey: Survey) -> Report:
    return retry_for(_PATIENCE)(survey.take)


def _updates(survey: Survey, report: Report, interval: float) -> Iterator[tuple[Report, _Rates]]:
    rates = Rates()
    yield report, rates.update(report, time.monotonic())
    while True:
        survey.wakeup.sleep(interval)
        try:
            report = survey.take()
        except TransientError as error:
            stale = Finding("no-answer", f"this view is out of date: {error}")
            yield replace(report, problems=[stale, *report.problems]), {}
        else:
            yield report, rates.update(report, time.monotonic())


@dataclass
class _Printer:
    group: str
    partitions: bool
    as_json: bool

    def __post_init__(self) -> None:
        self._console = console()

    def follow(self, updates: Iterator[tuple[Report, _Rates]]) -> None:
        if self.as_json or not self._console.is_interactive:
            for update in updates:
                self.show(*update)
                if not self.as_json:
                    print_line()
        else:
            with Live(console=self._console, auto_refresh=False) as live:
                for update in updates:
                    live.update(self._text(*update), refresh=True)

    def show(self, report: Report, rates: _Rates) -> None:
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

    def _text(self, report: Report, rates: _Rates) -> Text:
        bar = "#" if self._console.options.ascii_only else "■"
        # Some terminals wrap a line that fills them.
        return render(self.group, report, self._console.width - 1, rates, bar)

    def _json(self, report: Report, rates: _Rates) -> dict[str, object]:
        fields = asdict(report if self.partitions else replace(report, partitions=[]))
        if not self.partitions:
            del fields["partitions"]
        if rates is not None:
            for shard in fields["shards"]:
                shard["rate"] = rates.get(shard["shard"])
        return {"group": self.group, "ok": not report.problems, **fields}


def _yes_no(value: object) -> str:
    return "yes" if value else "no"
