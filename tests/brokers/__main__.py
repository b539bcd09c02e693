"""Run one local broker until Ctrl-C."""

import signal
import sys
import threading
from contextlib import suppress

from tests.brokers import NoBackendError, start_cluster

signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    with suppress(KeyboardInterrupt), start_cluster(port=9092) as cluster:
        print(f"Kafka serves on {cluster.servers}. Ctrl-C stops it and drops its data.", flush=True)
        threading.Event().wait()
except (NoBackendError, OSError) as error:
    sys.exit(f"Cannot start Kafka: {error}")
