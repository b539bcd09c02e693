"""How soon records arrive, and how quickly a reader starts, wakes and stops."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from statistics import median, quantiles

from benchmarks import contenders as who
from benchmarks.contenders import BARE, OURS
from benchmarks.data import Stamper, topics
from benchmarks.report import ms, table
from connectors.kafka import KafkaPartitionDiscoverer, KafkaSource
from discovery import Shard, Topics, WakeupError, Worker


def steady(cluster, arguments) -> None:
    contenders = [BARE, OURS, who.AIOKAFKA_TUNED]
    delays = {contender.label: [] for contender in contenders}
    stamper = Stamper(cluster.servers)
    for turn in range(arguments.runs // 2 + 2):
        for contender in contenders:
            with topics(cluster, 1, 6) as job, contender.start(**job) as running:
                (topic,) = job["partitions"]
                stamper.await_partition(topic)
                stamper.send(topic, "ready")
                running.wait_for("ready")
                time.sleep(arguments.scale)
                for number in range(round(3000 * arguments.scale)):
                    stamper.send(topic, "steady", number % 6)
                    time.sleep(0.001)
                stamper.send(topic, "end")
                stamper.flush()
                running.wait_for("end")
                delays[contender.label] += running.delays("steady") if turn else []
    table(
        "Produce to delivery, at about 900 records a second",
        ["Reader", "Median ms", "p99 ms"],
        ([who, ms(median(d)), ms(quantiles(d, n=100)[98])] for who, d in delays.items()),
    )


def lifecycle(cluster, arguments) -> None:
    quick, groups = [OURS, BARE], [who.CONFLUENT, who.KIP848, who.AIOKAFKA]
    rows = {contender.label: [contender.label] for contender in quick + groups}
    # A group's start is seconds of the broker's timers, which hardly vary.
    turns = groups * max(1, arguments.runs // 2) + quick * arguments.runs
    for count in (1, 1000):
        with topics(cluster, count) as job:
            stamper, topic, written = (
                Stamper(cluster.servers),
                list(job["partitions"])[-1],
                time.monotonic(),
            )
            stamper.await_partition(topic)
            stamper.send(topic, "first", since=written)
            stamper.flush()
            starts, stops = defaultdict(list), defaultdict(list)
            for contender in turns:
                with contender.start(**job) as running:
                    first = written + running.wait_for("first")[0]
                    starts[contender.label].append(first - running.began)
                    time.sleep(0.3)
                    stops[contender.label].append(running.stop())
            for label, row in rows.items():
                row.extend([ms(median(starts[label])), ms(median(stops[label]))])
    table(
        "Process start to first record, and SIGTERM to exit, in ms",
        ["Reader", "Start", "Stop", "Start, 1,000 topics", "Stop, 1,000 topics"],
        rows.values(),
    )
    _wakeups(cluster)


def _wakeups(cluster) -> None:
    share = Topics.matching("nothing"), Shard(0, 1)
    with (
        KafkaPartitionDiscoverer(cluster.config, *share) as discoverer,
        Worker(KafkaSource(cluster.config), *share) as worker,
        cluster.frozen(),
    ):
        calls = {
            "`discover_changes()`": (discoverer.discover_changes, discoverer.wakeup),
            "`poll()`": (worker.poll, worker.wakeup),
        }
        times = {name: [_wake(*pair) for _ in range(50)] for name, pair in calls.items()}
    table(
        "`wakeup()` with the broker frozen",
        ["Blocked in", "Median ms", "Worst ms"],
        ([name, ms(median(seconds)), ms(max(seconds))] for name, seconds in times.items()),
    )


def _wake(block, wakeup) -> float:
    woken = []
    threading.Timer(0.05, lambda: (woken.append(time.perf_counter()), wakeup())).start()
    with suppress(WakeupError):
        block()
    return time.perf_counter() - woken[0]
