"""What a slow handler costs in downloads, and how long it keeps a small tenant waiting."""

import random
import time
from contextlib import ExitStack, suppress
from statistics import median

from benchmarks.clusters import round_trip
from benchmarks.contenders import DEFAULT, OURS, Contender, Running
from benchmarks.data import Backlog, Stamper, text
from benchmarks.report import ms, table
from tests.support import wait_until

RECORD_BYTES = 1000


def slow(cluster, arguments) -> None:
    _downloads(cluster, arguments.scale)
    _small_tenant(cluster, arguments.scale)


def _downloads(cluster, scale: float) -> None:
    """A window's own ratio is distorted by buffers that fill or empty in it.

    So two runs read the whole backlog, which leaves nothing in any buffer. One is slow for the
    warm-up alone, and the other for the window too. What that one downloads beyond the first is
    the window's waste.
    """
    rows, warm_up = [], 2 * scale
    for label, batch_bytes in (("16 KB", 2**14), ("1 MB", 10**6)):
        producer = {"batch.size": batch_bytes}
        backlog = Backlog(label, 512_000, text(RECORD_BYTES), 1, 65, producer, idle=1)
        with backlog.written(cluster, scale) as job:
            for threads, window in ((1, 15 * scale), (8, 8 * scale)):
                job |= {"threads": threads, "nap": 0.4}
                handled, downloaded, total = _read_slowly(cluster, job, warm_up, window)
                _, _, baseline = _read_slowly(cluster, job, warm_up, 0)
                ratios = 1 + (total - baseline) / handled, downloaded / handled
                rows.append([label, threads, f"{handled / 1e6:.0f}", *(f"{r:.2f}" for r in ratios)])
    table(
        "Downloaded over handled, at 0.4 ms a record, with 64 backlogged partitions and one idle",
        ["The producer's batches", "Threads", "MB handled", "Ratio", "With the change in buffers"],
        rows,
    )


def _read_slowly(cluster, job: dict, warm_up: float, window: float) -> tuple[int, int, int]:
    """The bytes handled in the window, those downloaded in it, and those downloaded in all."""
    link = cluster.links[1].to_client
    at_start = link.bytes
    with Contender("", "ours.slow_at_first").start(**job, slow_seconds=warm_up + window) as running:
        running.wait_for("slow")
        time.sleep(warm_up)
        batches, at_window = len(running.lines["slow"]), link.bytes
        time.sleep(window)
        downloaded = link.bytes - at_window
        running.wait_for("done")
    records = sum(int(size) for (size,) in running.lines["slow"][batches:])
    return records * RECORD_BYTES, downloaded, link.bytes - at_start


def _small_tenant(cluster, scale: float) -> None:
    """The readers mostly sleep, so they run together and wait for the same records."""
    rows, routes = [], {"none": cluster.direct_servers, "20 ms": cluster.servers}
    for partitions in (1, 64):
        backlog = Backlog("", 1_280_000, text(100), partitions=partitions)
        with backlog.written(cluster, scale) as job, round_trip(cluster, 20), ExitStack() as stack:
            topic = f"{next(iter(job['partitions']))}-small"
            cluster.create_topic(topic)
            job |= {"partitions": job["partitions"] | {topic: 1}, "records": 0, "nap": 2}
            readers = {
                (delay, one.label): stack.enter_context(one.start(**job | {"servers": servers}))
                for delay, servers in routes.items()
                for one in (OURS, DEFAULT)
            }
            waits = _waits(cluster, topic, list(readers.values()), scale)
        for delay in routes:
            cells = [wait for key, wait in zip(readers, waits, strict=True) if key[0] == delay]
            rows.append([partitions, delay, *cells])
    table(
        "A small tenant's wait beside a backlog, at 2 ms a record on one thread, median / worst ms",
        ["Backlogged partitions", "Round trip", OURS.label, DEFAULT.label],
        rows,
    )


def _waits(cluster, topic: str, readers: list[Running], scale: float) -> list[str]:
    stamper, count, cut_off = Stamper(cluster.direct_servers), max(3, round(30 * scale)), 10 * scale
    stamper.await_partition(topic)
    for running in readers:
        running.wait_for("began")
    time.sleep(2 * scale)
    for _ in range(count):
        time.sleep(0.4 * random.random())
        stamper.send(topic, "small")
    with suppress(TimeoutError):  # A record that has not come by then is shown as cut off.
        wait_until(lambda: all(len(one.lines["small"]) >= count for one in readers), cut_off)
    cells = []
    for running in readers:
        waits = running.delays("small")
        waits += [float("inf")] * (count - len(waits))
        shown = (
            ms(w) if w <= cut_off else f"over {ms(cut_off)}" for w in (median(waits), max(waits))
        )
        cells.append(" / ".join(shown))
    return cells
