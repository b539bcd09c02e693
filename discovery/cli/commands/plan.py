"""`plan`: who would own what, from one listing."""

from collections import Counter
from typing import Annotated

from typer import Option

from discovery import DiscoveryError, Partition, Shard, Topics, ownership
from discovery.cli.options import RULE_NAMES, Json, SourceOptions, TopicOptions, parse_rule
from discovery.cli.output import print_json, print_line, print_table
from discovery.runtime.waiting import retry_for

_RETRY = retry_for(10)

_Owners = dict[str, list[list[int]]]
_Balance = dict[str, object]


def command(
    source: SourceOptions,
    topics: TopicOptions,
    shards: Annotated[int, Option(metavar="N", min=1, help="The number of workers.")],
    to: Annotated[
        int | None, Option(metavar="M", min=1, help="Also show what moves with M workers.")
    ] = None,
    rule: Annotated[str | None, Option(metavar=RULE_NAMES, help="Show this rule alone.")] = None,
    as_json: Json = False,
) -> None:
    """Show who would own what, and how even that is.

    It lists the topics once, and changes nothing.
    """
    rules = ownership.RULES if rule is None else {rule: parse_rule(rule)}
    partitions = _list_partitions(source, topics.build())
    counts = [shards] if to is None else [shards, to]
    # For each rule, each partition's owner under N, and then under M if that is given.
    owners = {
        name: [[ownership.owner_of(p, count, function) for count in counts] for p in partitions]
        for name, function in rules.items()
    }
    balances = [
        _balance(name, count, [(each[0], each[index]) for each in rows], is_target=index > 0)
        for name, rows in owners.items()
        for index, count in enumerate(counts)
    ]
    (_print_json if as_json else _print_tables)(partitions, owners, balances)


def _balance(rule: str, shards: int, moves: list[tuple[int, int]], is_target: bool) -> _Balance:
    """How one rule shares the partitions. `moves` has each one's owner now, and under `shards`."""
    loads = Counter(after for _, after in moves).values()
    idle = shards - len(loads)
    return {
        "rule": rule,
        "shards": shards,
        "fewest": 0 if idle else min(loads),
        "most": max(loads),
        "even": -(-len(moves) // shards),
        "idle": idle,
        "moved": sum(before != after for before, after in moves) if is_target else None,
    }


def _list_partitions(source: SourceOptions, topics: Topics) -> list[Partition]:
    connection = source.build().connection(topics, Shard(0, 1), ownership.modulo, retry=_RETRY)
    with connection.discoverer as discoverer:
        found = discoverer.discover_changes()
    # A plan that left a topic out would mislead.
    if found.unavailable:
        first = found.unavailable[0]
        raise DiscoveryError(f"cannot describe topic {first.topic!r}: {first.error}")
    if found.missing:
        raise DiscoveryError(f"topic {found.missing[0]!r} does not exist")
    if not found.added:
        raise DiscoveryError(f"no topic's whole name matches the regular expression {topics}")
    return list(found.added)


def _print_json(partitions: list[Partition], owners: _Owners, balances: list[_Balance]) -> None:
    rows = [
        {"topic": partition.topic, "partition": partition.id}
        | {rule: dict(zip(("owner", "to"), its[row], strict=False)) for rule, its in owners.items()}
        for row, partition in enumerate(partitions)
    ]
    print_json({"partitions": rows, "balance": balances})


def _print_tables(partitions: list[Partition], owners: _Owners, balances: list[_Balance]) -> None:
    def cell(shards: list[int]) -> str:
        return "->".join(map(str, dict.fromkeys(shards)))

    rows = zip(partitions, *owners.values(), strict=True)
    print_table(
        ["TOPIC", "PARTITION", *map(str.upper, owners)],
        ([partition.topic, partition.id, *map(cell, its)] for partition, *its in rows),
    )
    print_line()
    names = [name for name, value in balances[-1].items() if value is not None]
    print_table([name.upper() for name in names], ([b[name] for name in names] for b in balances))
