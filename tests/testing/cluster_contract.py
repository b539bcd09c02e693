from discovery.testing.contract import SourceContract


class ClusterContract(SourceContract):
    """For `self.cluster`: the memory cluster and the test brokers share these methods."""

    def append(self, topic, partition, values):
        self.cluster.produce(topic, values, partition)

    def create_topic(self, topic, partitions):
        self.cluster.create_topic(topic, partitions)

    def grow_topic(self, topic, total):
        self.cluster.grow_topic(topic, total)

    def delete_topic(self, topic):
        self.cluster.delete_topic(topic)

    def expire(self, topic, partition, before):
        self.cluster.delete_records(topic, partition, before)
