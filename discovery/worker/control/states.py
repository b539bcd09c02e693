"""The states of a partition in a worker. docs/architecture.md draws this table."""

from enum import Enum, auto


class State(Enum):
    PENDING = auto()
    """This worker should read it, and has yet to find its start offset."""
    WAITING_FOR_OWNER = auto()
    """Another worker's claim on it is still alive."""
    READING = auto()
    OUT_OF_RANGE = auto()
    """The log does not hold its next offset, and the cause is being looked for."""
    FAILED = auto()
    """Records are lost. The worker stops once those before the gap are handed out."""
    DRAINING = auto()
    """It is to be released once the batches in hand are finished."""
    RELEASING = auto()
    """Its last commit, which releases the claim, is due."""
    REVOKED = auto()
    """Released or lost. It is forgotten once the application knows and has no batch of it."""


TRANSITIONS = {
    State.PENDING: {State.WAITING_FOR_OWNER, State.READING},
    State.WAITING_FOR_OWNER: {State.PENDING},
    State.READING: {State.OUT_OF_RANGE, State.DRAINING, State.REVOKED},
    State.OUT_OF_RANGE: {State.READING, State.FAILED, State.DRAINING, State.REVOKED},
    State.FAILED: {State.READING, State.DRAINING, State.REVOKED},
    State.DRAINING: {State.RELEASING, State.REVOKED},
    State.RELEASING: {State.REVOKED},
    State.REVOKED: set(),
}
"""Besides, a partition is forgotten in any state when the source no longer has it."""

UNCLAIMED = frozenset({State.PENDING, State.WAITING_FOR_OWNER})
ACTIVE = frozenset({State.READING, State.OUT_OF_RANGE, State.FAILED})
CLAIMED = ACTIVE | {State.DRAINING, State.RELEASING}
"""The states in which this worker commits its offset."""
