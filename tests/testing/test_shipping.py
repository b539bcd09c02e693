import subprocess
import sys
from pathlib import Path

import pytest

from discovery.testing.contract import SourceContract

BROKEN = """
from discovery.testing import MemorySource
from discovery.testing.contract import Capability
from tests.testing import test_memory_contract as memory

class Skipping(MemorySource):
    def read(self, *where):
        return [record for record in super().read(*where) if record.offset() != 1000]

class TestBroken(memory.TestMemorySource):
    lacks = [Capability.TIMESTAMPS]

    def source(self, group):
        return Skipping(self.cluster, group)
"""


def test_the_memory_source_needs_no_pytest():
    program = "import sys; sys.modules['pytest'] = None; from discovery.testing import MemorySource"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_contract_class_that_lacks_a_method_is_not_passed_over():
    with pytest.raises(TypeError, match="append, create_topic, delete_topic, grow_topic"):
        type("TestHalfDone", (SourceContract,), {"source": lambda self, group: None})


def test_the_suite_fails_a_source_that_skips_and_a_difference_that_is_not_one(tmp_path):
    (tmp_path / "test_broken.py").write_text(BROKEN)
    options = ["-q", "-k", "once_in_order or at_a_time", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, tmp_path / "test_broken.py"]
    output = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True
    ).stdout
    assert "2 failed" in output
    assert "XPASS(strict)" in output
    assert "At index 1000 diff" in output
