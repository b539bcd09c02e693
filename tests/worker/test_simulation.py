"""The guarantees hold in the simulation, and it catches a fault planted against each."""

from dataclasses import replace

import pytest
from hypothesis import Phase, register_random, settings
from hypothesis.stateful import run_state_machine_as_test

from discovery import Commit, DataLossError
from discovery.channel import PartitionQueue
from discovery.channel.writer import ChannelWriter
from discovery.group.claims import Verdict, judge
from discovery.runtime import scheduler
from discovery.runtime.waiting import JITTER
from discovery.worker.control import claim_keeper, renewals
from discovery.worker.control.assignment import Assignment, OwnedPartition
from discovery.worker.control.commit_task import CommitTask
from discovery.worker.control.committer import Committer
from discovery.worker.control.discovery_task import DiscoveryTask
from discovery.worker.control.states import PartitionState
from discovery.worker.delivery import retry_policy
from discovery.worker.delivery.dead_letters import dead_letter
from discovery.worker.stalls import StallWatchdog
from tests.worker.simulation import MODES, Fleet

register_random(JITTER)
RUN = settings(max_examples=100, stateful_step_count=60)


@pytest.fixture(autouse=True)
def _repeatable(monkeypatch):
    """A failure is run again, and must not depend on addresses in memory or on CPU time."""
    for kind in (PartitionQueue, OwnedPartition):
        monkeypatch.setattr(kind, "__hash__", lambda each: hash(each.partition))
    monkeypatch.setattr(scheduler, "cpu_time", lambda: 0.0)


def fleet_in(mode):
    return type("Fleet", (Fleet,), {"modes": [mode]})


@pytest.mark.timeout(900)
@pytest.mark.parametrize("examples", [100, pytest.param(1500, marks=pytest.mark.long)])
@pytest.mark.parametrize("mode", MODES)
def test_the_guarantees_hold(mode, examples):
    run_state_machine_as_test(fleet_in(mode), settings=settings(RUN, max_examples=examples))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("examples", [25, pytest.param(500, marks=pytest.mark.long)])
@pytest.mark.parametrize("mode", MODES)
def test_they_hold_when_claims_are_renewed_in_turn(monkeypatch, mode, examples):
    monkeypatch.setattr(renewals, "_FEW", 1)
    monkeypatch.setattr(renewals, "_RENEWED_IN_TURN", 0.01)  # As rarely as among hundreds.
    run_state_machine_as_test(fleet_in(mode), settings=settings(RUN, max_examples=examples))


def drop_without_rewinding(writer, queue, buffer):
    queue.buffer = replace(buffer, end=max(buffer.end, queue.buffer.end))


def ready_unless_missing(self, store, pending, positions):
    missing = self._assignment.missing
    return [each for each in pending if each.queue.partition.topic not in missing]


def release_and_read_on(assignment, partitions):
    for owned in partitions:
        assignment.move(owned, PartitionState.FINISHING)
        assignment.move(owned, PartitionState.RELEASING)
        owned.queue.close = lambda *_, **__: None


def judge_without_resets(*arguments):
    return Verdict.KEEP if (verdict := judge(*arguments)) is Verdict.RESET else verdict


def dead_letter_that_never_leaves(*arguments):
    return replace(dead_letter(*arguments), delivered=True)


async def deliver_without_waiting(self, letter):
    self.engine.control.commits.send_ahead(letter)


async def look_only_for_discovery(self, only=None, look=DiscoveryTask.look, *, counted=True):
    return await look(self, only) if counted else set()


FETCHED = property(lambda queue: queue.buffer.end)
PLANTED = {
    "commits what was fetched": ("plain", PartitionQueue, "position", FETCHED),
    "never yields": ("plain", claim_keeper, "judge", lambda *_: Verdict.KEEP),
    "ignores topic ids": ("plain", Commit, "offset_for", lambda commit, *_: commit.offset),
    "drops records for good": ("plain", ChannelWriter, "_rewind", drop_without_rewinding),
    "keeps a missing topic's outputs": ("plain", Committer, "_ready", ready_unless_missing),
    "loses dead letters": ("plain", retry_policy, "dead_letter", dead_letter_that_never_leaves),
    "overwrites a reset": ("plain", claim_keeper, "judge", judge_without_resets),
    "drops a refusal": ("plain", CommitTask, "_commit_error", lambda *_: None),
    "stalls in silence": ("plain", StallWatchdog, "check", lambda _: None),
    "lets the user's store pass a dead letter": (
        "own offsets",
        retry_policy.RetryPolicy,
        "_deliver",
        deliver_without_waiting,
    ),
    "hands out unchecked records": (
        "transactional",
        DiscoveryTask,
        "look",
        look_only_for_discovery,
    ),
    "reads on after a release": ("transactional", Assignment, "begin_release", release_and_read_on),
}


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("mode", "target", "name", "fault"), PLANTED.values(), ids=list(PLANTED))
def test_the_simulation_catches_a_worker_that(monkeypatch, mode, target, name, fault):
    monkeypatch.setattr(target, name, fault)
    unshrunk = settings(RUN, max_examples=2000, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises((AssertionError, DataLossError)):
        run_state_machine_as_test(fleet_in(mode), settings=unshrunk)
