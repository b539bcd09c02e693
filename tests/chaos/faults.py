"""The faults. Workers, brokers, links and topics each have a thread, so their faults overlap."""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from operator import methodcaller
from random import Random

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import NewTopic

from tests.brokers import ProxiedCluster
from tests.brokers.topics import results
from tests.chaos.checker import Checker, Log
from tests.chaos.fleet import SHARDS, Fleet
from tests.chaos.plan import Plan
from tests.chaos.traffic import Traffic

log = logging.getLogger("chaos")

_MOST_TOPICS = 7
_FEWEST_TOPICS = 4
_MOST_PARTITIONS = 6
_BURST, _LARGEST_BURST = 5000, 50_000
_DELAYS = (0.01, 0.3)  # One way, in seconds.
_BANDWIDTHS = (30_000, 125_000, 1_250_000)  # In bytes a second. A node serves about 100,000.
# Kafka repeats a request that it forwarded to a controller that then failed.
_DONE_ALREADY = {
    KafkaError.TOPIC_ALREADY_EXISTS,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.INVALID_PARTITIONS,
}


class Faults:
    def __init__(
        self, plan: Plan, cluster: ProxiedCluster, fleet: Fleet, traffic: Traffic, checker: Checker
    ) -> None:
        self.injected = Counter[str]()
        self.doomed_at: dict[Log, int] = {}
        self.living: dict[str, int] = {}
        """Each topic's number of partitions."""
        self.over = threading.Event()
        self.spare_workers = False
        self._cluster, self._fleet, self._traffic, self._checker = cluster, fleet, traffic, checker
        self._lives = Counter[str]()
        self._administering = threading.RLock()  # No node is lost in the middle of a request.
        self._topics = [f"{plan.input_prefix}{number}" for number in range(_MOST_TOPICS)]
        idle = range(_MOST_TOPICS, _MOST_TOPICS + plan.idle_topics)
        if new := [NewTopic(f"{plan.input_prefix}{number}", 1) for number in idle]:
            results(cluster.admin.create_topics(new))
            cluster.heal()  # It waits for their replicas.
        for topic in self._topics[:-1]:
            self._create(topic, partitions=2)

    def on_workers(self, random: Random) -> None:
        # Worker 0 is spared, or a restart could hide that it does not recover by itself.
        while not self.over.wait(random.uniform(2, 10)):
            index = random.randrange(1, SHARDS)
            if self.spare_workers:
                continue
            self._fleet.kill(index)
            self._count("worker kills", index)
            if self.over.wait(random.uniform(0, 2)) or not self._fleet.crashes():
                self._fleet.start(index)

    def on_brokers(self, random: Random) -> None:
        cluster = self._cluster
        kinds = {"broker kills": cluster.kill, "broker freezes": cluster.freeze}
        while not self.over.wait(random.uniform(2, 6)):
            kind, node = random.choice(list(kinds)), random.choice(cluster.nodes)
            with self._administering:
                kinds[kind](node)
            self._count(kind, node)
            self.over.wait(random.uniform(1, 14))
            cluster.heal()
            log.info("healed the brokers")
            if random.random() < 0.5 and not self.over.is_set():
                with self._administering:
                    cluster.elect_preferred_leaders()
                log.info("elected the preferred leaders")

    def on_links(self, random: Random) -> None:
        links = self._cluster.links
        while not self.over.wait(random.uniform(2, 6)):
            nodes = random.sample(list(links), random.choice([1, 1, len(links)]))
            delay, bandwidth = random.uniform(*_DELAYS), random.choice(_BANDWIDTHS)
            kinds = {
                "link delays": methodcaller("slow", delay=delay),
                "link throttles": methodcaller("slow", bandwidth=bandwidth),
                "link black holes": methodcaller("black_hole"),
            }
            kind = random.choice(list(kinds))
            for node in nodes:
                kinds[kind](links[node])
            self._count(kind, f"{nodes} by {kinds[kind]}")
            self.over.wait(random.uniform(1, 14))
            self._cluster.heal_links()
            log.info("healed the links")

    def on_topics(self, random: Random) -> None:
        while not self.over.wait(random.uniform(1, 5)):
            topic, partitions = random.choice(self._topics), random.randint(1, 3)
            kind = random.choice(["growths", "recreations", "unseen recreations", "deletions"])
            if topic not in self.living:
                kind = "recreations" if self._lives[topic] else "creations"
                self._create(topic, partitions)
            elif kind == "growths" and self.living[topic] < _MOST_PARTITIONS:
                self._grow(topic)
            elif not self._doom(topic):
                return
            elif kind == "unseen recreations":
                self._recreate_unseen(topic)
            elif kind == "deletions" and len(self.living) > _FEWEST_TOPICS:
                self._delete(topic)
            else:
                kind = "recreations"
                self._delete(topic)
                self._create(topic, partitions)
                # Often enough to outrun the offsets of the former life.
                self._traffic.write(topic, random.choice([0, 4 * _BURST]))
            self._count(kind, topic)

    def _create(self, topic: str, partitions: int) -> None:
        self._administer(self._cluster.create_topic, topic, partitions)
        self._traffic.begin(topic, self._lives[topic], partitions)
        self._lives[topic] += 1
        self.living[topic] = partitions

    def _grow(self, topic: str) -> None:
        self.living[topic] += 1
        self._administer(self._cluster.grow_topic, topic, self.living[topic])
        self._traffic.widen(topic, self.living[topic])

    def _doom(self, topic: str) -> bool:
        """Wait until the workers have what it holds now. Writing goes on meanwhile."""
        ends = self._traffic.ends(topic)
        while self._checker.behind(ends):
            if self.over.wait(0.05):
                return False
        self.doomed_at |= ends
        return True

    def _delete(self, topic: str) -> None:
        self._traffic.write(topic, _BURST)
        self._traffic.end(topic)
        self._administer(self._cluster.delete_topic, topic)
        del self.living[topic]

    def _recreate_unseen(self, topic: str) -> None:
        """Cut the workers off until only its id tells the new topic from the old one."""
        partitions, end = self.living[topic], max(self._traffic.ends(topic).values())
        with self._administering:
            for link in self._cluster.links.values():
                link.black_hole()
            self._delete(topic)
            self._create(topic, partitions)
        self._traffic.write(topic, min(partitions * end + _BURST, _LARGEST_BURST))
        self._traffic.flush(topic)
        self._cluster.heal_links()

    def _administer(self, operation: Callable[..., None], *arguments: object) -> None:
        with self._administering:
            log.info("%s%r", operation.__name__, arguments)
            try:
                operation(*arguments)
            except KafkaException as error:
                if error.args[0].code() not in _DONE_ALREADY:
                    raise

    def _count(self, kind: str, target: object) -> None:
        log.info("%s: %s", kind, target)
        self.injected[kind] += 1
