"""Who shares hints with whom, and whose turn it is to poll.

A fleet splits into peer groups of up to eight workers, and hints stay inside a peer group. Eight
that take turns already find a change within an eighth of the interval, and a worker's costs do
not grow with the fleet.
"""

import math
from collections.abc import Sequence

from discovery.hints.peer import Peer
from discovery.model.shard import Shard

_MOST_MEMBERS = 8


def peer_indexes(shard: Shard) -> list[int]:
    """The other shards of `shard`'s peer group."""
    return [index for index in _members(shard) if index != shard.index]


def phase_of(shard: Shard) -> float:
    """Its turn, as a fraction of the period: evenly spaced in its peer group, and unique."""
    members = _members(shard)
    return shard.index / (members.step * len(members))


def peers_to_tell(listed: Sequence[Peer], shard: Shard) -> Sequence[Peer]:
    """Everyone `listed`, unless that is a large fleet with one peer for each shard."""
    if len(listed) == shard.count > _MOST_MEMBERS:
        return [listed[index] for index in peer_indexes(shard)]
    return listed


def until_turn(phase: float, interval: float, rest: float, wall_time: float) -> float:
    """The seconds until the wall clock is next at `phase`, a fraction of the period.

    The period is `interval`, doubled until it covers `rest`, so that workers whose rounds cost
    about the same agree on it.
    """
    period = interval * 2.0 ** max(0, math.ceil(math.log2(rest / interval)))
    wait = (phase * period - wall_time) % period
    return wait if wait >= period / 10 else wait + period  # That is the turn just taken.


def _members(shard: Shard) -> range:
    groups = -(-shard.count // _MOST_MEMBERS)
    return range(shard.index % groups, shard.count, groups)
