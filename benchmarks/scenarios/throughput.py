"""Records a second through a backlog."""

import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import median

from benchmarks import contenders as who
from benchmarks.contenders import BARE, BARE_LEAN, CHECKED, OURS, Contender
from benchmarks.data import Backlog, event, text
from benchmarks.race import Race, warm_up
from benchmarks.report import chart, table
from tests.brokers.ports import reserved_port

SMALL = Backlog("100 B, 6 partitions", 3_000_000, text(100))
SINGLY = {"partitions": 1000, "producer": {"batch.num.messages": 1}}
SIZES = [
    Backlog("100 B, 1,000 partitions", 3_000_000, text(100), partitions=1000),
    Backlog("100 B, 1,000 topics", 3_000_000, text(100), topics=1000, partitions=1),
    Backlog("100 B, on 6 of 1,000 partitions", 3_000_000, text(100), partitions=1000, idle=994),
    Backlog("1 KB", 1_000_000, text(1000)),
    Backlog("100 KB", 9000, text(100_000)),
    Backlog("zstd, 100 B", 3_000_000, event, producer={"compression.type": "zstd"}),
    Backlog("100 B, only 60,000 records", 60_000, text(100)),
    # Each fetch brings a single record of each partition, as live traffic would.
    Backlog(
        "one at a time, 1,000 partitions",
        60_000,
        text(100),
        consumer={"max.partition.fetch.bytes": 200},
        **SINGLY,
    ),
]


def thousands(rate: float) -> str:
    return f"{rate / 1000:,.0f}" if rate > 99_000 else f"{rate / 1000:.1f}"


def peers(cluster, arguments) -> None:
    slow = (who.AIOKAFKA, who.AIOKAFKA_TUNED, who.CONFLUENT, who.KIP848, *who.FRAMEWORKS)
    contenders = [who.CONFLUENT_TUNED, OURS, who.KIP848_TUNED]
    contenders += [one.within(2.5 * arguments.scale) for one in slow]
    with SMALL.written(cluster, arguments.scale) as job:
        warm_up(job)
        race = Race(cluster, job, contenders, arguments.runs)
    table(
        "Throughput beside the peers",
        ["Reader", "1,000 records/s", "Ours is", "Peak MB", "Broker CPU s per million"],
        (
            [
                one.label,
                thousands(race.rate(one)),
                race.ratio(OURS, one) + "x",
                race.peak(one),
                f"{median(race.broker_cpu[one.label]) * 1e6:.2f}",
            ]
            for one in sorted(contenders, key=race.rate, reverse=True)
        ),
    )
    if arguments.chart:
        chart({one.label: race.rate(one) for one in contenders}, OURS.label, arguments.chart)


def interfaces(cluster, arguments) -> None:
    with reserved_port() as port:
        _interfaces(cluster, arguments, port)


def _interfaces(cluster, arguments, port: int) -> None:
    plain = Contender("`for`", "ours.loop")
    ways = [
        Contender(f"`{w}`", f"ours.{w.replace(' ', '_')}") for w in ("poll", "run", "async for")
    ]
    ways.append(Contender("`run_async`", "ours.run_async"))
    off = Contender("no info file, no metrics", "ours.unmonitored")
    on = Contender(
        "info file, and metrics fetched each second", "ours.scraped", {"http_port": port}
    )
    with SMALL.written(cluster, arguments.scale) as job:
        warm_up(job)
        race = Race(cluster, job, [*ways[:2], plain, *ways[2:]], arguments.runs)
        rows = [_versus(race, way, plain) for way in ways]
        with _scraping(port):
            rows.append(_versus(Race(cluster, job, [off, on], 2 * arguments.runs), on, off))
    table("Ways of taking batches", ["Way", "1,000 records/s", "Ratio", "To"], rows)


def threads(cluster, arguments) -> None:
    rows = []
    for label, batch_bytes in (("16 KB", 2**14), ("1 MB", 10**6)):
        backlog = Backlog(label, 2_400_000, text(100), 1, 16, {"batch.size": batch_bytes})
        with backlog.written(cluster, arguments.scale) as job:
            warm_up(job)
            job["seconds"] = 2.5 * arguments.scale
            for nap in (0.01, 0.1):
                one, eight = (
                    Contender(f"{n}", "ours.threaded", {"threads": n, "nap": nap}) for n in (1, 8)
                )
                race = Race(cluster, job, [one, eight], max(1, arguments.runs // 2))
                rows.append([label, f"{nap * 1000:.0f} ms", race.ratio(eight, one) + "x"])
    table(
        "Eight threads against one, on 16 partitions of 100 B records",
        ["The producer's batches", "Sleep for 1,000 records", "Speed-up"],
        rows,
    )


def limit(cluster, arguments) -> None:
    """The closest race, over more rounds, since it is also the noisiest."""
    with SMALL.written(cluster, arguments.scale) as job:
        warm_up(job)
        contenders = [BARE_LEAN, BARE, CHECKED, OURS]
        race = Race(cluster, job, contenders, 3 * arguments.runs)
        requests = {one.label: _requests(one, job) for one in contenders}
    table(
        "Throughput beside the limit",
        [
            "Reader",
            "Median, 1,000 records/s",
            "Slowest to fastest",
            "Ours is",
            "Requests per million",
        ],
        (
            [
                one.label,
                thousands(race.rate(one)),
                " to ".join(thousands(end(race.rates[one.label])) for end in (min, max)),
                race.ratio(OURS, one) + "x",
                f"{requests[one.label] / job['records'] * 1e6:.0f}",
            ]
            for one in contenders
        ),
    )


def sizes(cluster, arguments) -> None:
    rows = []
    for backlog in SIZES:
        with backlog.written(cluster, arguments.scale) as job:
            warm_up(job)
            peer = who.AIOKAFKA_TUNED.within(1.5 * arguments.scale)
            others = [] if backlog.producer == SINGLY["producer"] else [peer]
            race = Race(cluster, job, [BARE, OURS, BARE_LEAN, CHECKED, *others], arguments.runs)
        beside = race.ratio(OURS, peer) + "x" if others else ""
        rate, faster = thousands(race.rate(OURS)), max(BARE, BARE_LEAN, key=race.rate)
        ratios = race.ratio(OURS, faster), race.ratio(OURS, CHECKED), beside
        rows.append([backlog.label, rate, *ratios, f"{race.peak(OURS)} / {race.peak(faster)}"])
    table(
        "Other backlogs",
        [
            "Backlog",
            "1,000 records/s",
            "Of the limit",
            "Of the loop with our checks",
            "Of aiokafka, tuned",
            "Peak MB, ours / the limit's",
        ],
        rows,
    )


def _requests(contender: Contender, job: dict) -> int:
    """In a run of its own, as librdkafka's statistics cost CPU."""
    with contender.start(**job, count_requests=20) as running:
        running.wait_for("done")
    return sum({client: int(sent) for client, _, sent, *_ in running.lines["requests"]}.values())


def _versus(race: Race, contender: Contender, other: Contender) -> list[str]:
    rate = thousands(race.rate(contender))
    return [contender.label, rate, race.ratio(contender, other), other.label]


@contextmanager
def _scraping(port: int) -> Iterator[None]:
    url, done = f"http://127.0.0.1:{port}/metrics", threading.Event()

    def scrape() -> None:
        while not done.wait(1):
            with suppress(OSError), urllib.request.urlopen(url) as page:  # Nobody may be listening.
                page.read()

    threading.Thread(target=scrape).start()
    try:
        yield
    finally:
        done.set()
