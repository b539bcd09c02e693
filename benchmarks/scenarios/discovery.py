"""From the creation of a topic or partition to its first record, and what that costs the rest."""

import random
import threading
import time
from contextlib import ExitStack

from confluent_kafka.admin import NewPartitions, NewTopic

from benchmarks import contenders as who
from benchmarks.contenders import OURS, Contender, Running
from benchmarks.data import Stamper, topics
from benchmarks.report import median_and_worst, ms, table
from discovery import notify
from tests.brokers.ports import reserved_port
from tests.brokers.topics import results
from tests.support import wait_until


class Growth:
    """Readers that follow one pattern while it grows."""

    def __init__(self, cluster, job: dict, readers: list[Running]) -> None:
        self._cluster, self._readers = cluster, readers
        self._stamper = Stamper(cluster.servers)
        self._first, self._made = next(iter(job["partitions"])), 0
        self._partitions = 1
        self._stamper.await_partition(self._first)
        self._stamper.send(self._first, "ready")

    def add(self, kind: str, announce=None) -> str:
        """Make a topic or a partition with one record in it, and give that record's label."""
        self._made += 1
        admin, label = self._cluster.admin, f"{kind}-{self._made}"
        if kind == "topic":
            topic, partition = f"{self._first}-{self._made}", 0
            results(admin.create_topics([NewTopic(topic, 1)]))
        else:
            topic, partition, self._partitions = self._first, self._partitions, self._partitions + 1
            results(admin.create_partitions([NewPartitions(topic, self._partitions)]))
        created = time.monotonic()
        if announce:
            announce(topic)
        self._stamper.await_partition(topic, partition)
        self._stamper.send(topic, label, partition, since=created)
        return label

    def trials(self, kind: str, count: int, rest: float = 0, announce=None) -> list[list[float]]:
        """Each reader's delays. Every trial waits for all, and begins at a random moment."""
        labels = []
        for _ in range(count):
            time.sleep(rest + random.random())
            labels.append(self.add(kind, announce))
            for reader in self._readers:
                reader.wait_for(labels[-1])
        return [[reader.delays(label)[0] for label in labels] for reader in self._readers]

    def stalls(self, count: int) -> list[float]:
        """Each reader's worst delay on a topic with 200 records a second, as topics are added."""
        done = threading.Event()

        def write() -> None:
            while not done.wait(0.005):
                self._stamper.send(self._first, "steady")

        (writer := threading.Thread(target=write)).start()
        self.trials("topic", count, rest=0.5)
        done.set()
        writer.join()
        self._stamper.send(self._first, "end")
        for reader in self._readers:
            reader.wait_for("end")
        return [max(reader.delays("steady")) for reader in self._readers]


class Fleet:
    """Several shards, seen as one reader."""

    def __init__(self, shards: list[Running]) -> None:
        self._shards = shards

    def delays(self, label: str) -> list[float]:
        return [delay for shard in self._shards for delay in shard.delays(label)]

    def wait_for(self, label: str) -> None:
        wait_until(lambda: self.delays(label))


def growth(cluster, arguments) -> None:
    rows, many = [], 3 * arguments.runs
    # The broker looks at KIP-848 patterns at most every 10 s, so those trials are kept apart.
    for followed, contenders, trials, rest in (
        (1, [OURS], many, 0),
        (1, [who.CONFLUENT_TUNED, who.AIOKAFKA_TUNED], arguments.runs, 0),
        (1, [who.KIP848], max(1, arguments.runs // 2), 10 * arguments.scale),
        (1000, [OURS], many, 0),
        (1000, [who.CONFLUENT_TUNED], arguments.runs, 0),
    ):
        with topics(cluster, followed) as job, ExitStack() as stack:
            readers = [stack.enter_context(contender.start(**job)) for contender in contenders]
            growing = Growth(cluster, job, readers)
            for reader in readers:
                reader.wait_for("ready")
            time.sleep(arguments.scale)
            found = [growing.trials(kind, trials, rest) for kind in ("topic", "partition")]
            # Reads only the steady topic, to show how much of a stall is the broker's own.
            steady = dict([next(iter(job["partitions"].items()))])
            witness = stack.enter_context(who.BARE.start(**job | {"partitions": steady}))
            witness.wait_for("ready")
            stalls = growing.stalls(max(1, trials // 2))
            floor = max(witness.delays("steady"))
        for contender, topic, partition, stall in zip(contenders, *found, stalls, strict=True):
            summaries = median_and_worst(topic), median_and_worst(partition)
            rows.append(
                [contender.label, f"{followed:,}", trials, *summaries, ms(stall), ms(floor)]
            )
    table(
        "Creation to first record, median / worst ms",
        [
            "Reader",
            "Topics followed",
            "Trials",
            "New topic",
            "New partition",
            "Worst stall",
            "Bare loop's",
        ],
        rows,
    )


def hints(cluster, arguments) -> None:
    rows, trials = [], 4 * arguments.runs
    with ExitStack() as ports:
        addresses = [f"127.0.0.1:{ports.enter_context(reserved_port())}" for _ in range(4)]
    hinted = Contender("", "ours.hinted_only", {"hints": {"listen": addresses[0]}})
    sharing = [
        Contender("", "ours.loop", {"hints": {"listen": address}, "shard": (index, 4)})
        for index, address in enumerate(addresses)
    ]
    apart = [Contender("", "ours.loop", {"shard": (index, 4)}) for index in range(4)]
    for label, shards, announce in (
        ("one worker, told by `notify`", [hinted], lambda t: notify(t, peers=addresses[:1])),
        ("four workers that share hints", sharing, None),
        ("four workers without hints", apart, None),
    ):
        # Each shard needs a partition, as its claim is how the others find it.
        with topics(cluster, 32) as job, ExitStack() as stack:
            job["group"] = label.replace(" ", "-")
            fleet = Fleet([stack.enter_context(shard.start(**job)) for shard in shards])
            growing = Growth(cluster, job, [fleet])
            fleet.wait_for("ready")
            time.sleep(8 * arguments.scale)
            rows.append(
                [label, trials, median_and_worst(growing.trials("topic", trials, 0, announce)[0])]
            )
    table("Hints: creation to first record", ["Fleet", "Trials", "Median / worst ms"], rows)
