"""From commits, a listing and the time to a report. No IO."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from discovery import ownership
from discovery.group.members import Heartbeat, Layout, Members, layout_of
from discovery.group.report import Finding, PartitionReport, Report, ShardReport, ShardState
from discovery.model.partition import Partition, Unavailable, list_some, name_some
from discovery.model.shard import Shard
from discovery.model.status import SLOW_APPLICATION, PartitionStatus
from discovery.model.topics import Topics

_MOST_SHARDS = 10_000  # Beyond it, shards that have left no trace get no row.


@dataclass(frozen=True)
class Listing:
    """What exists of the topics that the group subscribes to."""

    partitions: Sequence[Partition]
    ends: Mapping[Partition, int]
    starts: Mapping[Partition, int] = field(default_factory=dict)
    """Needed only for partitions without a commit."""
    unavailable: Sequence[Unavailable] = ()


def diagnose(members: Members, listing: Listing) -> Report:
    rows = [_partition(members, listing, p) for p in sorted(listing.partitions)]
    layout = members.layout
    shards = _shards(members, layout, rows) if layout else []
    return Report(
        count=layout.shards if layout else None,
        rule=layout.rule if layout else None,
        subscription=str(members.topics) if members.topics else None,
        lag=_total_lag(rows),
        shards=shards,
        partitions=rows,
        problems=[
            *_absences(members, shards),
            *_stalls(members, rows, slow=False),
            *_disagreements(members),
            *_unread(rows),
        ],
        warnings=[*_stalls(members, rows, slow=True), *_warnings(members, listing, shards)],
    )


def _partition(members: Members, listing: Listing, partition: Partition) -> PartitionReport:
    committed, end = members.committed_offset(partition), listing.ends.get(partition)
    position = listing.starts.get(partition) if committed is None else committed
    lag = None
    if position is not None:
        lag = PartitionStatus(partition, position, committed, end, paused=False).lag
    beat = None if committed is None else members.heartbeats.get(partition)
    reader = beat.owner if beat and beat.state == "live" else None
    shard = reader.shard if reader else _expected_shard(partition, members.layout, beat)
    instance = reader.instance if reader else None
    name = str(shard) if shard else None
    return PartitionReport(partition.topic, partition.id, name, instance, committed, end, lag)


def _expected_shard(
    partition: Partition, layout: Layout | None, beat: Heartbeat | None
) -> Shard | None:
    if beat and layout_of(beat.owner) == layout:
        return beat.owner.shard
    if layout and (rule := ownership.RULES.get(layout.rule)):
        return Shard(ownership.owner_of(partition, layout.shards, rule), layout.shards)
    return None


def _shards(members: Members, layout: Layout, rows: list[PartitionReport]) -> list[ShardReport]:
    shares = defaultdict[str, list[PartitionReport]](list)
    for row in rows:
        if row.shard:
            shares[row.shard].append(row)
    beats = defaultdict[Shard, list[Heartbeat]](list)
    for beat in sorted(members.latest.values(), key=lambda beat: beat.age):
        if beat.state == "live" or layout_of(beat.owner) == layout:
            beats[beat.owner.shard].append(beat)
    expected = (Shard(index, layout.shards) for index in range(min(layout.shards, _MOST_SHARDS)))
    # A shard with no claim is at fault only if there is something for it to read.
    certain = members.topics is not None and all(row.shard for row in rows)

    reports = []
    for shard in sorted({*expected, *beats}, key=lambda shard: (shard.count, shard.index)):
        name = str(shard)
        share = shares[name]
        if live := [beat for beat in beats[shard] if beat.state == "live"]:
            for beat in live:
                readers = (beat.owner.instance, None) if beat is live[0] else (beat.owner.instance,)
                own = [row for row in share if row.instance in readers]
                reports.append(_shard(name, "live", beat, own))
        elif beats[shard] and share:
            reports.append(_shard(name, beats[shard][0].state, beats[shard][0], share))
        else:
            state: ShardState = "missing" if share else "idle" if certain else "unknown"
            reports.append(_shard(name, state, None, share))
    return reports


def _shard(
    name: str, state: ShardState, beat: Heartbeat | None, rows: Collection[PartitionReport]
) -> ShardReport:
    instance, age = (beat.owner.instance, round(beat.age, 3)) if beat else (None, None)
    return ShardReport(name, state, instance, len(rows), _total_lag(rows), age)


def _total_lag(rows: Iterable[PartitionReport]) -> int | None:
    known = [row.lag for row in rows if row.lag is not None]
    return sum(known) if known else None


def _absences(members: Members, shards: list[ShardReport]) -> Iterator[Finding]:
    if not members.layout:
        yield Finding("no-workers", "no worker has a claim in this group: check its name")
    for state, what in (
        ("dead", "no heartbeat from {}: restart {}"),
        ("stopped", "{} closed and did not come back: start {}"),
        ("missing", "no worker is running as {}: start {}"),
    ):
        if names := [shard.shard for shard in shards if shard.state == state]:
            one = len(names) == 1
            named = f"{'shard' if one else 'shards'} {list_some(names)}"
            yield Finding(state, what.format(named, "it" if one else "them"))
    for shard in shards:
        if shard.state == "failed" and shard.instance:
            error = members.latest[shard.instance].claim.error
            yield Finding("failed", f"shard {shard.shard} has failed: {error}")


def _stalls(members: Members, rows: list[PartitionReport], *, slow: bool) -> Iterator[Finding]:
    """What live workers say of their stalls: those of a `slow` application, or the others."""
    by_cause = defaultdict[str, dict[Partition, str]](dict)
    for partition in (Partition(row.topic, row.partition) for row in rows if row.instance):
        if stall := members.heartbeats[partition].claim.stall:
            cause, _, detail = stall.partition(": ")
            by_cause[cause][partition] = detail
    for cause, details in by_cause.items():
        if (cause in SLOW_APPLICATION) == slow:
            named, detail = name_some(details, most=3), details[min(details)]
            yield Finding("slow" if slow else "stalled", f"no progress on {named}: {detail}")


def _disagreements(members: Members) -> Iterator[Finding]:
    live = sorted(members.live, key=lambda owner: owner.shard)
    topics = {f: _name(known, f) for f, known in members.subscriptions.items()}
    for kind, what, values in (
        ("mixed-count", "the number of shards", [str(owner.shard.count) for owner in live]),
        ("mixed-rule", "the rule", [owner.rule for owner in live]),
        ("mixed-subscription", "the subscription", [topics[owner.subscription] for owner in live]),
    ):
        by_value = defaultdict[str, list[str]](list)
        for owner, value in zip(live, values, strict=True):
            by_value[value].append(str(owner.shard))
        if len(by_value) > 1:
            sides = list_some(
                [f"{value} ({list_some(shards)})" for value, shards in by_value.items()]
            )
            yield Finding(kind, f"workers disagree on {what}: {sides}; give all the same")
    counts = Counter(owner.shard for owner in live)
    if doubled := [str(shard) for shard, count in counts.items() if count > 1]:
        yield Finding(
            "doubled", f"several workers run as {list_some(doubled)}: give each its own index"
        )


def _unread(rows: list[PartitionReport]) -> Iterator[Finding]:
    if unread := [Partition(row.topic, row.partition) for row in rows if not row.instance]:
        yield Finding("unread", f"nobody reads {name_some(unread, most=3)}")


def _warnings(members: Members, listing: Listing, shards: list[ShardReport]) -> Iterator[Finding]:
    layout, total = members.layout, len(listing.partitions)
    if layout and shards:
        busiest = max(shards, key=lambda shard: shard.partitions)
        if ownership.is_lopsided(busiest.partitions, total, layout.shards):
            advice = "" if layout.rule == "spread" else "; the rule spread would even that out"
            share = f"{busiest.partitions:,} of {total:,}"
            yield Finding("skew", f"shard {busiest.shard} owns {share} partitions{advice}")
    if unknown := [shard.shard for shard in shards if shard.state == "unknown"]:
        why = "the rule is custom" if members.topics else "give the topics with -t or --pattern"
        yield Finding(
            "unknown", f"cannot tell whether {list_some(unknown)} should be reading: {why}"
        )
    if troubles := [f"{each.topic} ({each.error})" for each in listing.unavailable]:
        yield Finding("unavailable", f"cannot look at {list_some(troubles, most=3)}")
    listed = {each.topic for each in listing.partitions} | {u.topic for u in listing.unavailable}
    if members.topics and (absent := sorted(members.topics.names - listed)):
        yield Finding("no-topic", f"no such topic yet: {list_some(absent)}")


def _name(topics: Topics | None, fingerprint: str) -> str:
    """A list of names can be of any length."""
    return str(topics) if topics and len(str(topics)) <= 100 else f"#{fingerprint}"
