"""A worker that runs for months under tenants that come and go."""

import json
import os
import subprocess
import sys

import pytest

from tests.brokers import start_cluster
from tests.conftest import _run_or_skip


@pytest.fixture
def own_kafka():
    yield from _run_or_skip(start_cluster(settings={"log.segment.delete.delay.ms": 0}))


@pytest.mark.timeout(400)
def test_a_thousand_tenants_leave_no_memory_log_or_traffic_behind(own_kafka, pytestconfig):
    own_kafka.create_topic("tenant-stays")
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.connectors.kafka.churn", own_kafka.servers],
        cwd=pytestconfig.rootpath,
        # Or glibc keeps freed memory in up to eight pools a core, which take long to level off.
        env=os.environ | {"MALLOC_ARENA_MAX": "1"},
        timeout=300,
    )
    before, after = map(json.loads, output.splitlines())
    growth = {figure: after[figure] - before[figure] for figure in before}
    assert growth["objects"] < 500
    assert growth["blocks"] < 1000
    assert growth["resident"] < 45 * 2**20, "with statistics on, a client holds 80 kB a topic"
    assert growth["files"] < 5
    assert 2000 <= growth["lines"] <= 3050, "one or two lines on arrival, and one on deletion"
    assert after["idle_lines"] == 0
    assert after["metadata_per_round"] < 3, "a listing and a describe"
    assert after["bytes_per_round"] < 5000
