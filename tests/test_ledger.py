"""A listing of the very same objects takes a shortcut, which must not hide anything."""

from hypothesis import given
from hypothesis import strategies as st

from discovery import Partition, Unavailable
from discovery.ledger import Ledger

FORMS = [
    [],
    [Unavailable("a", "refused")],
    [Partition("a", 0, topic_id="old")],
    [Partition("a", 0, topic_id="new")],
    [Partition("a", 0, topic_id="new"), Partition("a", 1, topic_id="new")],
]


@given(st.lists(st.tuples(st.sampled_from(FORMS), st.integers(1, 4)), max_size=6))
def test_the_shortcut_gives_what_the_long_way_gives(spells):
    quick, thorough = Ledger(deletion_grace=2), Ledger(deletion_grace=2)
    listings = [listing for listing, rounds in spells for _ in range(rounds)]
    for now, listing in enumerate(listings):
        thorough.update([], [], now, bool)  # Another question comes between.
        assert quick.update(["a"], listing, now, bool) == thorough.update(["a"], listing, now, bool)
