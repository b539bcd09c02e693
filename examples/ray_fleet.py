"""Read every tenant's topic with two Ray actors, until Ctrl-C.

It joins the cluster that RAY_ADDRESS names, or else starts one that uses only loopback.
"""

import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

if os.environ.get("RAY_ADDRESS", "") in ("", "local"):
    # By default Ray listens on the host's outside address and asks the cloud's metadata service.
    home = tempfile.TemporaryDirectory()
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=home.name,
        RAY_ADDRESS="local",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="",
    )

import ray

from connectors.kafka import KafkaSource
from connectors.ray import RayFleet
from discovery import Topics, ownership


def handle(batch):
    print(f"{len(batch)} records from {batch.partition}")


ray.init(include_dashboard=False)
signal.signal(signal.SIGTERM, signal.default_int_handler)

servers = os.environ.get("KAFKA_SERVERS", "localhost:9092")
source = KafkaSource({"bootstrap.servers": servers, "group.id": "ray-billing"})
tenants = Topics.matching(r"tenant-.*")
fleet = RayFleet(source, tenants, handle, count=2, rule=ownership.spread, hints=True)

with suppress(KeyboardInterrupt), fleet:
    fleet.wait()
