"""A fleet on the in-memory source, under any mix of faults, with time and threads stepped."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import astuple
from itertools import count

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from discovery import (
    Commit,
    CommitError,
    FencedError,
    Partition,
    Shard,
    Start,
    Topics,
    TransientError,
    Tuning,
    ownership,
)
from discovery.channel import QueueState
from discovery.testing import MemoryCluster
from discovery.worker.control.states import ACTIVE
from discovery.worker.delivery.retry_policy import Abandoned, RetryPolicy
from tests.support import FakeClock
from tests.worker.stepping import Stepped
from tests.worker.stores import Faults, FaultySource

TUNING = Tuning(batch_size=2, channel_records=12)
OPEN, REVOKED = QueueState.OPEN, QueueState.REVOKED
MODES = ["plain", "transactional", "own offsets"]
topics, numbers = st.sampled_from("ab"), st.integers(0, 11)
partitions = st.builds(Partition, topics, st.integers(0, 2))


def identity(record):
    """By the topic that the record really is from, which its value names."""
    return record.value().decode(), record.partition(), record.offset()


def is_poison(identity):
    return identity[2] % 5 == 2


class Fleet(RuleBasedStateMachine):
    """Its handler gives each record one result: an output, a row of its own, or a dead letter."""

    modes = MODES

    def __init__(self):
        super().__init__()
        self.cluster, self.clock, self.serial = MemoryCluster(), FakeClock(), count()
        self.faults = Faults()
        self.workers, self.in_hand, self.pins = [], [], {}
        self.finished = set()
        self.skipped = set()
        """By a reset."""
        self.may_repeat = set()
        """The topics that were reset or unlisted, where not even a transaction prevents that."""
        self.rows, self.own_offsets = set(), {}
        self.acknowledged = defaultdict(list)
        self.reached = defaultdict(int)

    @initialize(
        size=st.integers(1, 3),
        rule=st.sampled_from([ownership.modulo, ownership.spread]),
        number=numbers,
    )
    def begin(self, size, rule, number):
        self.size, self.rule, self.mode = size, rule, self.modes[number % len(self.modes)]
        for topic in ("out", "dead"):
            self.cluster.create_topic(topic)
        self.recreate("a", 3)
        for index in range(size):
            self.launch(index)

    @rule(topic=topics, partitions=st.integers(1, 3))
    def recreate(self, topic, partitions):
        self.delete(topic)
        self.cluster.create_topic(topic, partitions)
        for id in range(partitions):
            self.produce(topic, id, 2 + partitions)

    @rule(number=numbers)
    def recreate_under_a_reader(self, number):
        """The new log has grown past the reader's position before any discovery round."""
        if (worker := self.worker(number)) and (batches := self.take(worker, 1)):
            self.handle(worker, *batches)
            topic, id = batches[0].partition.topic, batches[0].partition.id
            self.recreate(topic, id + 1)
            self.produce(topic, id, 15)
            for _ in range(3):
                for batch in self.take(worker, 1):
                    self.handle(worker, batch)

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

    @rule(hidden=st.sets(topics | partitions, max_size=2))
    def list_in_part(self, hidden):
        self.cluster.hidden = hidden
        self.may_repeat |= {getattr(each, "topic", each) for each in hidden}

    @rule(down=st.sampled_from([False, False, True]))
    def cut_off(self, down):
        self.cluster.down = down

    @rule(
        refused=st.sets(partitions, max_size=2),
        outputs=st.sampled_from([float("inf"), float("inf"), 1, 3]),
        loses_answers=st.sampled_from([False, False, False, True]),
    )
    def refuse_writes(self, refused, outputs, loses_answers):
        self.faults.refused, self.faults.outputs_left = refused, outputs
        self.faults.loses_answers = loses_answers

    @rule(number=numbers, what=topics | partitions, paused=st.booleans())
    def pause(self, number, what, paused):
        if worker := self.worker(number):
            worker.pause([what], paused)

    @precondition(lambda self: self.mode != "own offsets")
    @rule(partition=partitions, number=numbers)
    def reset(self, partition, number):
        log, commit = self.cluster.find(partition.topic, partition.id), self.commits.get(partition)
        holders = [w.engine.control.claims.me.instance for w in self.workers if partition in w.held]
        # Beside a second worker that has yet to stop, a reset can be overwritten.
        if log and commit and commit.claim and holders == [commit.claim.owner.instance]:
            offset, everything = number % (len(log.records) + 1), map(identity, log.records)
            self.commits[partition] = Commit(offset)
            self.may_repeat.add(partition.topic)
            for record in everything:
                (self.skipped.add if record[2] < offset else self.finished.discard)(record)

    @rule(number=numbers)
    def launch(self, number):
        """Whether or not that index is running: a restart, a doubled worker or a rescale."""
        own = Start.offsets(lambda p: self.own_offsets.get((p.topic_id, p.id)))
        options = {
            "source": FaultySource(
                self.cluster, self.faults, transactional=self.mode == "transactional"
            ),
            "topics": Topics.matching("[ab]"),
            "shard": Shard(number % self.size, self.size),
            "start": own if self.mode == "own offsets" else Start.earliest(),
            # Instance ids must not happen to sort by age.
            "instance": f"{number * 7 % 5}-{next(self.serial)}",
        }
        with suppress(TransientError):
            worker = Stepped(
                self.cluster, self.clock, rule=self.rule, tuning=TUNING, pins=self.pins, **options
            )
            self.workers.append(worker)

    @rule(partition=partitions, number=numbers, unaware=numbers)
    def pin(self, partition, number, unaware):
        """Move a partition to another shard. One worker may not hear of it until the next move."""
        self.pins = self.pins | {partition: number % 4}
        for index, worker in enumerate(self.workers):
            if index != unaware:
                worker.pin(self.pins)

    @rule(number=numbers, hang=st.booleans())
    def delay_lookups(self, number, hang):
        if worker := self.worker(number):
            worker.lookups_hang = hang

    @rule(size=st.integers(1, 3))
    def rescale(self, size):
        self.size = size

    @rule(number=numbers, cleanly=st.booleans())
    def end(self, number, cleanly):
        if worker := self.worker(number):
            self.workers.remove(worker)
            if cleanly:
                self.success_means_stored(worker, worker.close)

    @rule(number=numbers)
    def commit(self, number):
        if worker := self.worker(number):
            self.success_means_stored(worker, worker.commit)

    @rule(number=numbers)
    def commit_in_vain(self, number):
        """The store refuses the very partition that has just moved, which chance seldom brings."""
        if (worker := self.worker(number)) and (batches := self.take(worker, 1)):
            refused, self.faults.refused = self.faults.refused, {batches[0].partition}
            self.handle(worker, *batches)
            self.success_means_stored(worker, worker.commit)
            self.faults.refused = refused

    @rule(seconds=st.sampled_from([0.3, 1.2, 6, 16]), asleep=numbers, appetite=st.integers(0, 6))
    def run(self, seconds, asleep, appetite):
        self.clock.advance(seconds)
        for number, worker in enumerate(self.workers.copy()):
            for _ in range(0 if number == asleep else appetite or 1):
                if not (batches := self.take(worker, min(1, appetite))):
                    break
                self.handle(worker, *batches)

    @rule(number=numbers)
    def take_and_hold(self, number):
        if worker := self.worker(number):
            self.in_hand += [(worker, batch) for batch in self.take(worker, 2)]

    @rule(number=numbers, ack=st.booleans())
    def settle(self, number, ack):
        if self.in_hand:
            worker, batch = self.in_hand.pop(number % len(self.in_hand))
            self.handle(worker, batch) if ack and worker in self.workers else batch.rollback()

    @rule(number=numbers, appetite=st.integers(0, 1))
    def no_stall_is_silent(self, number, appetite):
        if not (worker := self.worker(number)):
            return
        waiting = self.waiting_for(worker)
        for _ in range(15):
            self.clock.advance(2)
            for batch in self.take(worker, appetite):
                self.handle(worker, batch)
            waiting &= self.waiting_for(worker)
        status = worker.engine.status("running")
        explained = {stall.partition for stall in status.stalls}
        topics = {*status.missing, *(each.topic for each in status.unreadable)}
        if worker in self.workers and status.connected:
            assert {p for p, *_ in waiting if p.topic not in topics} <= explained

    @invariant()
    def nothing_is_committed_before_it_is_finished_and_its_result_stored(self):
        results = self.results().keys()
        for partition, commit in self.commits.items():
            topic_id = self.cluster.find(partition.topic, partition.id).partition.topic_id
            if commit.claim and commit.claim.topic_id == topic_id:
                passed = {(topic_id, partition.id, offset) for offset in range(commit.offset)}
                # The application's own store can take a part of a batch that is then rolled back.
                finished = results if self.mode == "own offsets" else self.finished
                assert passed - self.skipped <= finished & results
        for (topic_id, id), stop in self.own_offsets.items():
            assert {(topic_id, id, offset) for offset in range(stop)} <= results

    @invariant()
    def a_transaction_gives_no_result_twice(self):
        if self.mode == "transactional":
            names = {
                identity(record)[0]: batch.partition.topic
                for batches in self.acknowledged.values()
                for batch in batches
                for record in batch
            }
            repeated = {record for record, times in self.results().items() if times > 1}
            assert {names[topic_id] for topic_id, *_ in repeated} <= self.may_repeat

    @invariant()
    def workers_hold_only_their_own(self):
        for worker in self.workers:
            index, count = astuple(worker.engine.config.shard)
            pins = {p: pin for p, pin in worker.pins.items() if pin < count}
            for owned in worker.engine.assignment.in_state(*ACTIVE):
                p = owned.partition
                assert pins.get(p, self.rule(p.topic, p.id, count)) == index

    @property
    def commits(self):
        return self.cluster.commits["g"]

    def worker(self, number):
        return self.workers[number % len(self.workers)] if self.workers else None

    def results(self):
        sent = (record.value().decode().split() for record in self.cluster.records("out"))
        dead = ((r.value().decode(), dict(r.headers())) for r in self.cluster.records("dead"))
        return Counter(
            [
                *self.rows,
                *((topic_id, int(id), int(offset)) for topic_id, id, offset in sent),
                *(
                    (topic_id, int(h["dead-letter.partition"]), int(h["dead-letter.offset"]))
                    for topic_id, h in dead
                ),
            ]
        )

    def waiting_for(self, worker):
        """Each partition that has records to handle, with where it stands."""
        return {
            (p.partition, p.position)
            for p in worker.engine.status("running").partitions
            if (log := self.log_of(p.partition)) and not p.paused
            if p.position < len(log.records)
        }

    def log_of(self, partition):
        log = self.cluster.find(partition.topic, partition.id)
        return log if log and log.partition.topic_id == partition.topic_id else None

    def success_means_stored(self, worker, ending):
        queues = {batch.queue for batch in self.acknowledged[worker]}
        not_gone = {queue for queue in queues if queue.state in (OPEN, REVOKED)}
        try:
            ending()
        except (CommitError, TransientError, TimeoutError):
            return
        except FencedError:
            self.workers = [other for other in self.workers if other is not worker]
            return
        results, status = self.results(), worker.engine.status("running")
        for batch in self.acknowledged[worker]:
            queue, partition = batch.queue, batch.partition
            # Until the worker knows that a topic is gone, it expects the gap to be read again.
            may_be_read_again = self.log_of(partition) or queue in not_gone
            is_behind_a_gap = batch.first_offset >= queue.position and may_be_read_again
            if not (is_behind_a_gap and self.mode == "transactional"):
                assert set(map(identity, batch)) <= results.keys()
            is_unlisted = self.mode == "transactional" and partition.topic in status.missing
            if self.log_of(partition) and not (is_behind_a_gap or is_unlisted or not queue.is_open):
                commit = self.commits.get(partition)
                if partition.topic not in self.may_repeat and len(self.holders(partition)) <= 1:
                    assert commit and commit.offset >= batch.next_offset

    def holders(self, partition):
        return {worker for worker in self.acknowledged if partition in worker.held}

    def take(self, worker, most):
        batches = []
        try:
            worker.step()
            # A store of one's own needs each partition's batches one at a time.
            while len(batches) < most and (batch := worker.take(self.mode == "own offsets")):
                assert batch.first_offset <= self.reached.setdefault(
                    batch.queue, batch.first_offset
                )
                self.reached[batch.queue] = max(self.reached[batch.queue], batch.next_offset)
                batches.append(batch)
        except FencedError:
            self.workers = [other for other in self.workers if other is not worker]
        return batches

    def handle(self, worker, batch):
        async def handler(part):
            records = list(map(identity, part))
            if any(map(is_poison, records)):
                raise ValueError
            if self.mode == "own offsets":
                self.rows.update(records)
                self.own_offsets[part.partition.topic_id, part.partition.id] = part.next_offset
            else:
                for record in records:
                    part.send("out", "{} {} {}".format(*record))

        async def wait(condition, _seconds):
            self.take(worker, 0)
            if not condition():
                raise Abandoned

        policy = RetryPolicy(worker.engine, handler, wait, None, "dead")
        before = worker.engine.channel.status().take_successes
        with suppress(StopIteration):
            policy.settle(batch).send(None)
        assert not policy.errors
        if worker.engine.channel.status().take_successes > before:
            self.finished.update(map(identity, batch))
            # After `PartitionsRevoked`, a batch's results are up to the next owner.
            owned = worker.engine.assignment.claimed(batch.partition)
            if batch.queue.state is not REVOKED or (owned and owned.queue is batch.queue):
                self.acknowledged[worker].append(batch)

    def calm_down(self):
        for _ in range(12):
            self.run(2, asleep=None, appetite=100)

    def teardown(self):
        self.cluster.down, self.cluster.hidden = False, set()
        self.refuse_writes(set(), float("inf"), loses_answers=False)
        for _, batch in self.in_hand:
            batch.rollback()
        for worker in self.workers:
            worker.pause([*"ab"], False)
            worker.pin(self.pins)
            worker.lookups_hang = False
        logs = [log for topic in "ab" for log in self.cluster.topics.get(topic, ())]
        self.calm_down()
        owners = Counter(partition for worker in self.workers for partition in worker.held)
        assert set(owners.values()) <= {1}, "two workers still read one partition"

        # The supervisor's part: end the workers of another size, and start the missing indexes.
        for _ in range(2):
            self.workers = [w for w in self.workers if w.engine.config.shard.count == self.size]
            for index in set(range(self.size)) - {
                w.engine.config.shard.index for w in self.workers
            }:
                self.launch(index)
            self.calm_down()
        owners = Counter(partition for worker in self.workers for partition in worker.held)
        assert owners == Counter(log.partition for log in logs)
        for log in logs:
            assert self.commits[log.partition].offset == len(log.records)
        self.nothing_is_committed_before_it_is_finished_and_its_result_stored()
        self.a_transaction_gives_no_result_twice()
