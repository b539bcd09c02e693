"""A memory source whose store can refuse writes in part, lose answers, and be transactional."""

from dataclasses import dataclass, field

from discovery import FencedError, TransientError
from discovery.source import OffsetStore
from discovery.testing import MemorySource


@dataclass
class Faults:
    """Shared by all the workers of a test."""

    refused: set = field(default_factory=set)
    """Partitions whose commits are refused, while the others are stored."""
    outputs_left: float = float("inf")
    """How many more outputs are taken before writes fail."""
    loses_answers: bool = False
    """A write is stored, and then fails."""
    writes: list = field(default_factory=list)
    holders: dict = field(default_factory=dict)
    """The store that has each index's transactional id."""


class FaultySource(MemorySource):
    def __init__(self, cluster, faults, group="g", *, transactional=False, cluster_id=None):
        super().__init__(cluster, group)
        self.faults, self.transactional, self.cluster_id = faults, transactional, cluster_id

    def connection(self, topics, shard, rule, **options):
        self._index = shard.index
        return super().connection(topics, shard, rule, **options)

    def offset_store(self):
        return _Store(super().offset_store(), self, self._index)


class _Store(OffsetStore):
    accepts_outputs = True

    def __init__(self, inner, source, index):
        self._inner, self._source, self._faults, self._index = inner, source, source.faults, index
        self.is_transactional = source.transactional

    @property
    def cluster_id(self):
        return self._source.cluster_id

    def take_over(self):
        self._faults.holders[self._index] = self

    def read(self, partitions):
        return self._inner.read(partitions)

    def read_all(self):
        return self._inner.read_all()

    def write(self, commits, outputs=()):
        faults = self._faults
        refused = dict.fromkeys(commits.keys() & faults.refused, "refused on purpose")
        fitting = outputs[: int(min(len(outputs), faults.outputs_left))]
        if self.is_transactional:
            if faults.holders.setdefault(self._index, self) is not self:
                raise FencedError("another worker has the transactional id")
            if refused or len(fitting) < len(outputs):
                raise TransientError("the transaction was aborted")
        faults.outputs_left -= len(fitting)
        self._inner.write({}, fitting)
        if len(fitting) < len(outputs):
            raise TransientError("the rest is not acknowledged")
        refused |= self._inner.write({p: c for p, c in commits.items() if p not in refused})
        faults.writes.append((dict(commits), list(outputs)))
        if faults.loses_answers:
            raise TransientError("the answer was lost")
        return refused
