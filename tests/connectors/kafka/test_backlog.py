from connectors.kafka.reader.fetcher import Backlog


def after_full_reads(times, partitions=50):
    backlog = Backlog()
    for now in times:
        backlog.note_full_read(now, partitions)
    return backlog


def test_a_deep_backlog_among_many_partitions_shortens_the_waits_for_a_minute():
    backlog = after_full_reads(range(10))
    assert [backlog.needs_short_waits(now) for now in (9, 68, 70)] == [True, True, False]
    assert not after_full_reads(range(10), partitions=6).needs_short_waits(9)


def test_bursts_far_apart_are_no_backlog():
    assert not after_full_reads(range(0, 400, 20)).needs_short_waits(380)


def test_it_is_calm_soon_after_the_last_full_read():
    assert [after_full_reads([1]).is_calm(now) for now in (1.01, 1.1)] == [False, True]


def test_partitions_that_rest_do_not_end_the_short_waits():
    backlog = after_full_reads(range(10))
    for now in range(10, 200):
        backlog.note_full_read(now, partitions=46)
        assert backlog.needs_short_waits(now)
