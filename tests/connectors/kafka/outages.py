"""What the tests of broker faults share."""

from discovery import Disconnected, Reconnected
from tests.connectors.kafka.workers import numbered


def contact(app):
    """The classes of the events about being cut off and back, in order."""
    return [type(event) for event in app.events(Disconnected | Reconnected)]


class Feed:
    """Writes numbered records to one partition, and remembers them."""

    def __init__(self, cluster, topic, partition=0):
        self.values = []
        self._cluster, self._topic, self._partition = cluster, topic, partition

    def write(self, count=100):
        values = numbered(f"{self._topic}/{self._partition}/", count, len(self.values))
        self._cluster.produce(self._topic, values, self._partition)
        self.values += values
        return values

    def as_read_by(self, app):
        return [v for v in app.values if v.startswith(f"{self._topic}/{self._partition}/")]
