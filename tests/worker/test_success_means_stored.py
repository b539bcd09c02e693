"""When a commit or a close returns, what was acknowledged is stored."""

from functools import partial

import pytest

from discovery import (
    Commit,
    CommitError,
    CommitFailed,
    CommitsDiscarded,
    ConfigError,
    End,
    FencedError,
    Partition,
    PartitionsRemoved,
    Shard,
    Start,
    TopicRecreated,
    Topics,
    TransientError,
    Tuning,
    WaitingForOwner,
    Worker,
)
from discovery.model.claim import Claim
from discovery.testing import MemoryCluster, MemorySource
from discovery.worker.control.write_size import WriteSize
from tests.support import FakeClock
from tests.worker.handling import THRICE
from tests.worker.stepping import Stepped
from tests.worker.stores import Faults, FaultySource

A0, A1 = Partition("a", 0), Partition("a", 1)
SINGLY = Tuning(batch_size=1)
either_way = pytest.mark.parametrize("transactional", [False, True], ids=["plain", "transactional"])


@pytest.fixture
def cluster():
    cluster = MemoryCluster()
    cluster.create_topic("a", 2)
    cluster.create_topic("out")
    cluster.produce("a", [*"012"])
    return cluster


@pytest.fixture
def faults():
    return Faults()


@pytest.fixture
def worker(cluster, faults):
    clock = FakeClock()

    def make(transactional=False, cluster_id=None, **options):
        source = FaultySource(cluster, faults, transactional=transactional, cluster_id=cluster_id)
        return Stepped(cluster, clock, source=source, **{"topics": Topics.named("a")} | options)

    return make


def outputs(cluster):
    return [record.value().decode() for record in cluster.records("out")]


def copy(batch, padding=""):
    for record in batch:
        batch.send("out", record.value().decode() + padding)
    batch.ack()


class TestOutputs:
    @either_way
    @pytest.mark.parametrize("fate", ["deleted", "recreated", "hidden"])
    @pytest.mark.parametrize("seconds", [0, 3, 20])
    def test_they_are_stored_whatever_became_of_the_input(
        self, cluster, worker, transactional, fate, seconds
    ):
        reader = worker(transactional)
        batch = reader.take()
        {
            "deleted": cluster.delete_topic,
            "recreated": cluster.recreate_topic,
            "hidden": cluster.hidden.add,
        }[fate]("a")
        reader.read(seconds)
        copy(batch)
        reader.commit()
        assert outputs(cluster) == [*"012"]

    def test_the_offset_of_a_topic_that_is_only_unlisted_is_stored(self, cluster, worker):
        reader = worker()
        batch = reader.take()
        cluster.hidden.add("a")
        reader.read(3)
        batch.ack()
        reader.close()
        assert cluster.committed("g")["a", 0] == 3

    @pytest.mark.parametrize(("transactional", "early"), [(False, ["1"]), (True, [])])
    def test_those_behind_an_unfinished_batch_wait_only_for_a_transaction(
        self, cluster, worker, transactional, early
    ):
        reader = worker(transactional, tuning=SINGLY)
        first, second = reader.take(), reader.take()
        copy(second)
        reader.commit()
        assert (outputs(cluster), cluster.committed("g")["a", 0]) == (early, 0)
        copy(first)
        reader.commit()
        assert (sorted(outputs(cluster)), cluster.committed("g")["a", 0]) == (["0", "1"], 2)

    @either_way
    @pytest.mark.parametrize("ending", ["commit", "close"])
    def test_a_large_backlog_goes_in_parts_each_with_its_own_offset(
        self, cluster, faults, worker, transactional, ending
    ):
        cluster.produce("a", map(str, range(3, 40)))
        reader = worker(transactional, tuning=SINGLY)
        for batch in reversed([reader.take() for _ in range(40)]):
            copy(batch, " " * 300_000)
        faults.writes.clear()
        getattr(reader, ending)()
        assert len(outputs(cluster)) == cluster.committed("g")["a", 0] == 40
        assert 3 < len(faults.writes) < 20
        written = set()
        for commits, part in faults.writes:
            written |= {int(output.value) for output in part}
            below = set(range(commits[A0].offset))
            assert below == written if transactional else below <= written
            assert commits[A0].claim.released == (ending == "close" and len(written) == 40)

    def test_a_lost_answer_neither_repeats_outputs_nor_moves_the_offset_back(
        self, cluster, faults, worker
    ):
        reader = worker(transactional=True, tuning=SINGLY)
        for _ in range(3):
            copy(reader.take(), " " * 300_000)
        faults.loses_answers = True
        reader.read(10)
        faults.loses_answers = False
        reader.commit()
        offsets = [commits[A0].offset for commits, _ in faults.writes if A0 in commits]
        assert offsets == sorted(offsets)
        assert len(outputs(cluster)) == offsets[-1] == 3


