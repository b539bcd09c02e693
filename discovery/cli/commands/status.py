"""`status`: a whole fleet, from the source alone."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

import typer

from discovery import ConfigError, TransientError, WakeupError
from discovery.cli.fleet.printer import Printer, ShardRates
from discovery.cli.fleet.rates import Rates
from discovery.cli.fleet.report import Finding, Report
from discovery.cli.fleet.survey import Survey
from discovery.cli.options import Group, Json, SourceOptions, TopicOptions
from discovery.model.tuning import require_positive
from discovery.runtime.signals import stopping_on_signals
from discovery.runtime.waiting import retry_for

_PATIENCE = 8.0
_TIME_TO_DISCOVER = 2.0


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
    printer = Printer(built.group or "", partitions, as_json)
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


def _updates(
    survey: Survey, report: Report, interval: float
) -> Iterator[tuple[Report, ShardRates]]:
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
