"""The guarantees hold in the simulation, and it catches a fault planted against each."""

from dataclasses import replace

import pytest
from hypothesis import Phase, register_random, settings
from hypothesis.stateful import run_state_machine_as_test

from discovery import Commit, DataLossError
from discovery.channel import Channel, PartitionQueue
from discovery.group.claims import Verdict, judge
from discovery.runtime.waiting import JITTER
from discovery.worker.control import committer
from discovery.worker.control.committer import Committer
from discovery.worker.control.loop import ControlLoop
from discovery.worker.delivery import retry_policy as attempts
from discovery.worker.delivery.dead_letters import dead_letter
from discovery.worker.stalls import StallWatch
from tests.worker.simulation import MODES, Fleet

register_random(JITTER)
RUN = settings(max_examples=100, stateful_step_count=60)


def fleet_in(mode):
    return type("Fleet", (Fleet,), {"modes": [mode]})


@pytest.mark.parametrize("mode", MODES)
def test_the_guarantees_hold(mode):
    run_state_machine_as_test(fleet_in(mode), settings=RUN)


def drop_without_rewinding(channel, queue, rewind=Channel.rewind):
    offset = queue.next_offset
    rewind(channel, queue)
    queue.next_offset = offset


def ready_unless_missing(self, store, outbox, positions):
    return [each for each in outbox if each.partition.topic not in self._assignment.missing]


def judge_without_resets(*arguments):
    return Verdict.KEEP if (verdict := judge(*arguments)) is Verdict.RESET else verdict


def dead_letter_that_never_leaves(*arguments):
    return replace(dead_letter(*arguments), delivered=True)


async def deliver_without_waiting(self, letter):
    self.engine.control.send_ahead(letter)


def pass_without_checking(self):
    self._channel.pass_check(self._channel.begin_check())
    return 1


PLANTED = {
    "commits what was fetched": (
        "plain",
        PartitionQueue,
        "position",
        property(lambda at: at.next_offset),
    ),
    "never yields": ("plain", committer, "judge", lambda *_: Verdict.KEEP),
    "ignores topic ids": ("plain", Commit, "offset_for", lambda commit, *_: commit.offset),
    "drops records at a pause": ("plain", Channel, "rewind", drop_without_rewinding),
    "keeps a missing topic's outputs": ("plain", Committer, "_ready", ready_unless_missing),
    "loses dead letters": ("plain", attempts, "dead_letter", dead_letter_that_never_leaves),
    "overwrites a reset": ("plain", committer, "judge", judge_without_resets),
    "drops a refusal": ("plain", ControlLoop, "_commit_error", lambda *_: None),
    "stalls in silence": ("plain", StallWatch, "check", lambda _: None),
    "lets the user's store pass a dead letter": (
        "own offsets",
        attempts.RetryPolicy,
        "_deliver",
        deliver_without_waiting,
    ),
    "hands out unchecked records": (
        "transactional",
        ControlLoop,
        "_check_topic_ids",
        pass_without_checking,
    ),
}


@pytest.mark.parametrize(("mode", "target", "name", "fault"), PLANTED.values(), ids=list(PLANTED))
def test_the_simulation_catches_a_worker_that(monkeypatch, mode, target, name, fault):
    monkeypatch.setattr(target, name, fault)
    unshrunk = settings(RUN, max_examples=1000, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises((AssertionError, DataLossError)):
        run_state_machine_as_test(fleet_in(mode), settings=unshrunk)
