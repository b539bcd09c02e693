"""What a worker's Kafka clients ask and remember, by their own statistics."""

import json
import time
from collections import Counter

from confluent_kafka.admin import AdminClient

from tests.support import wait_until

_ALIVE = 2.0  # Seconds without a report, after which a client counts as closed.


class Traffic:
    """Add `settings` to a source's."""

    def __init__(self):
        self.settings = {"statistics.interval.ms": 250, "stats_cb": self._note}
        self._sent, self._reports = {}, {}

    @classmethod
    def of_one_listing(cls, config):
        """The bytes that it takes to list the cluster."""
        traffic = cls()
        admin = AdminClient(config | traffic.settings)
        admin.list_topics(timeout=30)
        while admin.poll(0):  # Reports from before the answer.
            pass
        wait_until(lambda: admin.poll(0.1))
        return traffic.requests()["received"]

    def requests(self):
        """All requests sent so far, by kind; `received` counts the bytes of their answers."""
        return sum(self._sent.copy().values(), Counter())

    def topics(self):
        """The topics that an open client keeps state for."""
        return {topic for _, topics in self._open_clients() for topic in topics}

    def during(self, action):
        """The requests sent while `action` runs."""
        before = self.settled()
        action()
        return self.settled() - before

    def settled(self):
        """`requests`, once every open client has reported again."""
        began = time.monotonic()
        wait_until(lambda: all(at > began for at, _ in self._open_clients()))
        return self.requests()

    def _open_clients(self):
        for client, (at, _) in self._reports.copy().items():
            if at < time.monotonic() - _ALIVE:
                del self._reports[client]  # Or its topics would count as a leak.
        return self._reports.copy().values()

    def _note(self, text):
        report = json.loads(text)
        sent = Counter(received=report["rx_bytes"])
        for broker in report["brokers"].values():
            sent.update(broker["req"])
        self._sent[report["name"]] = +sent
        self._reports[report["name"]] = time.monotonic(), tuple(report["topics"])
