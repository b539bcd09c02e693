"""`notify`: a hint from outside the fleet."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from discovery import ConfigError, DiscoveryError, notify
from discovery.cli.options import Group, Json, Peers, SettingsOptions, SourceOptions
from discovery.cli.output import print_json, print_table


def command(
    topics: Annotated[
        list[str], Option("-t", "--topic", metavar="TOPIC", help="What changed; repeatable.")
    ],
    source: SourceOptions,
    group: Group = None,
    peers: Peers = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="For each peer.")] = 2.0,
    as_json: Json = False,
) -> None:
    """Tell workers that a topic was created or has grown.

    The hint goes to --peers, or to the workers of group -G that were started with --listen.
    Exits with 1 unless every one was reached; the others still find the change by polling.
    """
    if not peers and group is None and source.settings == SettingsOptions():
        raise ConfigError("say whom to notify: --peers HOST:PORT, or -b HOST:PORT with -G GROUP")
    through_group = group is not None or not peers
    result = notify(
        topics,
        peers=peers or (),
        source=source.build(group) if through_group else None,
        timeout=timeout,
    )
    outcomes = dict.fromkeys(result.reached, "sent") | dict(result.failed)
    if as_json:
        print_json(asdict(result))
    elif outcomes:
        print_table(["PEER", "RESULT"], outcomes.items())
    if not outcomes:
        raise DiscoveryError(
            "no worker of the group listens for hints: start them with --listen, "
            "or use --peers for those that own no partition yet"
        )
    if result.failed:
        raise DiscoveryError(f"{len(result.failed)} of {len(outcomes)} peers were not reached")