class TestWriteSize:
    def test_it_grows_only_while_it_is_used_and_quick(self):
        size = WriteSize(1000_000)
        size.note_success(10_000, 0.01)
        size.note_success(1000_000, 2.4)
        assert size.limit == 1000_000
        size.note_success(1000_000, 0.01)
        assert size.limit == 1250_000

    def test_it_follows_a_slow_write_and_halves_after_a_failure(self):
        size = WriteSize(8000_000)
        size.note_success(8000_000, 10)
        assert size.limit == 2000_000
        size.note_failure(400)
        assert size.limit == 2000_000
        size.note_failure(2000_000)
        assert size.limit == 1000_000


class TestRefusals:
    def test_refused_progress_fails_the_commit_and_the_close(self, cluster, faults, worker):
        cluster.produce("a", ["x"], 1)
        reader = worker()
        faults.refused = {A0}
        reader.read(3)
        assert reader.saw(CommitFailed) == [CommitFailed((A0,), "refused on purpose")]
        for ending in (reader.commit, reader.close):
            with pytest.raises(CommitError, match=r"a\[0\]: refused on purpose"):
                ending()
        assert cluster.committed("g") == {("a", 0): 0, ("a", 1): 1}

    def test_a_refused_heartbeat_is_an_event_and_no_error(self, faults, worker, caplog):
        faults.refused = {A1}
        reader = worker()
        reader.read(30)
        assert reader.saw(CommitFailed) == [CommitFailed((A1,), "refused on purpose")]
        reader.commit()
        reader.close()
        assert "without releasing the claims of a[1]" in caplog.text

    @pytest.mark.parametrize("partition", [A0, A1])
    def test_a_refused_first_start_is_an_event(self, faults, worker, partition):
        faults.refused = {partition}
        reader = worker(start=Start.latest(), shard=Shard(2, 3))
        reader.read()
        assert [event.partitions for event in reader.saw(CommitFailed)] == [(partition,)]

    def test_a_first_start_that_was_cut_short_is_completed_by_the_next(
        self, cluster, faults, worker
    ):
        cluster.produce("a", ["old"], 1)
        faults.loses_answers = True
        with pytest.raises(TransientError):
            worker(start=Start.latest())
        assert len(cluster.committed("g")) == 1
        faults.loses_answers = False
        idle = worker(start=Start.latest(), shard=Shard(2, 3))
        assert cluster.committed("g") == {("a", 0): 3, ("a", 1): 1}
        idle.close()
        cluster.grow_topic("a", 3)
        cluster.produce("a", ["new"], 2)
        assert worker(start=Start.latest()).read() == ["new"]

    def test_a_fenced_worker_does_not_close_as_if_all_were_stored(self, cluster):
        make = partial(Worker, MemorySource(cluster, "g"), Topics.named("a"), Shard(0, 1))
        first = make()
        first.open()
        batch = first.poll(30)
        with make():
            copy(batch)
            with pytest.raises(FencedError):
                first.commit()
            with pytest.raises(FencedError, match=r"closed without committing a\[0\]"):
                first.close()


