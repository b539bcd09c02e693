"""The options of the commands that run a worker, and the worker that they build."""

import logging
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from typer import Option

from discovery import ConfigError, End, Hints, Monitoring, Start, Worker
from discovery.cli.options import (
    DiscoveryInterval,
    Group,
    Peers,
    ShareOptions,
    SourceOptions,
    TopicOptions,
)
from discovery.cli.output import set_log_level
from discovery.worker.config import OnDataLoss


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
    try:
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment
    except ValueError:
        pass
    raise ConfigError(
        f"{otherwise} or a time with its zone, such as 2027-01-01T09:00Z, not {text!r}"
    )
