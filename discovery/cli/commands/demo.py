"""`demo`: the whole idea in ten seconds."""

import logging
from contextlib import closing

from rich.console import Console, Group
from rich.live import Live

from discovery import DiscoveryError, WakeupError
from discovery.cli import plugins
from discovery.cli.demo import view
from discovery.cli.demo.scenario import WORKERS, DemoCluster, Scenario
from discovery.cli.demo.tally import Tally
from discovery.cli.options import SettingsOptions
from discovery.cli.output import console, printable, set_log_level
from discovery.model.partition import name_some
from discovery.runtime.signals import stopping_on_signals


def command(settings: SettingsOptions) -> None:
    """Watch three workers pick up new topics; needs no broker.

    With -b it runs on a real broker and adds partitions too. It touches only topics of its own,
    named demo-RANDOM-tenant-*, and removes them afterwards.
    """
    set_log_level(logging.ERROR)
    screen, tally = console(), Tally()
    cluster: DemoCluster = plugins.load(plugins.DEMO_CLUSTERS, "kafka")(settings.build())
    try:
        _show(cluster, tally, screen)
    except WakeupError:
        raise KeyboardInterrupt from None
    counts = f"Produced {tally.produced}, read {tally.read}"
    if wrong := tally.wrong():
        raise DiscoveryError(f"{counts.lower()}: the records differ in {name_some(wrong)}")
    screen.print(f"\n{counts}: each record once, in order, by its one owner.", style="bold green")
    if cluster.can_grow:
        screen.print("The demo's topics are removed.")
    else:
        screen.print("With -b HOST:PORT it runs on a real broker, and adds partitions too.")


def _show(cluster: DemoCluster, tally: Tally, screen: Console) -> None:
    last_line: list[str] = []

    def narrate(line: str) -> None:
        if not screen.is_interactive:
            screen.print(line)
        elif not line.startswith(" "):  # The table shows what the workers do.
            last_line[:] = [line]

    def frame() -> Group:
        return Group(view.table(tally, cluster.prefix, live=True), "", *last_line)

    scenario = Scenario(cluster, tally, narrate)
    with stopping_on_signals(scenario.wakeup.set), closing(cluster):
        screen.print(
            printable(
                f"{WORKERS} workers read {cluster.prefix}tenant-.* on {cluster.description}."
            ),
            style="bold",
        )
        screen.print(
            "Each finds new partitions by itself, and takes those that a fixed rule gives it.\n"
            "There is no coordinator and no rebalance: a partition never changes hands.\n"
        )
        if screen.is_interactive:
            with Live(console=screen, get_renderable=frame, refresh_per_second=10, transient=True):
                scenario.run()
        else:
            scenario.run()
            screen.print()
    screen.print(view.table(tally, cluster.prefix, live=False))
