import pytest

from tests.chaos.checker import DeliveryChecker, Log, Verdict

OLD, NEW = Log("t", 0, 0), Log("t", 1, 0)


def judge(deliveries, acknowledged, doomed_at=None):
    checker = DeliveryChecker()
    for process, log, start, stop in deliveries:
        checker.deliver(process, log, range(start, stop))
    verdict = checker.verdict(acknowledged, doomed_at or {})
    assert bool(verdict.problems) == bool(verdict.lost or verdict.disorders)
    return verdict.lost, verdict.disorders, verdict.excused


def test_a_replay_after_a_restart_passes_and_is_counted():
    checker = DeliveryChecker()
    checker.deliver("a", OLD, range(6))
    assert checker.behind({OLD: 10}) == [OLD]
    checker.deliver("b", OLD, range(4, 10))
    assert checker.behind({OLD: 10}) == []
    assert checker.verdict({OLD: 10}, {}) == Verdict(repeated=2)


@pytest.mark.parametrize(
    ("deliveries", "lost", "disorders"),
    [
        pytest.param([], 10, 0, id="never read"),
        pytest.param([("a", OLD, 0, 9)], 1, 0, id="tail"),
        pytest.param([("a", OLD, 1, 10)], 1, 1, id="head"),
        pytest.param([("a", OLD, 0, 4), ("a", OLD, 5, 10)], 1, 1, id="gap"),
        pytest.param([("a", OLD, 0, 4), ("b", OLD, 6, 10)], 2, 1, id="gap at a restart"),
        pytest.param([("a", OLD, 5, 10), ("a", OLD, 0, 5)], 0, 2, id="swap"),
        pytest.param([("a", OLD, 0, 6), ("a", OLD, 4, 10)], 0, 1, id="repeat with no restart"),
        pytest.param([("a", OLD, 0, 10), ("b", OLD, 2, 4), ("b", OLD, 6, 10)], 0, 1, id="replay"),
    ],
)
def test_loss_and_disorder_are_found(deliveries, lost, disorders):
    assert judge(deliveries, {OLD: 10}) == (lost, disorders, 0)


def test_a_deletion_excuses_only_the_tail_written_after_it_was_decided():
    ends, doomed_at = {OLD: 10}, {OLD: 5}
    assert judge([("a", OLD, 0, 7)], ends, doomed_at) == (0, 0, 3)
    assert judge([("a", OLD, 0, 3)], ends, doomed_at) == (2, 0, 5)
    assert judge([("a", OLD, 0, 6), ("a", OLD, 7, 8)], ends, doomed_at) == (1, 1, 2)
    assert judge([("a", OLD, 0, 10)], ends | {NEW: 4}, doomed_at) == (4, 0, 0)


def test_running_into_a_recreated_topic_passes_only_if_it_is_then_read_from_zero():
    early, ends = [("a", OLD, 0, 4), ("a", NEW, 4, 10)], {OLD: 4, NEW: 10}
    assert judge([*early, ("a", NEW, 0, 10)], ends) == (0, 0, 0)
    assert judge([*early, ("b", NEW, 0, 10)], ends) == (0, 0, 0)
    assert judge(early, ends) == (10, 0, 0)
    assert judge([*early, ("a", NEW, 0, 10), ("a", NEW, 0, 10)], ends) == (0, 1, 0)
    assert judge([*early, ("a", NEW, 0, 10), ("a", OLD, 3, 4)], ends) == (0, 1, 0)
