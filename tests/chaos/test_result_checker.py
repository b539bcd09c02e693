import pytest

from tests.chaos.checker import Log, ResultChecker, Verdict
from tests.chaos.plan import is_poison

OLD, NEW, OTHER = Log("t", 0, 0), Log("t", 1, 0), Log("t", 0, 1)
POISON, NEXT_POISON = [offset for offset in range(10_000) if is_poison(offset)]


def results(log, offsets):
    return [(log, offset, False) for offset in offsets]


def dead_letters(log, offsets):
    return [(log, offset, True) for offset in offsets]


def judge(outputs, acknowledged, doomed_at=None):
    checker = ResultChecker()
    for output in outputs:
        checker.see(*output)
    return checker.verdict(acknowledged, doomed_at or {})


def kinds(verdict):
    return [problem.partition(":")[0] for problem in verdict.problems]


def test_partitions_may_interleave_and_a_new_life_follows_the_old():
    outputs = results(OLD, [0]) + results(OTHER, [0, 1]) + results(OLD, [1]) + results(NEW, [0])
    assert judge(outputs, {OLD: 2, OTHER: 2, NEW: 1}) == Verdict()


@pytest.mark.parametrize(
    ("offsets", "lost", "doubled", "problems"),
    [
        pytest.param([], 4, 0, ["lost"], id="nothing"),
        pytest.param([1, 2, 3], 1, 0, ["lost"], id="head"),
        pytest.param([0, 1, 3], 1, 0, ["lost"], id="gap"),
        pytest.param([0, 1, 2], 1, 0, ["lost"], id="tail"),
        pytest.param([0, 1, 2, 3, 3], 0, 1, ["doubled"], id="last twice"),
        pytest.param([0, 1, 2, 1, 2, 3], 0, 2, ["doubled"], id="replay"),
        pytest.param([0, 1, 1, 3], 1, 1, ["lost", "doubled"], id="the right count"),
        pytest.param([0, 2, 1, 3], 0, 0, ["out of order"], id="swap"),
        pytest.param([0, 1, 2, 3, 4, 4], 0, 1, ["doubled"], id="unacknowledged twice"),
    ],
)
def test_each_wrong_result_is_found(offsets, lost, doubled, problems):
    verdict = judge(results(OLD, offsets), {OLD: 4})
    assert (verdict.lost, verdict.repeated, kinds(verdict)) == (lost, doubled, problems)


def test_a_recreated_topic_excuses_nothing():
    ends, old = {OLD: 2, NEW: 4}, results(OLD, [0, 1])
    assert kinds(judge(old + results(NEW, [2, 3, 0, 1, 2, 3]), ends)) == ["out of order", "doubled"]
    assert kinds(judge(old + results(NEW, [2, 3, 0, 1]), ends)) == ["out of order"]
    assert kinds(judge(old + results(NEW, [2, 3]), ends)) == ["lost"]
    assert kinds(judge(results(NEW, range(4)) + old, ends)) == ["out of order"]


def test_a_deletion_excuses_an_unread_tail_but_no_gap_and_no_double():
    ends, doomed_at = {OLD: 6}, {OLD: 2}
    assert judge(results(OLD, [0, 1, 2]), ends, doomed_at) == Verdict(excused=3)
    assert kinds(judge(results(OLD, [0]), ends, doomed_at)) == ["lost"]
    assert kinds(judge(results(OLD, [0, 1, 3]), ends, doomed_at)) == ["lost"]
    assert kinds(judge(results(OLD, [0, 1, 2, 2]), ends, doomed_at)) == ["doubled"]


@pytest.mark.parametrize(
    ("outputs", "problems"),
    [
        pytest.param(dead_letters(OLD, [POISON, NEXT_POISON]), [], id="each once"),
        pytest.param(dead_letters(OLD, [POISON]), ["lost"], id="missing"),
        pytest.param(dead_letters(OLD, [POISON, POISON, NEXT_POISON]), ["doubled"], id="twice"),
        pytest.param(dead_letters(OLD, [NEXT_POISON, POISON]), ["out of order"], id="swapped"),
        pytest.param(dead_letters(OLD, [0, POISON, NEXT_POISON]), ["misplaced"], id="good record"),
        pytest.param(
            dead_letters(OLD, [POISON, NEXT_POISON]) + results(OLD, [POISON]),
            ["misplaced"],
            id="a result too",
        ),
    ],
)
def test_a_poison_record_gives_one_dead_letter_and_nothing_else(outputs, problems):
    end = NEXT_POISON + 2
    good = results(OLD, [offset for offset in range(end) if not is_poison(offset)])
    # The two topics are read side by side, so either may be ahead.
    assert kinds(judge(good + outputs, {OLD: end})) == problems
    assert kinds(judge(outputs + good, {OLD: end})) == problems
