"""What the control thread's tasks share."""

from dataclasses import dataclass, field
from typing import Generic

from discovery.channel import Channel
from discovery.model.record import R
from discovery.model.status import Counters
from discovery.runtime.scheduler import CallThread, Scheduler
from discovery.runtime.waiting import Clock
from discovery.source import Connection
from discovery.worker.config import WorkerConfig
from discovery.worker.control.assignment import Assignment


@dataclass(frozen=True)
class Context(Generic[R]):
    config: WorkerConfig[R]
    connection: Connection[R]
    channel: Channel[R]
    assignment: Assignment[R]
    scheduler: Scheduler
    clock: Clock
    wall_clock: Clock
    counters: Counters = field(default_factory=Counters)
    lookups: CallThread = field(default_factory=CallThread)
    """Calls the discoverer and `Offsets`, so that no commit waits behind them."""
    callbacks: CallThread = field(default_factory=CallThread)
    """Calls the user's `Start.offsets` function, so that no discovery waits behind it."""
