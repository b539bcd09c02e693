"""An exactly-once worker: shouter.py NAME INDEX/COUNT [STEP SIGNAL].

With a step, it sends itself the signal there, in its second transaction that carries records.
"""

import os
import signal
import sys

from confluent_kafka import KafkaError, KafkaException, Producer

from connectors.kafka import KafkaSource
from connectors.kafka.commit import producer
from discovery import DiscoveryError, Shard, Topics, Tuning, Worker


class HaltingProducer(Producer):
    carried = 0
    carrying = False

    def produce(self, *arguments, **options):
        self.carried += not self.carrying
        self.carrying = True
        super().produce(*arguments, **options)

    def send_offsets_to_transaction(self, *arguments):
        self.reach("written")
        super().send_offsets_to_transaction(*arguments)

    def commit_transaction(self, *arguments):
        self.reach("offsets-sent")
        super().commit_transaction(*arguments)
        self.reach("committed")
        if self.reach("answer-lost"):
            raise KafkaException(KafkaError(KafkaError._FENCED, "fenced", fatal=True))
        self.carrying = False

    def reach(self, step):
        if self.carrying and self.carried == 2 and sys.argv[3:4] == [step]:
            signal.raise_signal(signal.Signals[sys.argv.pop()])
            return sys.argv.pop()
        return None


def shout(batch):
    for record in batch:
        batch.send(f"{name}-out", record.value().upper())


if __name__ == "__main__":
    producer.Producer = HaltingProducer
    name, shard = sys.argv[1], Shard.parse(sys.argv[2])
    config = {"bootstrap.servers": os.environ["KAFKA_SERVERS"], "group.id": name}
    source = KafkaSource(config, exactly_once=True)
    tuning = Tuning(commit_interval=0.1, heartbeat_interval=0.5, batch_size=20)
    try:
        with Worker(source, Topics.named(f"{name}-in"), shard, tuning=tuning) as worker:
            worker.run(shout, threads=2)
    except DiscoveryError as error:
        print(repr(error), file=sys.stderr)
        sys.exit(error.exit_code)
