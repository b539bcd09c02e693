from tests.chaos.__main__ import summary
from tests.chaos.run import run


def test_a_round_fails_when_each_worker_drops_one_record(three_nodes, tmp_path):
    outcome = run(three_nodes, tmp_path, seconds=5, seed=1, plant="loss")
    assert outcome.verdict.lost > 0
    assert "lost: 1 records of tenant-" in summary(outcome)
    assert summary(outcome).endswith("FAILED")
