"""Who shares hints with whom, and whose turn it is to poll.

A fleet splits into circles of up to eight, and news stays inside a circle. Eight in turn already
find a change within an eighth of the interval, and so a worker's costs do not grow with the fleet.
"""

import math
from collections.abc import Sequence

from discovery.hints.peer import Peer
from discovery.model.shard import Shard

CIRCLE_SIZE = 8


def mates_of(shard: Shard) -> list[int]:
    """The other indexes of `shard`'s circle."""
    return [index for index in _circle_of(shard) if index != shard.index]


def phase_of(shard: Shard) -> float:
    """Its turn, as a fraction of the period: evenly spaced in a circle, and apart from others'."""
    circle = _circle_of(shard)
    return shard.index / (circle.step * len(circle))


def among(listed: Sequence[Peer], shard: Shard) -> Sequence[Peer]:
    """Whom to tell: everyone `listed`, unless that is a large fleet with one peer a shard."""
    if len(listed) == shard.count > CIRCLE_SIZE:
        return [listed[index] for index in mates_of(shard)]
    return listed


def until_turn(phase: float, interval: float, rest: float, wall_time: float) -> float:
    """The seconds until the wall clock is next at `phase`, a fraction of the period.

    The period is `interval`, doubled until it covers `rest`, so that workers whose rounds cost
    about the same agree on it.
    """
    period = interval * 2.0 ** max(0, math.ceil(math.log2(rest / interval)))
    wait = (phase * period - wall_time) % period
    return wait if wait >= period / 10 else wait + period  # That is the turn just taken.


def _circle_of(shard: Shard) -> range:
    circles = -(-shard.count // CIRCLE_SIZE)
    return range(shard.index % circles, shard.count, circles)
