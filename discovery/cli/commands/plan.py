"""`plan`: who would own what, from one listing."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Annotated, Self

from typer import Option

from discovery import DiscoveryError, Partition, Shard, Topics, ownership
from discovery.cli.options import RULE_NAMES, Json, SourceOptions, TopicOptions, parse_rule
from discovery.cli.output import print_json, print_line, print_table
from discovery.runtime.waiting import retry_for

_PATIENCE = 10


@dataclass(frozen=True)
class Balance:
    """How one rule shares the partitions between `shards` workers."""

    rule: str
    shards: int
    fewest: int
    most: int
    even: int
    idle: int
    moved: int | None

    @classmethod
    def of(cls, rule: str, shards: int, owners: list[int], former: list[int] | None) -> Self:
        loads = Counter(owners).values()
        idle = shards - len(loads)
        moved = sum(a != b for a, b in zip(owners, former, strict=True)) if former else None
        even = -(-len(owners) // shards)
        return cls(rule, shards, 0 if idle else min(loads), max(loads), even, idle, moved)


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
    owners: dict[str, list[list[int]]] = {}  # By rule: under N, then under M if given.
    balances = []
    for name, function in rules.items():
        owners[name], former = [], None
        for count in filter(None, (shards, to)):
            current = [ownership.owner_of(p, count, function) for p in partitions]
            balances.append(Balance.of(name, count, current, former))
            owners[name].append(former := current)
    (_print_json if as_json else _print_tables)(partitions, owners, balances)


def _list_partitions(source: SourceOptions, topics: Topics) -> list[Partition]:
    retry = retry_for(_PATIENCE)
    with source.discoverer(topics, Shard(0, 1), ownership.modulo, retry=retry) as discoverer:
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


def _print_json(
    partitions: list[Partition], owners: dict[str, list[list[int]]], balances: list[Balance]
) -> None:
    rows = []
    for row, partition in enumerate(partitions):
        entry: dict[str, object] = {"topic": partition.topic, "partition": partition.id}
        for rule, columns in owners.items():
            entry[rule] = dict(zip(("owner", "to"), (c[row] for c in columns), strict=False))
        rows.append(entry)
    print_json({"partitions": rows, "balance": [asdict(balance) for balance in balances]})


def _print_tables(
    partitions: list[Partition], owners: dict[str, list[list[int]]], balances: list[Balance]
) -> None:
    def cell(columns: list[list[int]], row: int) -> str:
        first, last = columns[0][row], columns[-1][row]
        return str(first) if first == last else f"{first}->{last}"

    print_table(
        ["TOPIC", "PARTITION", *map(str.upper, owners)],
        (
            [partition.topic, partition.id, *(cell(columns, row) for columns in owners.values())]
            for row, partition in enumerate(partitions)
        ),
    )
    print_line()
    names = [name for name, value in asdict(balances[-1]).items() if value is not None]
    print_table(
        [name.upper() for name in names],
        ([getattr(balance, name) for name in names] for balance in balances),
    )
