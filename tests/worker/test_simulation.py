"""A fleet on the in-memory source, under any mix of faults, with time and threads stepped."""

from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count

import pytest
from hypothesis import Phase, register_random, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from discovery import (
    DataLossError,
    FencedError,
    Partition,
    Shard,
    TransientError,
    Tuning,
    ownership,
)
from discovery.channel import Lane
from discovery.testing import MemoryCluster
from discovery.waiting import JITTER
from discovery.worker import committer, starts
from discovery.worker.claims import Verdict
from tests.support import FakeClock
from tests.worker.stepping import Stepped

register_random(JITTER)
TUNING = Tuning(batch_size=2, channel_records=12)
RUN = settings(max_examples=150, stateful_step_count=60)
topics, numbers = st.sampled_from("ab"), st.integers(0, 11)


class Fleet(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cluster, self.clock, self.serial = MemoryCluster(), FakeClock(), count()
        self.workers, self.in_hand = [], []
        self.finished = set()
        """(topic id, partition id, offset), by the topic that the record really is from."""
        self.reached = defaultdict(int)

    @initialize(size=st.integers(1, 3), rule=st.sampled_from([ownership.modulo, ownership.spread]))
    def begin(self, size, rule):
        self.size, self.rule = size, rule
        self.recreate("a", 3)
        for index in range(size):
            self.launch(index)

    @rule(topic=topics, partitions=st.integers(1, 3))
    def recreate(self, topic, partitions):
        self.delete(topic)
        self.cluster.create_topic(topic, partitions)
        for id in range(partitions):
            self.produce(topic, id, 2 + partitions)

    @rule(topic=topics)
    def delete(self, topic):
        if topic in self.cluster.topics:
            self.cluster.delete_topic(topic)

    @rule(topic=topics)
    def grow(self, topic):
        if logs := self.cluster.topics.get(topic):
            self.cluster.grow_topic(topic, len(logs) + 1)
            self.produce(topic, len(logs) - 1, 2)

    @rule(topic=topics, number=numbers, records=st.integers(1, 15))
    def produce(self, topic, number, records):
        if logs := self.cluster.topics.get(topic):
            partition = logs[number % len(logs)].partition
            self.cluster.produce(topic, [partition.topic_id] * records, partition.id)

    @rule(hidden=st.sets(topics | st.builds(Partition, topics, st.integers(0, 2)), max_size=2))
    def list_in_part(self, hidden):
        self.cluster.hidden = hidden

    @rule(down=st.sampled_from([False, False, True]))
    def cut_off(self, down):
        self.cluster.down = down

    @rule(number=numbers)
    def launch(self, number):
        """Whether or not that index is running: a restart, a doubled worker or a rescale."""
        shard = Shard(number % self.size, self.size)
        # Instance ids must not happen to sort by age.
        instance = f"{number * 7 % 5}-{next(self.serial)}"
        with suppress(TransientError):
            options = {"shard": shard, "rule": self.rule, "tuning": TUNING, "instance": instance}
            self.workers.append(Stepped(self.cluster, self.clock, **options))

    @rule(size=st.integers(1, 3))
    def rescale(self, size):
        self.size = size

    @rule(number=numbers, cleanly=st.booleans())
    def end(self, number, cleanly):
        if self.workers:
            worker = self.workers.pop(number % len(self.workers))
            if cleanly:
                with suppress(TransientError, FencedError):
                    worker.close()

    @rule(seconds=st.sampled_from([0.3, 1.2, 6, 16]), asleep=numbers, appetite=st.integers(0, 6))
    def run(self, seconds, asleep, appetite):
        self.clock.advance(seconds)
        for number, worker in enumerate(self.workers.copy()):
            if number != asleep:
                for batch in self.take(worker, appetite):
                    self.finish(batch)

    @rule(number=numbers)
    def take_and_hold(self, number):
        if self.workers:
            self.in_hand += self.take(self.workers[number % len(self.workers)], 2)

    @rule(number=numbers, ack=st.booleans())
    def settle(self, number, ack):
        if self.in_hand:
            batch = self.in_hand.pop(number % len(self.in_hand))
            self.finish(batch) if ack else batch.rollback()

    @invariant()
    def nothing_unfinished_is_committed(self):
        for partition, commit in self.cluster.commits["g"].items():
            topic_id = self.cluster.find(partition.topic, partition.id).partition.topic_id
            if commit.claim.topic_id == topic_id:
                offsets = range(commit.offset)
                assert {(topic_id, partition.id, offset) for offset in offsets} <= self.finished

    @invariant()
    def workers_hold_only_their_own(self):
        for worker in self.workers:
            shard = worker.engine.plan.shard
            assert all(self.rule(p.topic, p.id, shard.count) == shard.index for p in worker.held)

    def take(self, worker, most):
        batches = []
        try:
            worker.step()
            while len(batches) < most and (batch := worker.take()):
                assert batch.first_offset <= self.reached.setdefault(batch.lane, batch.first_offset)
                self.reached[batch.lane] = max(self.reached[batch.lane], batch.next_offset)
                batches.append(batch)
        except FencedError:
            self.workers.remove(worker)
        return batches

    def finish(self, batch):
        for record in batch:
            self.finished.add((record.value().decode(), record.partition(), record.offset()))
        batch.ack()

    def calm_down(self):
        for _ in range(12):
            self.run(2, asleep=None, appetite=100)

    def teardown(self):
        self.cluster.down, self.cluster.hidden = False, set()
        for batch in self.in_hand:
            batch.rollback()
        logs = [log for logs in self.cluster.topics.values() for log in logs]
        self.calm_down()
        owners = Counter(partition for worker in self.workers for partition in worker.held)
        assert set(owners.values()) <= {1}, "two workers still read one partition"

        # The supervisor's part: end the workers of another size, and start the missing indexes.
        self.workers = [w for w in self.workers if w.engine.plan.shard.count == self.size]
        for index in set(range(self.size)) - {w.engine.plan.shard.index for w in self.workers}:
            self.launch(index)
        self.calm_down()
        owners = Counter(partition for worker in self.workers for partition in worker.held)
        assert owners == Counter(log.partition for log in logs)
        for log in logs:
            topic_id, id = log.partition.topic_id, log.partition.id
            assert {(topic_id, id, offset) for offset in range(len(log.records))} <= self.finished
            assert self.cluster.committed("g")[log.partition.topic, id] == len(log.records)


def test_the_promises_hold():
    run_state_machine_as_test(Fleet, settings=RUN)


@pytest.mark.parametrize(
    ("target", "name", "fault"),
    [
        (Lane, "position", property(lambda lane: lane.next_offset)),
        (committer, "judge", lambda *_: Verdict.KEEP),
        (starts, "committed_offset", lambda _, commit: commit and commit.offset),
    ],
    ids=["commits what was fetched", "never yields", "ignores topic ids"],
)
def test_the_simulation_catches_a_worker_that(monkeypatch, target, name, fault):
    monkeypatch.setattr(target, name, fault)
    unshrunk = settings(RUN, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises((AssertionError, DataLossError)):
        run_state_machine_as_test(Fleet, settings=unshrunk)
