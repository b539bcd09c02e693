"""`watch`: a discoverer that prints what it finds."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import groupby

from discovery import Changes, NoTopicsMatch, WakeupError
from discovery.cli.options import DiscoveryInterval, Json, ShareOptions, SourceOptions, TopicOptions
from discovery.cli.output import print_json, print_line, say, when_pipe_closes
from discovery.model.tuning import require_positive
from discovery.runtime.signals import stopping_on_signals


@dataclass(frozen=True)
class Change:
    change: str
    topic: str
    partitions: tuple[int, ...] = ()
    error: str | None = None

    def __str__(self) -> str:
        detail = self.error or ",".join(map(str, self.partitions))
        return f"{self.change:<11} {self.topic} {detail}".rstrip()


def command(
    source: SourceOptions,
    topics: TopicOptions,
    share: ShareOptions,
    discovery_interval: DiscoveryInterval = 1.0,
    as_json: Json = False,
) -> None:
    """Print partitions and topics as they come and go.

    It reads no record and commits nothing.
    """
    require_positive("--discovery-interval", discovery_interval)
    discoverer = source.build().connection(topics.build(), share.shard, share.rule).discoverer
    when_pipe_closes(discoverer.wakeup)
    with stopping_on_signals(discoverer.wakeup), suppress(WakeupError), discoverer:
        before, now = Changes(), discoverer.discover_changes()
        if not (discoverer.seen_partitions() or now.missing or now.unavailable):
            say(str(NoTopicsMatch(discoverer.topics)))
        while True:
            for change in news(before, now):
                _print(change, as_json)
            discoverer.wakeup_event.sleep(discovery_interval)
            before, now = now, discoverer.discover_changes()


def news(before: Changes, now: Changes) -> Iterator[Change]:
    """What one round adds to the round before, which has already named lasting troubles."""
    was_missing, was_unavailable = set(before.missing), set(before.unavailable)
    yield from (Change("missing", topic) for topic in now.missing if topic not in was_missing)
    for trouble in now.unavailable:
        if trouble not in was_unavailable:
            yield Change("unavailable", trouble.topic, error=trouble.error)
    yield from (Change("deleted", topic) for topic in now.deleted)
    yield from (Change("recreated", topic) for topic in now.recreated)
    back = _troubled(before) - _troubled(now) - {*now.deleted, *now.recreated}
    yield from (Change("found", topic) for topic in sorted(back))
    for topic, partitions in groupby(now.added, lambda partition: partition.topic):
        yield Change("added", topic, tuple(partition.id for partition in partitions))


def _troubled(changes: Changes) -> set[str]:
    return {*changes.missing, *(trouble.topic for trouble in changes.unavailable)}


def _print(change: Change, as_json: bool) -> None:
    now = datetime.now().astimezone()
    if as_json:
        print_json({"time": now.isoformat(timespec="milliseconds"), **asdict(change)})
    else:
        print_line(f"{now:%H:%M:%S} {change}")
