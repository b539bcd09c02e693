"""Statuses made up for the pure parts."""

from dataclasses import fields, replace

from discovery import Partition, Shard, Status, Topics
from discovery.model.status import ChannelStatus, Counters, PartitionStatus


def channel(**counters):
    zeros = dict.fromkeys((field.name for field in fields(ChannelStatus)), 0)
    return ChannelStatus(**zeros | {"capacity": 100, "byte_capacity": 10_000} | counters)


def snapshot(*, finished=0, size=0, in_flight=0, paused=False, **changes):
    awaits = bool(size + in_flight) and not paused
    status = Status(
        instance="host-1-abcdef",
        shard=Shard(0, 1),
        rule="modulo",
        topics=Topics.named("a"),
        group="billing",
        state="running",
        error=None,
        connected=True,
        partitions=(PartitionStatus(Partition("a", 0), finished, None, 500, paused, awaits),),
        waiting=(),
        missing=(),
        unreadable=(),
        channel=channel(size=size, in_flight=in_flight, take_successes=finished),
        counters=Counters(),
    )
    return replace(status, **changes)
