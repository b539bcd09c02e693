"""Looking offsets up."""

import time
from collections.abc import Collection
from datetime import datetime

from confluent_kafka import IsolationLevel, KafkaError, TopicPartition
from confluent_kafka.admin import OffsetSpec

from connectors.kafka.admin import TIMEOUT, Admin
from connectors.kafka.describing import describe
from discovery import Partition
from discovery.source import Offsets

_PAST_THE_END = -1


class KafkaOffsets(Offsets):
    def __init__(self, admin: Admin) -> None:
        self._admin = admin
        level = admin.settings.get("isolation.level", "read_committed")
        uncommitted = str(level).lower() == "read_uncommitted"
        self._level = IsolationLevel["READ_UNCOMMITTED" if uncommitted else "READ_COMMITTED"]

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

    def _look_up(
        self, partitions: Collection[Partition], spec: OffsetSpec, lowest: int = 0
    ) -> dict[Partition, int]:
        if not partitions:
            return {}
        specs = {TopicPartition(p.topic, p.id): spec for p in partitions}
        began = time.monotonic()
        answers = self._admin.ask(
            lambda client: client.list_offsets(
                specs, isolation_level=self._level, request_timeout=TIMEOUT
            )
        )
        # A look-up that times out raises nothing: it answers -1001.
        offsets = {
            (key.topic, key.partition): answer.offset
            for key, answer in answers.items()
            if not isinstance(answer, KafkaError) and answer.offset >= lowest
        }
        found = {p: offsets[p.topic, p.id] for p in partitions if (p.topic, p.id) in offsets}
        failed = {p.topic for p in partitions if p not in found}
        if failed and time.monotonic() - began >= TIMEOUT:
            self._admin.renew()  # A describe might wait just as long for the same broker.
        elif failed and not self._admin.is_mock:
            # The client trusts its cached leaders, until a describe refreshes them.
            describe(self._admin, failed)
        return found
