"""The options that commands share, and what they build.

A command takes a whole group by naming its class: `def command(source: SourceOptions)`.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from discovery import (
    ConfigError,
    End,
    Hints,
    Monitoring,
    Shard,
    Source,
    Start,
    Topics,
    Worker,
    ownership,
)
from discovery.cli import plugins, settings
from discovery.cli.output import set_log_level
from discovery.worker.config import OnDataLoss

RULE_NAMES = "|".join(ownership.RULES)

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Group = Annotated[
    str | None,
    Option("-G", "--group", metavar="GROUP", help="The group that keeps the offsets."),
]
Peers = Annotated[
    list[str] | None,
    Option(
        metavar="HOST:PORT[:NAME[:VERSION]]",
        help="Whom to send hints to; comma-separated or repeated. By default, the group's workers.",
    ),
]
DiscoveryInterval = Annotated[
    float, Option(metavar="SECONDS", help="The time between looks for new partitions.")
]


@dataclass(frozen=True, kw_only=True)
class SettingsOptions:
    brokers: Annotated[
        str | None, Option("-b", "--brokers", metavar="HOST:PORT", help="Bootstrap servers.")
    ] = None
    pairs: Annotated[
        list[str] | None,
        Option("-X", metavar="KEY=VALUE", help="A librdkafka setting; repeatable."),
    ] = None
    settings_file: Annotated[
        Path | None, Option("-F", metavar="FILE", help="A properties file of such settings.")
    ] = None

    def build(self, group: str | None = None) -> dict[str, str]:
        """`-b` and `-G` outrank `-X`, which outranks `-F`."""
        flags = {"bootstrap.servers": self.brokers, "group.id": group}
        merged = {
            **(settings.from_file(self.settings_file) if self.settings_file else {}),
            **settings.from_pairs(self.pairs or []),
            **{key: value for key, value in flags.items() if value is not None},
        }
        settings.require_text(merged)
        return merged


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    settings: SettingsOptions
    connector: Annotated[
        str, Option("--source", metavar="NAME", help="The connector that gets the settings.")
    ] = "kafka"

    def build(self, group: str | None = None) -> Source[Any]:
        source = plugins.load(plugins.SOURCES, self.connector)(self.settings.build(group))
        if not isinstance(source, Source):
            raise ConfigError(
                f"the entry point {self.connector!r} gave a {type(source).__name__}, not a Source"
            )
        return source


@dataclass(frozen=True, kw_only=True)
class TopicOptions:
    names: Annotated[
        list[str] | None, Option("-t", "--topic", metavar="TOPIC", help="A topic; repeatable.")
    ] = None
    pattern: Annotated[
        str | None, Option(metavar="REGEX", help="Every topic whose whole name matches.")
    ] = None
    exclude: Annotated[
        str | None, Option(metavar="REGEX", help="Topics to leave out of --pattern.")
    ] = None

    def build(self) -> Topics:
        if bool(self.names) == (self.pattern is not None):
            raise ConfigError("give either -t TOPIC or --pattern REGEX")
        if self.pattern is not None:
            return Topics.matching(self.pattern, self.exclude)
        if self.exclude is not None:
            raise ConfigError("--exclude goes with --pattern, not with -t")
        return Topics.named(*self.names or ())


@dataclass(frozen=True, kw_only=True)
class ShareOptions:
    shard_text: Annotated[
        str,
        Option(
            "--shard",
            metavar="INDEX/COUNT|env",
            help="Which worker of how many, from 0; env asks the environment.",
        ),
    ] = "0/1"
    rule_name: Annotated[
        str, Option("--rule", metavar=RULE_NAMES, help="Who owns which partition.")
    ] = "modulo"

    @property
    def shard(self) -> Shard:
        return Shard.from_env() if self.shard_text == "env" else Shard.parse(self.shard_text)

    @property
    def rule(self) -> ownership.Rule:
        return parse_rule(self.rule_name)


def parse_rule(name: str) -> ownership.Rule:
    if name not in ownership.RULES:
        raise ConfigError(f"{name!r} is not a rule: choose from {', '.join(ownership.RULES)}")
    return ownership.RULES[name]


@dataclass(frozen=True, kw_only=True)
class HintOptions:
    listen: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Receive change hints there; a bare port means loopback."),
    ] = None
    advertise: Annotated[
        str | None, Option(metavar="HOST[:PORT]", help="Where other workers reach --listen.")
    ] = None
    peers: Peers = None

    def build(self) -> Hints | None:
        if self.listen is None and self.advertise is None and not self.peers:
            return None
        return Hints(listen=self.listen, advertise=self.advertise, peers=self.peers or ())


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    source: SourceOptions
    topics: TopicOptions
    share: ShareOptions
    group: Group = None
    start: Annotated[
        str,
        Option(metavar="earliest|latest|TIME", help="Where a group with no offsets begins."),
    ] = "earliest"
    end: Annotated[
        str | None, Option(metavar="latest|TIME", help="Stop there, instead of reading for ever.")
    ] = None
    discovery_interval: DiscoveryInterval = 1.0
    hints: HintOptions
    http: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Serve metrics and probes; a bare port means loopback."),
    ] = None
    stuck_after: Annotated[
        float, Option(metavar="SECONDS", help="Fail /healthz after so long with nothing finished.")
    ] = Monitoring().stuck_after
    on_data_loss: Annotated[
        OnDataLoss,
        Option(
            metavar="fail|continue", help="What to do when records expired before they were read."
        ),
    ] = "fail"
    quiet: Annotated[bool, Option("-q", "--quiet", help="Log only warnings and errors.")] = False

    def build(self) -> Worker[Any]:
        """A worker, not yet open."""
        if self.quiet:
            set_log_level(logging.WARNING)
        return Worker(
            topics=self.topics.build(),
            shard=self.share.shard,
            rule=self.share.rule,
            start=parse_start(self.start),
            end=None if self.end is None else _parse_end(self.end),
            source=self.source.build(self.group),
            on_data_loss=self.on_data_loss,
            discovery_interval=self.discovery_interval,
            hints=self.hints.build(),
            monitoring=Monitoring(http=self.http, stuck_after=self.stuck_after),
        )


def parse_start(text: str) -> Start:
    if text == "earliest":
        return Start.earliest()
    if text == "latest":
        return Start.latest()
    return Start.timestamp(_parse_time(text, "--start takes earliest, latest"))


def _parse_end(text: str) -> End:
    if text == "latest":
        return End.latest()
    return End.timestamp(_parse_time(text, "--end takes latest"))


def _parse_time(text: str, otherwise: str) -> datetime:
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment
    raise ConfigError(
        f"{otherwise} or a time with its zone, such as 2027-01-01T09:00Z, not {text!r}"
    )
