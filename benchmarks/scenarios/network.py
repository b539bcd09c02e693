"""Megabytes a second through a backlog that lies behind a link with a delay."""

import os
import random
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace

from benchmarks.clusters import proxied, round_trip, widen
from benchmarks.contenders import DEFAULT, Contender, tuned_for_link
from benchmarks.data import Backlog, event, text
from benchmarks.race import Race, warm_up
from benchmarks.report import table
from tests.brokers.ports import reserved_port
from tests.brokers.proxy import HOST, Link

SECONDS = 4
# One such backlog exists at a time, so that it stays in the page cache.
LARGE = Backlog("1 KB", 3_000_000, text(1000), partitions=10)
SMALL = Backlog("100 B", 7_000_000, text(100), partitions=10)
ZSTD = Backlog("zstd, 100 B", 7_000_000, event, 1, 10, {"compression.type": "zstd"})

FOR = Contender("`for`", "ours.loop")
THREADS = Contender("8 threads", "ours.threaded", {"threads": 8})
ASYNC_FOR = Contender("`async for`", "ours.async_for")
COMMAND = Contender("`consume --values`", "pipes.command")

# Each variant is a backlog, our readers of it, and how its cluster differs from the shared one.
VARIANTS = {
    "interfaces": (LARGE, [ASYNC_FOR, COMMAND], {}),
    "small": (SMALL, [FOR], {}),
    "zstd": (ZSTD, [FOR], {}),
    "brokers": (replace(LARGE, label="1 KB, three brokers"), [FOR], {"nodes": 3}),
    "tls": (replace(LARGE, label="1 KB, TLS"), [FOR], {"tls": True}),
}
COLUMNS = [
    "Ours",
    "MB/s",
    "Default Consumer",
    "Tuned Consumer",
    "Of the default",
    "Of the tuned",
    "Peak MB, ours / default / tuned",
]


def network(cluster, arguments) -> None:
    rows, runs = [], max(1, arguments.runs // 2)
    for partitions in arguments.partitions:
        with _written(cluster, replace(LARGE, partitions=partitions), arguments) as job:
            for delay in arguments.round_trips:
                found = _race(cluster, job, LARGE, [FOR, THREADS], delay, runs, arguments)
                rows += [[delay, f"{partitions:,}", *row] for row in found]
    rows.sort(key=lambda row: row[0])
    table("Behind a link, with 1 KB records", ["Round trip, ms", "Partitions", *COLUMNS], rows)


def variants(cluster, arguments) -> None:
    rows, runs = [], max(1, arguments.runs // 2)
    for name in arguments.variants:
        backlog, ours, options = VARIANTS[name]
        with (
            proxied(**options) if options else nullcontext(cluster) as used,
            _written(used, backlog, arguments) as job,
        ):
            found = _race(used, job, backlog, ours, 20, runs, arguments)
        rows += [[backlog.label, *row] for row in found]
    table("Behind a round trip of 20 ms, with 10 partitions", ["Backlog", *COLUMNS], rows)


def proxy(cluster, arguments) -> None:
    """Shows how far the proxy is from being the bottleneck."""
    rows = [
        [f"a plain stream, {delay} ms", f"{_stream_rate(delay, arguments.scale) / 1e6:,.0f}", ""]
        for delay in (0, *arguments.round_trips)
    ]
    tuned = tuned_for_link(arguments.fetch_mib or _fetch_mib(0))
    direct, behind = (
        Contender(f"{tuned.label}, {label}", tuned.reader, tuned.options | {"servers": servers})
        for label, servers in (("direct", cluster.direct_servers), ("0 ms", cluster.servers))
    )
    with _written(cluster, replace(LARGE, records=1_500_000), arguments) as job:
        race = Race(cluster, job, [direct, behind], arguments.runs)
    rows += [
        [one.label, f"{race.rate(one) / 1000:,.0f}", race.ratio(one, direct)]
        for one in (behind, direct)
    ]
    table("What the proxy carries", ["Reader and round trip", "MB/s", "Of direct"], rows)


@contextmanager
def _written(cluster, backlog: Backlog, arguments) -> Iterator[dict]:
    with backlog.written(cluster, arguments.scale) as job:
        job |= {"seconds": SECONDS * arguments.scale, "settings": cluster.tls_config}
        warm_up(job | {"seconds": job["seconds"] / 2})
        os.sync()  # Or the kernel would write gigabytes to the disk during the race.
        yield job


def _race(cluster, job, backlog, ours, delay: int, runs: int, arguments) -> list[list[str]]:
    """A row of `COLUMNS` for each of our readers."""
    tuned = tuned_for_link(arguments.fetch_mib or _fetch_mib(delay))
    with round_trip(cluster, delay):
        race = Race(cluster, job, [DEFAULT, *ours, tuned], runs)
    size = len(backlog.value(random.Random(0)))
    return [
        [
            one.label,
            *(f"{race.rate(each) * size / 1e6:,.1f}" for each in (one, DEFAULT, tuned)),
            race.ratio(one, DEFAULT),
            race.ratio(one, tuned),
            " / ".join(race.peak(each) for each in (one, DEFAULT, tuned)),
        ]
        for one in ours
    ]


def _fetch_mib(delay: int) -> int:
    """What 2 GB/s carries in one round trip, from 16 MiB up to the broker's own limit."""
    return min(55, max(16, 2 * delay))


def _stream_rate(delay: int, scale: float) -> float:
    with (
        socket.create_server((HOST, 0)) as server,
        reserved_port() as port,
        closing(Link(server.getsockname()[1])) as link,
    ):
        widen(link)
        link.slow(delay=delay / 2000)
        link.open_port(port)
        threading.Thread(target=_send_zeros, args=[server], daemon=True).start()
        reader = Contender("", "pipes.stream", {"records": 2**62, "seconds": 1.5 * scale})
        with reader.start(f"{HOST}:{port}", "") as running:
            return running.wait_for("done")[0]


def _send_zeros(server: socket.socket) -> None:
    """From the page cache, as a broker does, until the reader hangs up."""
    with tempfile.TemporaryFile() as file, server.accept()[0] as client, suppress(ConnectionError):
        size = file.write(bytes(2**24))
        file.flush()
        while True:
            os.sendfile(client.fileno(), file.fileno(), 0, size)
