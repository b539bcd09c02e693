"""Loopback ports that stay ours while a node is down."""

import random
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from tests.brokers.settings import CACHE

# Below the ephemeral range, so no outgoing connection takes the port of a stopped node.
CANDIDATES = range(21000, 22000)


@contextmanager
def reserved_port() -> Iterator[int]:
    """Yield a free port. A lock file keeps clusters in other processes away from it."""
    (CACHE / "ports").mkdir(parents=True, exist_ok=True)
    for port in random.SystemRandom().sample(CANDIDATES, len(CANDIDATES)):
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(CACHE / "ports" / f"{port}.lock", timeout=0))
                require_free(port)
            except (Timeout, OSError):
                continue
            yield port
            return
    raise OSError(f"No free port in {CANDIDATES}")


def require_free(port: int) -> None:
    socket.create_server(("127.0.0.1", port)).close()