class TestOwnOffsets:
    def worker(self, source):
        start = Start.offsets(lambda _: None)
        return Worker(source, Topics.named("a"), Shard(0, 1), start=start, end=End.latest())

    @pytest.mark.parametrize("threads", [1, 2])
    def test_a_dead_letter_is_stored_before_the_next_record_is_handled(self, cluster, threads):
        cluster.produce("a", ["poison", "4"])
        letters_before = {}

        def store(batch):
            numbers = [int(record.value()) for record in batch]
            letters_before.update(dict.fromkeys(numbers, outputs(cluster)))

        with self.worker(MemorySource(cluster, "g")) as worker:
            worker.run(store, threads, dead_letter_topic="out")
        assert letters_before == {0: [], 1: [], 2: [], 4: ["poison"]}
        assert outputs(cluster) == ["poison"]

    def test_a_send_is_refused_before_the_handler_can_store_its_offset(self, cluster):
        stored = []

        def handler(batch):
            batch.send("out", "x")
            stored.append(batch.next_offset)

        with self.worker(MemorySource(cluster, "g")) as worker:
            with pytest.raises(ConfigError, match=r"Start\.offsets"):
                worker.run(handler, retry=THRICE, dead_letter_topic="out")
            with pytest.raises(ConfigError, match=r"Start\.offsets"):
                handler(worker.poll(30))
        assert stored == outputs(cluster) == []

    def test_dead_letters_that_could_not_be_exactly_once_are_refused(self, cluster, faults):
        source = FaultySource(cluster, faults, transactional=True)
        with self.worker(source) as worker, pytest.raises(ConfigError, match="exactly_once"):
            worker.run(print, dead_letter_topic="out")


class TestTopicIds:
    @pytest.fixture(params=["transactional", "own offsets"])
    def checked(self, request, worker):
        own = {"start": Start.offsets(lambda _: None)}
        options = {"transactional": True} if request.param == "transactional" else own
        return partial(worker, discovery_interval=600, **options)

    def test_no_record_of_a_recreated_topic_comes_twice(self, cluster, checked):
        reader = checked()
        assert reader.read(1) == [*"012"]
        cluster.recreate_topic("a", 2)
        cluster.produce("a", [*"vwxyz"])
        assert reader.read(1) == [*"vwxyz"]

    def test_a_topic_that_cannot_be_checked_rests_and_holds_up_no_other(self, cluster, checked):
        cluster.create_topic("b")
        reader = checked(topics=Topics.named("a", "b"), tuning=Tuning(channel_records=20))
        reader.read(1)
        cluster.hidden.add("a")
        cluster.produce("a", map(str, range(100)))
        for _ in range(10):
            reader.engine.fetch.step(0)
        cluster.produce("b", ["b"] * 100)
        assert reader.read(5) == ["b"] * 100
        cluster.hidden.clear()
        assert reader.read(5) == [*map(str, range(100))]

    def test_in_any_mode_a_recreation_with_records_is_noticed_within_2_s(self, cluster, worker):
        reader = worker(discovery_interval=600)
        reader.read(1)
        cluster.recreate_topic("a", 2)
        cluster.produce("a", [*"vwxyz"])
        assert reader.read(2)[-5:] == [*"vwxyz"]
        assert reader.saw(TopicRecreated)

    def test_a_partition_that_the_source_drops_is_let_go(self, cluster, worker):
        reader = worker()
        reader.read(1)
        dropped = cluster.topics["a"].pop()
        reader.read(14)
        assert reader.held == {A0, A1}
        reader.read(5)
        assert (reader.held, reader.saw(PartitionsRemoved)) == (
            {A0},
            [PartitionsRemoved((A1,), ())],
        )
        cluster.topics["a"].append(dropped)
        cluster.produce("a", ["back"], 1)
        assert reader.read(3) == ["back"]


