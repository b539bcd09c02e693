"""How much to fetch at once for a backlog, as pure functions of the link, the data and the handler.

The client has one fetch in flight to each broker, so a long link needs large fetches. But it
unpacks a fetch whole, so memory needs small ones. Sizes "in memory" are of unpacked records.
"""

from dataclasses import dataclass, replace

SMALL_FETCH = 2**16
"""Safe for records that nobody has measured: at 1,000 to 1 it unpacks to 64 MB."""
USUAL_PARTITION_FETCH = 2**20
"""The client's default. Partitions get more only if they are few enough for one probe."""
PROBED_PARTITIONS = 32
RECORD_OVERHEAD = 280
"""The bytes that the client keeps beside each record."""
TURN_BACKOFF = 0.02
"""The seconds between a turn's last record and the next fetch, in which to pass the turn on."""

_LEAST_MEMORY, _MOST_MEMORY = 4 * 2**20, 70 * 2**20
_MOST_MEMORY_IN_TURNS = 16 * 2**20  # With no prefetch, the channel must last until the next fetch.
_LEAST_PREFETCH = 6 * 2**20
_LEAST_FETCH = 2**10
_FASTEST_RECORDS, _FASTEST_BYTES = 2.5e6, 1.5e9  # A second: no handler is fed faster than this.
_SECONDS_PER_FETCH, _SECONDS_PER_PARTITION = 0.001, 5e-6
_ROUND_TRIPS = 3  # A fetch holds this many round trips' work, as its transfer takes time too.
_LONGEST_TRANSFER = 1.0
# glibc maps a larger buffer anew for each fetch, which costs more than a shorter round trip does.
_LARGEST_REUSED_BUFFER, _VERY_LONG_LINK = 31 * 2**20, 0.04
_SLACK = 1.3  # A fetch may unpack to this much more than was meant.
_GAIN, _FETCHES_LEFT = 1.5, 10  # A larger fetch must gain this much, with so many still to come.
_BATCHES_PER_TURN, _BYTES_PER_TURN = 8, 2**19


@dataclass(frozen=True, slots=True)
class Sample:
    """What one small fetch has shown."""

    round_trip: float
    expansion: float
    """The bytes in memory for each byte fetched."""
    brokers: int = 1
    batch_bytes: int = 0
    """Of a producer's batch as it is fetched, unless that is too small to matter."""


@dataclass(frozen=True, slots=True)
class Backlog:
    sample: Sample
    partitions: int
    lag: float
    """In records."""
    record_bytes: float
    demand: float
    """The records that the application can handle in a second."""
    bandwidth: float
    """The most bytes that the link is believed to carry in a second."""


@dataclass(frozen=True, slots=True)
class FetchSize:
    per_broker: int
    per_partition: int
    memory: int
    """What one fetch from every broker is expected to unpack to."""
    prefetch: int
    """It fetches ahead while the client holds fewer bytes. With 0, the partitions take turns."""

    def carries(self, backlog: Backlog) -> int:
        """The bytes that one fetch from every broker brings."""
        return min(
            self.per_broker * backlog.sample.brokers, self.per_partition * backlog.partitions
        )


def size_for(backlog: Backlog) -> FetchSize:
    sample, record = backlog.sample, backlog.record_bytes + RECORD_OVERHEAD
    rate = min(min(backlog.demand, _FASTEST_RECORDS) * record, _FASTEST_BYTES)
    overhead = _overhead(backlog.partitions)
    memory = 2 * rate * (sample.round_trip + overhead + TURN_BACKOFF)
    if not (takes_turns := memory <= _MOST_MEMORY_IN_TURNS):
        memory = rate * (_ROUND_TRIPS * sample.round_trip + overhead)
        # The small fetches that came before still hold memory, if they too unpacked to much.
        most = max(_MOST_MEMORY / 4, _MOST_MEMORY - SMALL_FETCH * sample.expansion)
        memory = min(max(memory, _LEAST_MEMORY), most)
    least = min(SMALL_FETCH, _MOST_MEMORY_IN_TURNS / sample.expansion)
    total = max(least, min(memory / sample.expansion, backlog.bandwidth * _LONGEST_TRANSFER))
    if sample.round_trip < _VERY_LONG_LINK:
        total = min(total, _LARGEST_REUSED_BUFFER * sample.brokers)
    share, prefetch = total / backlog.partitions, 0
    if takes_turns:  # A fair share, so that threads find many partitions in the channel.
        share = max(share, _least_turn(sample.batch_bytes))
        total = max(total, min(share * sample.brokers, _MOST_MEMORY_IN_TURNS / sample.expansion))
    else:
        is_measurable = backlog.partitions <= PROBED_PARTITIONS
        share = max(2 * share * is_measurable, USUAL_PARTITION_FETCH)
        prefetch = int(max(0.75 * total * sample.expansion, _LEAST_PREFETCH))
    per_broker = max(_LEAST_FETCH, int(total / sample.brokers))
    return FetchSize(
        per_broker, min(per_broker, int(share)), int(total * sample.expansion), prefetch
    )


def fits_small_fetches(rate: float, sample: Sample, partitions: int) -> bool:
    """Whether they would keep up, with room to spare, with so many fetched bytes a second."""
    return 2 * rate * (sample.round_trip + _overhead(partitions)) < SMALL_FETCH


def _overhead(partitions: int) -> float:
    return _SECONDS_PER_FETCH + _SECONDS_PER_PARTITION * partitions


def _least_turn(batch_bytes: int) -> float:
    """A share ends in part of a batch, which is fetched for nothing, so keep that part small."""
    batches = min(max(1, _BYTES_PER_TURN // (batch_bytes or 1)), _BATCHES_PER_TURN)
    return max(SMALL_FETCH, min(1.03 * batches * batch_bytes, USUAL_PARTITION_FETCH))


def is_worth_changing(current: FetchSize, backlog: Backlog) -> bool:
    """A change takes a new Consumer, and loses what the old one has fetched ahead."""
    wanted, sample = size_for(backlog), backlog.sample
    memory, needed = (size.carries(backlog) * sample.expansion for size in (current, wanted))
    harmless = min(_SLACK * _MOST_MEMORY, 3 * needed + _MOST_MEMORY_IN_TURNS)
    if memory > max(harmless, _SLACK * needed):
        return True
    if current.per_partition > USUAL_PARTITION_FETCH and backlog.partitions > PROBED_PARTITIONS:
        return True
    if current.carries(backlog) > 2 * max(backlog.bandwidth * _LONGEST_TRANSFER, SMALL_FETCH):
        return needed < memory
    # The rest is only about speed.
    if backlog.lag * (backlog.record_bytes + RECORD_OVERHEAD) < _FETCHES_LEFT * memory:
        return False
    if bool(wanted.prefetch) == bool(current.prefetch):
        return needed >= _GAIN * memory
    # Near the border between the two kinds, either will do.
    nearer = replace(backlog, demand=backlog.demand * (_GAIN if current.prefetch else 1 / _GAIN))
    return bool(size_for(nearer).prefetch) == bool(wanted.prefetch)
