"""Looking offsets up."""

import time
from collections.abc import Collection, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from confluent_kafka import IsolationLevel, KafkaError, TopicPartition
from confluent_kafka.admin import OffsetSpec

from connectors.kafka.client.cluster import Cluster
from connectors.kafka.client.limits import TIMEOUT, RequestSize
from discovery import Partition
from discovery.source import LogEnd, Offsets

_PAST_THE_END = -1


class KafkaOffsets(Offsets):
    """Owns the errors of the last look-up that had any. The lookup thread calls it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        level = cluster.settings.get("isolation.level", "read_committed")
        uncommitted = str(level).lower() == "read_uncommitted"
        self._level = IsolationLevel["READ_UNCOMMITTED" if uncommitted else "READ_COMMITTED"]
        self._errors: dict[tuple[str, int], str] = {}

    def earliest(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._look_up(partitions, OffsetSpec.earliest())

    def latest(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._look_up(partitions, OffsetSpec.latest())

    def at_time(self, partitions: Collection[Partition], moment: datetime) -> dict[Partition, int]:
        # The ends come first, or a record written between the two look-ups would be passed over.
        ends = self.latest(partitions)
        spec = OffsetSpec.for_timestamp(max(0, round(moment.timestamp() * 1000)))
        found = self._look_up(ends, spec, lowest=_PAST_THE_END)
        return {p: ends[p] if offset == _PAST_THE_END else offset for p, offset in found.items()}

    def ends(self, positions: Mapping[Partition, int]) -> dict[Partition, LogEnd]:
        written = self._look_up(positions, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)
        # No transaction holds back a reader that has all there is, so idle ones need no more.
        behind = {p for p, end in written.items() if positions[p] < end}
        readable = {p: end for p, end in written.items() if p not in behind} | self.latest(behind)
        return {p: LogEnd(end, max(end, written[p])) for p, end in readable.items()}

    def why_unanswered(self, partition: Partition) -> str:
        error = self._errors.get((partition.topic, partition.id))
        return f"is its leader down? ({error or 'no answer'})"

    def _look_up(
        self,
        partitions: Collection[Partition],
        spec: OffsetSpec,
        level: IsolationLevel | None = None,
        lowest: int = 0,
    ) -> dict[Partition, int]:
        answers, rest, took = dict[tuple[str, int], Any](), iter(partitions), 0.0
        while took < TIMEOUT and (part := list(islice(rest, RequestSize.MOST))):
            began = time.monotonic()
            answers |= self._ask(part, spec, level or self._level)
            took = time.monotonic() - began
        errors = {key: a.str() for key, a in answers.items() if isinstance(a, KafkaError)}
        self._errors = errors or self._errors
        # A look-up that times out raises nothing: it answers -1001.
        offsets = {key: a.offset for key, a in answers.items() if key not in errors}
        found = {p: at for p in partitions if (at := offsets.get((p.topic, p.id), -1001)) >= lowest}
        failed = {p.topic for p in partitions if p not in found}
        if failed and took >= TIMEOUT:
            self._cluster.lookups.renew()  # A describe might wait just as long for the same broker.
        elif failed:
            # The client trusts its cached leaders, until a describe refreshes them.
            self._cluster.lookups.describe_topics(failed)
        return found

    def _ask(
        self, partitions: list[Partition], spec: OffsetSpec, level: IsolationLevel
    ) -> dict[tuple[str, int], Any]:
        specs = {TopicPartition(p.topic, p.id): spec for p in partitions}
        answers = self._cluster.lookups.ask(
            lambda client: client.list_offsets(
                specs, isolation_level=level, request_timeout=TIMEOUT
            )
        )
        return {(key.topic, key.partition): answer for key, answer in answers.items()}