class TestCommitsFromElsewhere:
    def claimed(self, worker, cluster):
        """A live worker's commit, as if copied from a topic with another id."""
        worker(cluster_id="primary", shard=Shard(0, 2))
        claim = cluster.commits["g"][A0].claim
        cluster.recreate_topic("a", 2)
        cluster.produce("a", [*"012"])
        return Commit(2, claim.encode())

    def test_a_mirrored_commit_is_resumed_from_at_once(self, cluster, worker):
        cluster.commits["g"][A0] = mirrored = self.claimed(worker, cluster)
        reader = worker(cluster_id="standby")
        assert reader.read(1) == ["2"]
        cluster.commits["g"][A0] = mirrored
        assert reader.read(10) == []
        assert len(reader.events) == 1

    @pytest.mark.parametrize("names_its_cluster", [True, False])
    def test_a_discarded_commit_is_an_event(self, cluster, worker, names_its_cluster):
        commit = self.claimed(worker, cluster)
        cluster.commits["g"][A0] = commit if names_its_cluster else Commit(2, Claim("x").encode())
        reader = worker(cluster_id="primary")
        assert reader.read() == [*"012"]
        assert reader.saw(CommitsDiscarded) == [CommitsDiscarded((A0,), (2,))]


class TestAnotherSubscription:
    @either_way
    def test_a_newcomer_waits_for_the_release(self, cluster, worker, transactional):
        first = worker(transactional, topics=Topics.matching("a"))
        second = worker(transactional)
        for _ in range(30):
            first.read(1)
            assert second.read(1) == []
        assert second.saw(WaitingForOwner)[0].partitions == (A0, A1)
        first.close()
        cluster.produce("a", ["3"])
        assert second.read(2) == ["3"]

    @either_way
    def test_a_newcomer_waits_15_s_for_one_that_is_silent(self, worker, transactional):
        worker(transactional, topics=Topics.matching("a"))
        second = worker(transactional)
        assert second.read(14) == []
        assert second.read(3) == [*"012"]

    @pytest.mark.parametrize(("transactional", "read"), [(False, ["b"]), (True, [])])
    def test_without_overlap_only_the_transactional_id_is_in_the_way(
        self, cluster, worker, transactional, read
    ):
        cluster.create_topic("b")
        cluster.produce("b", ["b"])
        first, second = worker(transactional), worker(transactional, topics=Topics.named("b"))
        assert second.read(1) == read
        first.read(10)
        first.close()
        assert read + second.read(2) == ["b"]

    @either_way
    def test_a_bounded_newcomer_is_refused(self, cluster, faults, transactional):
        source = FaultySource(cluster, faults, transactional=transactional)
        tuning = Tuning(heartbeat_interval=2)
        with Worker(source, Topics.matching("a"), Shard(0, 1), tuning=tuning) as production:
            with pytest.raises(ConfigError, match="another subscription"):
                Worker(source, Topics.named("a"), Shard(0, 1), end=End.latest()).open()
            production.poll(30).ack()
        assert cluster.committed("g")["a", 0] == 3

    def test_a_bounded_newcomer_goes_on_from_a_dead_worker(self, cluster, worker):
        worker(topics=Topics.matching("a"), tuning=Tuning(heartbeat_interval=0.05))
        source = MemorySource(cluster, "g")
        with Worker(source, Topics.named("a"), Shard(0, 1), end=End.latest()) as bounded:
            assert sum(map(len, bounded)) == 3


def test_writes_regain_their_size_soon_after_an_outage_even_on_a_long_link():
    size = WriteSize()
    for _ in range(10):
        size.note_failure(size.limit)
    assert size.limit == 2**16
    for _ in range(2):
        size.note_success(size.limit, seconds=3.1, round_trip=0.5)
    assert size.limit == 2**20
