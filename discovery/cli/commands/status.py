"""`status`: a whole fleet, from the source alone."""

from contextlib import suppress
from typing import Annotated

from typer import Exit, Option

from discovery import ConfigError, WakeupError
from discovery.cli.options import Group, Json, SourceOptions, TopicOptions
from discovery.cli.status_view import Printer
from discovery.group.survey import Survey
from discovery.model.tuning import require_positive
from discovery.runtime.signals import stopping_on_signals


def command(
    source: SourceOptions,
    topics: TopicOptions,
    group: Group = None,
    partitions: Annotated[bool, Option("--partitions", help="List every partition too.")] = False,
    watch: Annotated[bool, Option("--watch", help="Keep the view up to date.")] = False,
    interval: Annotated[
        float, Option(metavar="SECONDS", help="The time between updates of --watch.")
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
        if watch:
            updates = survey.watch(interval)
            with stopping_on_signals(survey.wakeup.set), suppress(WakeupError):
                printer.follow(updates)
            return
        report = survey.take_settled()
    printer.show(report)
    raise Exit(1 if report.problems else 0)
