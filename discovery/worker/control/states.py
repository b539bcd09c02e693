"""The states of a partition in a worker. docs/architecture.md draws this table."""

from enum import Enum, auto


class PartitionState(Enum):
    PENDING = auto()
    """This worker should read it, and has yet to find its start offset."""
    WAITING_FOR_OWNER = auto()
    """Another worker's claim on it is still alive."""
    READING = auto()
    OUT_OF_RANGE = auto()
    """The log does not hold its next offset, and the cause is being looked for."""
    FAILED = auto()
    """Records are lost. The worker stops once those before the gap are handed out."""
    FINISHING = auto()
    """It is to be released once the batches in hand are finished."""
    RELEASING = auto()
    """Its last commit, which releases the claim, is due."""
    REVOKED = auto()
    """Released or lost. It is forgotten once the application knows and has no batch of it."""


TRANSITIONS = {
    PartitionState.PENDING: {PartitionState.WAITING_FOR_OWNER, PartitionState.READING},
    PartitionState.WAITING_FOR_OWNER: {PartitionState.PENDING},
    PartitionState.READING: {
        PartitionState.OUT_OF_RANGE,
        PartitionState.FINISHING,
        PartitionState.REVOKED,
    },
    PartitionState.OUT_OF_RANGE: {
        PartitionState.READING,
        PartitionState.FAILED,
        PartitionState.FINISHING,
        PartitionState.REVOKED,
    },
    PartitionState.FAILED: {
        PartitionState.READING,
        PartitionState.FINISHING,
        PartitionState.REVOKED,
    },
    PartitionState.FINISHING: {PartitionState.RELEASING, PartitionState.REVOKED},
    PartitionState.RELEASING: {PartitionState.REVOKED},
    PartitionState.REVOKED: set(),
}
"""Besides, a partition is forgotten in any state when the source no longer has it."""

UNCLAIMED = frozenset({PartitionState.PENDING, PartitionState.WAITING_FOR_OWNER})
ACTIVE = frozenset({PartitionState.READING, PartitionState.OUT_OF_RANGE, PartitionState.FAILED})
CLAIMED = ACTIVE | {PartitionState.FINISHING, PartitionState.RELEASING}
"""The states in which this worker commits its offset."""
