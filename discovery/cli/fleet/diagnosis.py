"""From commits, a listing and the time to a report. No IO."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from discovery import Partition, Shard, Topics, Unavailable, ownership
from discovery.cli.fleet.claims import Claims, Layout, Sign, layout_of
from discovery.cli.fleet.report import Finding, PartitionReport, Report, ShardReport, ShardState
from discovery.model.partition import list_some, name_some
from discovery.model.status import SLOW_APPLICATION

_MOST_SHARDS = 10_000  # Beyond it, shards that have left no trace get no row.


@dataclass(frozen=True)
class Listing:
    """What exists of the topics that the claims cover."""

    partitions: Sequence[Partition]
    ends: Mapping[Partition, int]
    starts: Mapping[Partition, int] = field(default_factory=dict)
    """Needed only for partitions without a commit."""
    unavailable: Sequence[Unavailable] = ()


def diagnose(claims: Claims, listing: Listing) -> Report:
    rows = [_partition(claims, listing, p) for p in sorted(listing.partitions)]
    layout = claims.layout
    shards = _shards(claims, layout, rows) if layout else []
    return Report(
        count=layout.shards if layout else None,
        rule=layout.rule if layout else None,
        subscription=str(claims.topics) if claims.topics else None,
        lag=_total_lag(rows),
        shards=shards,
        partitions=rows,
        problems=[
            *_absences(claims, shards),
            *_stalls(claims, rows, slow=False),
            *_disagreements(claims),
            *_unread(rows),
        ],
        warnings=[*_stalls(claims, rows, slow=True), *_warnings(claims, listing, shards)],
    )


def _partition(claims: Claims, listing: Listing, partition: Partition) -> PartitionReport:
    committed, end = claims.committed_offset(partition), listing.ends.get(partition)
    position = listing.starts.get(partition) if committed is None else committed
    lag = None if end is None or position is None else max(0, end - position)
    sign = None if committed is None else claims.signs.get(partition)
    reader = sign.owner if sign and sign.state == "live" else None
    shard = reader.shard if reader else _rightful_shard(partition, claims.layout, sign)
    instance = reader.instance if reader else None
    name = str(shard) if shard else None
    return PartitionReport(partition.topic, partition.id, name, instance, committed, end, lag)


def _rightful_shard(partition: Partition, layout: Layout | None, sign: Sign | None) -> Shard | None:
    if sign and layout_of(sign.owner) == layout:
        return sign.owner.shard
    if layout and (rule := ownership.RULES.get(layout.rule)):
        return Shard(ownership.owner_of(partition, layout.shards, rule), layout.shards)
    return None


def _shards(claims: Claims, layout: Layout, rows: list[PartitionReport]) -> list[ShardReport]:
    shares = defaultdict[str, list[PartitionReport]](list)
    for row in rows:
        if row.shard:
            shares[row.shard].append(row)
    signs = defaultdict[Shard, list[Sign]](list)
    for sign in sorted(claims.workers.values(), key=lambda sign: sign.age):
        if sign.state == "live" or layout_of(sign.owner) == layout:
            signs[sign.owner.shard].append(sign)
    expected = (Shard(index, layout.shards) for index in range(min(layout.shards, _MOST_SHARDS)))
    # A shard with no claim is at fault only if there is something for it to read.
    certain = claims.topics is not None and all(row.shard for row in rows)

    reports = []
    for shard in sorted({*expected, *signs}, key=lambda shard: (shard.count, shard.index)):
        name = str(shard)
        share = shares[name]
        if live := [sign for sign in signs[shard] if sign.state == "live"]:
            for sign in live:
                readers = (sign.owner.instance, None) if sign is live[0] else (sign.owner.instance,)
                own = [row for row in share if row.instance in readers]
                reports.append(_shard(name, "live", sign, own))
        elif signs[shard] and share:
            reports.append(_shard(name, signs[shard][0].state, signs[shard][0], share))
        else:
            state: ShardState = "missing" if share else "idle" if certain else "unknown"
            reports.append(_shard(name, state, None, share))
    return reports


def _shard(
    name: str, state: ShardState, sign: Sign | None, rows: Collection[PartitionReport]
) -> ShardReport:
    instance, age = (sign.owner.instance, round(sign.age, 3)) if sign else (None, None)
    return ShardReport(name, state, instance, len(rows), _total_lag(rows), age)


def _total_lag(rows: Iterable[PartitionReport]) -> int | None:
    known = [row.lag for row in rows if row.lag is not None]
    return sum(known) if known else None


def _absences(claims: Claims, shards: list[ShardReport]) -> Iterator[Finding]:
    if not claims.layout:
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
            error = claims.workers[shard.instance].error
            yield Finding("failed", f"shard {shard.shard} has failed: {error}")


def _stalls(claims: Claims, rows: list[PartitionReport], *, slow: bool) -> Iterator[Finding]:
    """What live workers say of their stalls: those of a `slow` application, or the others."""
    by_cause = defaultdict[str, dict[Partition, str]](dict)
    for partition in (Partition(row.topic, row.partition) for row in rows if row.instance):
        if stall := claims.claims[partition].stall:
            cause, _, detail = stall.partition(": ")
            by_cause[cause][partition] = detail
    for cause, details in by_cause.items():
        if (cause in SLOW_APPLICATION) == slow:
            named, detail = name_some(details, most=3), details[min(details)]
            yield Finding("slow" if slow else "stalled", f"no progress on {named}: {detail}")


def _disagreements(claims: Claims) -> Iterator[Finding]:
    live = sorted(claims.live, key=lambda owner: owner.shard)
    topics = {f: _name(known, f) for f, known in claims.subscriptions.items()}
    for kind, what, values in (
        ("mixed-count", "the number of shards", [str(owner.shard.count) for owner in live]),
        ("mixed-rule", "the rule", [owner.rule for owner in live]),
        ("mixed-subscription", "the subscription", [topics[owner.subscription] for owner in live]),
    ):
        camps = defaultdict[str, list[str]](list)
        for owner, value in zip(live, values, strict=True):
            camps[value].append(str(owner.shard))
        if len(camps) > 1:
            sides = list_some([f"{value} ({list_some(shards)})" for value, shards in camps.items()])
            yield Finding(kind, f"workers disagree on {what}: {sides}; give all the same")
    runners = Counter(owner.shard for owner in live)
    if doubled := [str(shard) for shard, count in runners.items() if count > 1]:
        yield Finding(
            "doubled", f"several workers run as {list_some(doubled)}: give each its own index"
        )


def _unread(rows: list[PartitionReport]) -> Iterator[Finding]:
    if unread := [Partition(row.topic, row.partition) for row in rows if not row.instance]:
        yield Finding("unread", f"nobody reads {name_some(unread, most=3)}")


def _warnings(claims: Claims, listing: Listing, shards: list[ShardReport]) -> Iterator[Finding]:
    layout, total = claims.layout, len(listing.partitions)
    if layout and shards:
        busiest = max(shards, key=lambda shard: shard.partitions)
        if ownership.is_lopsided(busiest.partitions, total, layout.shards):
            advice = "" if layout.rule == "spread" else "; the rule spread would even that out"
            share = f"{busiest.partitions:,} of {total:,}"
            yield Finding("skew", f"shard {busiest.shard} owns {share} partitions{advice}")
    if unknown := [shard.shard for shard in shards if shard.state == "unknown"]:
        why = "the rule is custom" if claims.topics else "give the topics with -t or --pattern"
        yield Finding(
            "unknown", f"cannot tell whether {list_some(unknown)} should be reading: {why}"
        )
    if troubles := [f"{each.topic} ({each.error})" for each in listing.unavailable]:
        yield Finding("unavailable", f"cannot look at {list_some(troubles, most=3)}")
    listed = {each.topic for each in listing.partitions} | {u.topic for u in listing.unavailable}
    if claims.topics and (absent := sorted(claims.topics.names - listed)):
        yield Finding("no-topic", f"no such topic yet: {list_some(absent)}")


def _name(topics: Topics | None, fingerprint: str) -> str:
    """A list of names can be of any length."""
    return str(topics) if topics and len(str(topics)) <= 100 else f"#{fingerprint}"
