"""Records a second through a backlog."""

import threading
import time
import urllib.request
from contextlib import suppress
from statistics import median

from benchmarks import contenders as who
from benchmarks.contenders import BARE, BARE_LEAN, OURS, Contender
from benchmarks.data import Backlog, event, text
from benchmarks.report import chart, table
from tests.brokers.ports import reserved_port

SMALL = Backlog("100 B, 6 partitions", 3_000_000, text(100))
SINGLY = {"partitions": 1000, "producer": {"batch.num.messages": 1}}
SIZES = [
    Backlog("100 B, 1,000 partitions", 3_000_000, text(100), partitions=1000),
    Backlog("100 B, 1,000 topics", 3_000_000, text(100), topics=1000, partitions=1),
    Backlog(
        "the same, all with 4 MiB fetches",
        3_000_000,
        text(100),
        1000,
        1,
        consumer={"fetch.max.bytes": 2**22},
    ),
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
    # The mock counts a response's bytes many times over, and would cut every fetch short.
    Backlog(
        "the same, on the mock cluster",
        150_000,
        text(100),
        consumer={"fetch.max.bytes": 2**30},
        mock=True,
        **SINGLY,
    ),
]


class Race:
    """Contenders take turns, round after round, so that all meet the same noise."""

    def __init__(self, cluster, job: dict, contenders: list[Contender], runs: int) -> None:
        self.rates = {contender.label: [] for contender in contenders}
        self.peaks = {contender.label: [] for contender in contenders}
        self.broker_cpu = {contender.label: [] for contender in contenders}
        with BARE.start(**job) as running:  # Warms the broker.
            running.wait_for("done")
        for turn in range(runs):
            for contender in contenders[:: -1 if turn % 2 else 1]:
                cpu, records = (
                    cluster.cpu_seconds(),
                    contender.options.get("records", job["records"]),
                )
                with contender.start(**job) as running:
                    rate, peak = running.wait_for("done", timeout=300)
                self.rates[contender.label].append(rate)
                self.peaks[contender.label].append(peak)
                self.broker_cpu[contender.label].append((cluster.cpu_seconds() - cpu) / records)

    def rate(self, contender: Contender) -> float:
        return median(self.rates[contender.label])

    def ratio(self, contender: Contender, other: Contender) -> str:
        pairs = zip(self.rates[contender.label], self.rates[other.label], strict=True)
        return f"{median(mine / theirs for mine, theirs in pairs):.2f}"

    def peak(self, contender: Contender) -> str:
        return f"{max(self.peaks[contender.label]):.0f}"

    @property
    def limit(self) -> Contender:
        return max(BARE, BARE_LEAN, key=self.rate)


def thousands(rate: float) -> str:
    return f"{rate / 1000:,.0f}" if rate > 99_000 else f"{rate / 1000:.1f}"


def peers(cluster, arguments) -> None:
    def shorter(contender):
        return Contender(
            contender.label, contender.reader, contender.options | {"records": 600_000}
        )

    slow = map(shorter, (who.CONFLUENT, who.KIP848, *who.FRAMEWORKS))
    quick = [who.CONFLUENT_TUNED, who.KIP848_TUNED, who.AIOKAFKA, who.AIOKAFKA_TUNED]
    contenders = [BARE, OURS, BARE_LEAN, *quick, *slow]
    with SMALL.written(cluster) as job:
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
    rows = []
    with SMALL.written(cluster) as job:
        race = Race(cluster, job, [*ways[:2], plain, *ways[2:]], arguments.runs)
        rows += [_versus(race, way, plain) for way in ways]
        threading.Thread(target=_scrape, args=[port], daemon=True).start()
        rows.append(_versus(Race(cluster, job, [off, on], 3 * arguments.runs), on, off))
    table("Ways of taking batches", ["Way", "1,000 records/s", "Ratio", "To"], rows)


def threads(cluster, arguments) -> None:
    rows = []
    for label, batch_bytes in (("16 KB", 2**14), ("1 MB", 10**6)):
        backlog = Backlog(label, 2_400_000, text(100), 1, 16, {"batch.size": batch_bytes})
        with backlog.written(cluster) as job:
            for nap, records in ((0.01, 100_000), (0.1, 20_000)):
                one, eight = (
                    Contender(f"{n}", "ours.sleeping", {"threads": n, "nap": nap, "records": count})
                    for n, count in ((1, records), (8, 16 * records))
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
    with SMALL.written(cluster) as job:
        race = Race(cluster, job, [BARE, OURS, BARE_LEAN], 3 * arguments.runs)
        requests = {one.label: _requests(one, job) for one in (BARE, OURS, BARE_LEAN)}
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
            for one in (BARE_LEAN, BARE, OURS)
        ),
    )


def sizes(cluster, arguments) -> None:
    rows = []
    for backlog in SIZES:
        with backlog.written(cluster) as job:
            others = [] if backlog.producer == SINGLY["producer"] else [who.AIOKAFKA_TUNED]
            race = Race(cluster, job, [BARE, OURS, BARE_LEAN, *others], arguments.runs)
        beside = race.ratio(OURS, others[0]) + "x" if others else ""
        rate = thousands(race.rate(OURS))
        ratios = race.ratio(OURS, race.limit), race.ratio(OURS, BARE_LEAN), beside
        rows.append([backlog.label, rate, *ratios, f"{race.peak(OURS)} / {race.peak(race.limit)}"])
    table(
        "Other backlogs",
        [
            "Backlog",
            "1,000 records/s",
            "Of the limit",
            "Of the short queue",
            "Of aiokafka, tuned",
            "Peak MB, ours / the limit's",
        ],
        rows,
    )


def _requests(contender: Contender, job: dict) -> int:
    """In a run of its own, as librdkafka's statistics cost CPU."""
    with contender.start(**job, count_requests=20) as running:
        running.wait_for("done")
    return sum({client: int(sent) for client, _, sent in running.lines["requests"]}.values())


def _versus(race: Race, contender: Contender, other: Contender) -> list[str]:
    rate = thousands(race.rate(contender))
    return [contender.label, rate, race.ratio(contender, other), other.label]


def _scrape(port: int) -> None:
    for _ in range(600):
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            page.read()
        time.sleep(1)
