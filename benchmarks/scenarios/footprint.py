"""What a reader costs while idle, and how much memory it takes behind a stalled application."""

import time
from collections import defaultdict
from contextlib import ExitStack

from benchmarks import contenders as who
from benchmarks.clusters import round_trip
from benchmarks.contenders import BARE, LISTING, OURS, Contender, Running
from benchmarks.data import Backlog, Stamper, event, text, topics, zeros
from benchmarks.report import table

DAY = 86_400
ZSTD = {"compression.type": "zstd"}
# Each is large enough for two seconds at full speed behind a link, with a third to spare.
BACKLOGS = [
    Backlog("10 B", 6_000_000, text(10)),
    Backlog("100 B", 6_000_000, text(100)),
    Backlog("700 B", 2_000_000, text(700)),
    Backlog("1 MB", 1500, text(999_000)),
    Backlog("zstd, 100 B", 6_000_000, event, producer=ZSTD),
    Backlog("50 KB of headers", 30_000, text(100), headers={"padding": bytes(50_000)}),
    Backlog("zstd, 1,000 to 1, 100 partitions", 400_000, zeros, partitions=100, producer=ZSTD),
]
SENDING = Backlog("100 B, each sending 20 KB", 300_000, text(100))


def idle(cluster, arguments) -> None:
    rows, short = [], 5 * arguments.scale
    contenders = [OURS, BARE, LISTING, who.ASKING, who.CONFLUENT_TUNED, who.AIOKAFKA_TUNED]
    # Ours has periodic work that a short window would miss, and is compared with LISTING.
    for count, windows in (
        (1, {OURS.label: 2 * short}),
        (1000, {OURS.label: 6 * short, LISTING.label: 3 * short, who.ASKING.label: 4 * short}),
    ):
        with topics(cluster, count) as job:
            stamper, topic = Stamper(cluster.servers), next(iter(job["partitions"]))
            stamper.await_partition(topic)
            stamper.send(topic, "ready")
            stamper.flush()
            traffic = _traffic(job, contenders[:-1], arguments.scale)
            costs = {
                one.label: _costs(cluster, job, one, windows.get(one.label, short), arguments.scale)
                for one in contenders
            }
            (alone,) = _rates(short, cluster.cpu_seconds)
        rows.append(["nobody", f"{count:,}", "", "", f"{alone:.1%}", "", "", ""])
        for label, (own, broker, logged) in costs.items():
            shares = f"{own:.2%}", f"{own / costs[LISTING.label][0]:.2f}x", f"{broker:.1%}"
            written = f"{logged * DAY / 1e6:,.0f}"
            rows.append([label, f"{count:,}", *shares, written, *traffic.get(label, ["", ""])])
    table(
        "Idle, with CPU as a share of one core",
        [
            "Reader",
            "Topics",
            "CPU",
            "Of the loop that lists",
            "Broker CPU",
            "MB a day to `__consumer_offsets`",
            "Requests/s",
            "GB a day, up / down",
        ],
        rows,
    )


def memory(cluster, arguments) -> None:
    contenders = [OURS, BARE, who.AIOKAFKA]
    rows = [_peaks(cluster, backlog, contenders, arguments.scale) for backlog in BACKLOGS]
    with topics(cluster, 1, 6) as outputs:
        sender = Contender("", "ours.sending", {"output": next(iter(outputs["partitions"]))})
        rows.append([*_peaks(cluster, SENDING, [sender], arguments.scale), "", ""])
    table(
        "Peak MB, over a 3 s stall and then full speed",
        ["Records", "Ours at 80 ms, stalled after 2 s", *(one.label for one in contenders)],
        rows,
    )


def _peaks(cluster, backlog: Backlog, contenders: list[Contender], scale: float) -> list[str]:
    """The first contender behind the link and then without it, and the others together."""
    ours, *others = contenders
    with backlog.written(cluster, scale) as job:
        job |= {"stall": 3 * scale, "seconds": scale}
        with round_trip(cluster, 80):
            remote = _run_together([ours], job | {"stall_after": 2 * scale})
        job["servers"] = cluster.direct_servers
        return [backlog.label, *remote, *_run_together([ours], job), *_run_together(others, job)]


def _run_together(contenders: list[Contender], job: dict) -> list[str]:
    with ExitStack() as stack:
        readers = [stack.enter_context(one.start(**job)) for one in contenders]
        return [f"{running.wait_for('done')[1]:,.0f}" for running in readers]


def _costs(cluster, job: dict, contender: Contender, seconds: float, scale: float) -> list[float]:
    """Its CPU, the broker's, and the bytes a second added to the offsets topic."""
    with contender.start(**job) as running:
        running.wait_for("ready")
        time.sleep(2 * scale)
        return _rates(
            seconds,
            running.cpu_seconds,
            cluster.cpu_seconds,
            lambda: cluster.log_bytes("__consumer_offsets"),
        )


def _rates(seconds: float, *counters) -> list[float]:
    before = [counter() for counter in counters]
    time.sleep(seconds)
    return [(counter() - began) / seconds for counter, began in zip(counters, before, strict=True)]


def _traffic(job: dict, contenders: list[Contender], scale: float) -> dict[str, list[str]]:
    """In a run of their own, as librdkafka's statistics cost CPU."""
    with ExitStack() as stack:
        readers = {
            one.label: stack.enter_context(one.start(**job, count_requests=1000))
            for one in contenders
        }
        for running in readers.values():
            running.wait_for("ready")
        time.sleep(2 * scale)
        for running in readers.values():
            running.lines["requests"].clear()
        time.sleep(1 + max(2, 10 * scale))
        return {label: _traffic_of(running) for label, running in readers.items()}


def _traffic_of(running: Running) -> list[str]:
    reports = defaultdict(list)
    for client, *numbers in running.lines["requests"]:
        reports[client].append([int(number) for number in numbers])
    requests = up = down = 0.0
    for seen in reports.values():
        microseconds, *grown = (last - first for first, last in zip(seen[0], seen[-1], strict=True))
        rates = [amount * 1e6 / max(1, microseconds) for amount in grown]
        requests, up, down = requests + rates[0], up + rates[1], down + rates[2]
    return [f"{requests:.1f}", f"{up * DAY / 1e9:.2f} / {down * DAY / 1e9:.2f}"]
