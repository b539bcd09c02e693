import json
import signal
from types import SimpleNamespace


class Job(SimpleNamespace):
    """What a reader is asked to do."""

    servers: str
    group: str
    pattern: str
    partitions: dict[str, int]
    """The topics that match at the start, for readers that cannot follow a pattern."""
    tuned = False
    settings: dict | None = None
    """More librdkafka settings."""
    records = 0
    """Stop after so many. With 0, print each record's delay until SIGTERM."""
    seconds = 0.0
    """Stop sooner, this long after the first record or the stall."""
    stall = 0.0
    """Sleep so long, once."""
    stall_after = 0.0
    """The time from the first record to the stall."""
    count_requests = 0
    """Print each client's totals so many milliseconds apart."""
    shard = (0, 1)
    hints: dict | None = None
    http_port = 0
    threads = 1
    nap = 0.0
    """How long a handler sleeps for 1,000 records."""
    slow_seconds = 0.0
    """How long `ours.slow_at_first` stays slow."""
    output = ""
    """The topic that `ours.sending` writes."""

    def kafka_settings(self) -> dict:
        settings = {"bootstrap.servers": self.servers, "group.id": self.group, "log_level": 0}
        if self.count_requests:
            settings |= {"statistics.interval.ms": self.count_requests, "stats_cb": _print_requests}
        return settings | (self.settings or {})


def until_sigterm() -> list:
    """A list that is true until SIGTERM."""
    running = [True]
    signal.signal(signal.SIGTERM, lambda *_: running.clear())
    return running


def _print_requests(statistics: str) -> None:
    client = json.loads(statistics)
    totals = (client[key] for key in ("ts", "tx", "tx_bytes", "rx_bytes"))
    # One write, since each client calls this on a thread of its own.
    print(f"requests {client['name']} {' '.join(map(str, totals))}\n", end="", flush=True)
