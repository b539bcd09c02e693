"""What the author of a source supplies to the suite, and the steps that its tests share."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from enum import Enum
from typing import Any, TypeVar

import pytest

from discovery import End, Record, Shard, Source, Topics, Tuning, Worker

Test = TypeVar("Test", bound=Callable[..., None])

_ALONE = Shard(0, 1)
_TUNING = Tuning(batch_size=50, commit_interval=0.1)


class Capability(Enum):
    """What a source may do without."""

    COMMITS = "keeps a group's commits and claims"
    EMPTY_PARTITIONS = "lists a partition that has no records yet"
    EXPIRY = "can drop a partition's oldest records"
    OUTPUTS = "writes what batches send"
    TIMESTAMPS = "stamps its records with the time"
    TOPIC_IDS = "tells a recreated topic from its namesake"


def needs(*capabilities: Capability) -> Callable[[Test], Test]:
    def declare(test: Test) -> Test:
        vars(test)["needs"] = capabilities
        return test

    return declare


class Harness(ABC):
    """Each method that changes something returns once the source can see the change."""

    lacks: Collection[Capability] = ()
    """The tests that need one of these still run, as strict xfails."""
    patience = 30.0
    """Seconds to wait for anything that must happen."""

    @abstractmethod
    def source(self, group: str | None) -> Source[Any]:
        """The source under test. One that lacks `COMMITS` ignores `group`."""

    @abstractmethod
    def append(self, topic: str, partition: int, values: Sequence[bytes]) -> None:
        """Add records. Each value is one line of ASCII."""

    @abstractmethod
    def create_topic(self, topic: str, partitions: int) -> None: ...

    @abstractmethod
    def grow_topic(self, topic: str, total: int) -> None: ...

    @abstractmethod
    def delete_topic(self, topic: str) -> None: ...

    def expire(self, topic: str, partition: int, before: int) -> None:
        """Drop the records below offset `before`."""
        raise NotImplementedError("define expire(), or list Capability.EXPIRY in lacks")

    @pytest.fixture(autouse=True)
    def _expect_differences(self, request: pytest.FixtureRequest) -> None:
        for capability in getattr(request.function, "needs", ()):
            if capability in self.lacks:
                reason = f"only for a source that {capability.value}"
                request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
                self.patience = min(self.patience, 2)  # It waits for what will not come.

    @pytest.fixture
    def topic(self) -> str:
        """A name that no other test has, so that all may share one server."""
        return f"contract-{uuid.uuid4().hex[:12]}"

    def _fill(self, topic: str, *partitions: Sequence[bytes]) -> None:
        self.create_topic(topic, len(partitions))
        for partition, values in enumerate(partitions):
            self.append(topic, partition, values)

    def _worker(
        self, prefix: str, group: str | None = None, shard: Shard = _ALONE, **options: Any
    ) -> Worker[Any]:
        options.setdefault("topics", Topics.matching(f"{prefix}.*"))
        options.setdefault("tuning", _TUNING)
        return Worker(self.source(group), shard=shard, discovery_interval=0.1, **options)

    def _read_until(
        self, worker: Worker[Any], done: Callable[[list[Record]], object]
    ) -> list[Record]:
        records: list[Record] = []
        deadline = time.monotonic() + self.patience
        while not done(records):
            if time.monotonic() > deadline:
                pytest.fail(f"still waiting after {self.patience} s, with {len(records)} records")
            if batch := worker.poll(0.05):
                records += batch
                batch.ack()
        return records

    def _read(self, worker: Worker[Any], count: int) -> list[Record]:
        return self._read_until(worker, lambda records: len(records) >= count)

    def _read_to_end(self, worker: Worker[Any]) -> list[Record]:
        return self._read_until(worker, lambda _: worker.stopped)

    def _values_to_end(self, prefix: str, **options: Any) -> list[bytes]:
        """Open a worker, and read up to the latest records unless `end` says otherwise."""
        with self._worker(prefix, **{"end": End.latest(), **options}) as worker:
            return [record.value() or b"" for record in self._read_to_end(worker)]
