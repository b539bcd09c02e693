"""A short round of `make chaos`."""

import pytest

from tests.chaos.__main__ import summary
from tests.chaos.run import run


@pytest.mark.timeout(300)
def test_a_short_round_passes(three_nodes, tmp_path):
    outcome = run(three_nodes, tmp_path, seconds=30, seed=1, plant=None)
    assert summary(outcome).endswith("PASSED"), summary(outcome)
    assert outcome.acknowledged > 10_000
    assert outcome.faults["worker kills"]
    assert outcome.faults["broker kills"] + outcome.faults["broker freezes"]
