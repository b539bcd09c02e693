import shutil

import pytest

from connectors.files import FileSource
from discovery.testing.contract import Capability, SourceContract


class TestFileSource(SourceContract):
    lacks = (
        Capability.EMPTY_PARTITIONS,  # A file's id comes from its first line.
        Capability.EXPIRY,
        Capability.OUTPUTS,
        Capability.TIMESTAMPS,
    )

    @pytest.fixture(autouse=True)
    def _root(self, tmp_path):
        self.root = tmp_path

    def source(self, group):
        return FileSource(self.root, group)

    def append(self, topic, partition, values):
        with (self.root / topic / f"{partition}.log").open("ab") as file:
            file.writelines(value + b"\n" for value in values)

    def create_topic(self, topic, partitions):
        (self.root / topic).mkdir()
        self.grow_topic(topic, partitions)

    def grow_topic(self, topic, total):
        for partition in range(total):
            self.append(topic, partition, [])

    def delete_topic(self, topic):
        shutil.rmtree(self.root / topic)
