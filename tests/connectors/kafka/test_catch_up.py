"""Which partitions leave the live Consumer while the channel is crowded, with no broker."""

from unittest.mock import Mock

import pytest

from connectors.kafka.reader.catch_up import CatchUpFetcher
from connectors.kafka.reader.poll_result import PollResult
from connectors.kafka.reader.positions import Positions
from discovery import Partition

KEY = ("a", 0)


@pytest.mark.parametrize(("left_at_broker", "leaves"), [(0, False), (5000, True)])
def test_only_records_left_at_the_broker_make_a_backlog(left_at_broker, leaves):
    live, positions = Mock(), Positions()
    positions.add({Partition(*KEY): 0}, {})
    sizer = Mock(has_news=False, has_failed=False, poll=Mock(return_value=None))
    fetcher = CatchUpFetcher(live, positions, sizer)
    for second in range(1, 4):
        end = 80 * second  # A burst waits in the client, and is read at once.
        live.high_watermarks.return_value = {KEY: end + left_at_broker}
        fetcher.poll_live(2000, second)
        positions.at[KEY].offset = end
        fetcher.note_read(PollResult(live, {KEY: []}, [], is_last=True), 8000, second)
    assert live.unassign.called == leaves
